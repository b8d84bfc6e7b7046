"""``mmbatch convert``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._errors import InputError
from ..config import find_config
from ..convert import report, write_converted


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
