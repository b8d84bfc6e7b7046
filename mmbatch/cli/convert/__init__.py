"""``mmbatch convert``, and the same in memory for ``mmbatch train --fast``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmengine.config import Config

from mmbatch._errors import InputError

from .._config import find_config
from ._conversion import convert
from ._edits import apply_edits
from ._report import report
from ._write import write_converted

__all__: list[str] = []


def make_fast(cfg: Config) -> str:
    """Convert ``cfg`` in place, and return the report."""
    try:
        conversion = convert(cfg)
    except InputError as reason:
        raise InputError(f'cannot convert {cfg.filename}: {reason}') from reason
    apply_edits(cfg, conversion.edits)
    return report(conversion)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('config', help='a file, or mmdet::PATH')
    parser.add_argument(
        '-o',
        '--output',
        type=Path,
        help="the file to write (default: NAME_fast.py, beside a file of yours, or here for a package's config)",
    )
    parser.add_argument('--force', action='store_true', help='overwrite that file if it exists')


def run(args: Namespace) -> None:
    source = find_config(args.config)
    folder = Path(args.config).parent if Path(args.config).is_file() else Path()
    output = args.output or folder / f'{source.stem}_fast.py'
    if output.suffix != '.py':
        raise InputError(f'--output must name a .py file, but is {output}.')
    if output.exists() and not args.force:
        raise InputError(f'{output} exists. Pass --force to overwrite it, or choose another --output.')
    conversion = write_converted(args.config, output)
    print(report(conversion))
    if conversion.edits:
        print(f'\nWrote {output}. Train with it as with the original.')
