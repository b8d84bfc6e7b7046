"""The CONFIG argument and ``--cfg-options``, for every subcommand that takes a config."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from mmbatch._errors import InputError
from mmbatch.compat._package_configs import SHIPPED_CONFIGS, find_base


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob('*.py'))}


def add_config_arguments(parser: ArgumentParser) -> None:
    """Add ``config`` and ``cfg_options``, the two arguments of :func:`load_config`."""
    parser.add_argument(
        'config', help=f'a file, mmdet::PATH, or a config that ships with mmbatch: {", ".join(_shipped())}'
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


def find_config(name: str) -> Path:
    """The file meant by a path, by ``package::path`` or by the name of a shipped config."""
    path = Path(find_base(name, '')[0])
    if path.is_file():
        return path
    if name in _shipped():
        return _shipped()[name]
    raise InputError(f'{name} is neither a file nor one of the shipped configs ({", ".join(_shipped())}).')


def load_config(name: str, options: dict[str, Any] | None = None) -> Config:
    """Read the config that :func:`find_config` finds, with ``options`` (dotted keys) on top, ready for a Runner."""
    try:
        cfg = Config.fromfile(find_config(name))
        cfg.merge_from_dict(options or {})
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # A config is a program, and may raise anything.
        raise InputError(f'cannot read the config {name}: {type(error).__name__}: {error}') from error
    if 'coco_folder' in cfg:
        from mmbatch.datasets._folder import expand_coco_folder

        expand_coco_folder(cfg)
    return cfg
