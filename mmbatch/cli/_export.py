"""``mmbatch export``: hand a model over to where mmbatch isn't installed."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._errors import InputError
from ._trained import add_detector_arguments, read_detector


def add_arguments(parser: ArgumentParser) -> None:
    add_detector_arguments(parser)
    parser.add_argument(
        '-o', '--output', type=Path, required=True, metavar='FOLDER', help='gets config.py and weights.pth'
    )
    parser.add_argument('--force', action='store_true', help='overwrite those files if they exist')


def run(args: Namespace) -> None:
    from ..trained import CONFIG_FILE, WEIGHTS_FILE, export

    files = [args.output / CONFIG_FILE, args.output / WEIGHTS_FILE]
    inputs = [Path(name) for name in (args.config, args.checkpoint) if Path(name).is_file()]
    for file in filter(Path.exists, files):
        if any(map(file.samefile, inputs)):
            raise InputError(f'{file} is what you are exporting. Choose another --output.')
        if not args.force:
            raise InputError(f'{file} exists. Pass --force to overwrite it, or choose another --output.')

    detector = read_detector(args)
    notes = export(detector, args.output)
    print(f'Wrote {files[0]} and {files[1]}, with {len(detector.classes)} classes. They load without mmbatch.')
    for note in notes:
        print(note)
