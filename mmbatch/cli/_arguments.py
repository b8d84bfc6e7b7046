"""The CONFIG argument and ``--cfg-options``, for every subcommand that takes a config."""

from argparse import ArgumentParser

from mmengine.config import DictAction

from ..config import shipped_configs


def add_config_arguments(parser: ArgumentParser) -> None:
    """Add ``config`` and ``cfg_options``, the two arguments of ``load_config``."""
    parser.add_argument(
        'config', help=f'a file, mmdet::PATH, or a config that ships with mmbatch: {", ".join(shipped_configs())}'
    )
    add_options_argument(parser)


def add_options_argument(parser: ArgumentParser) -> None:
    """Add ``cfg_options`` alone."""
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=DictAction,
        metavar='KEY=VALUE',
        help='override settings, as in train_cfg.max_epochs=5 or "model.neck.in_channels=[32,64,128]"',
    )
