"""``mmbatch export``: write a config and weights that load where mmbatch isn't installed."""

from __future__ import annotations

from argparse import Namespace

from .._utils import check_output
from ..config import find_config, read_config_file
from ..config.convert import config_files
from ._arguments import read_detector


def run(args: Namespace) -> None:
    from ..config.export import CONFIG_FILE, TEXTS_FILE, WEIGHTS_FILE, export

    files = [args.output / CONFIG_FILE, args.output / WEIGHTS_FILE]
    cfg = read_config_file(args.config, args.cfg_options)
    inputs = [*config_files(find_config(args.config)), args.checkpoint]
    for file in files:
        check_output(file, inputs, force=args.force)

    detector = read_detector(cfg, args.checkpoint)
    if detector.texts:
        files.append(args.output / TEXTS_FILE)
        check_output(files[-1], inputs, force=args.force)
    notes = export(detector, args.output)
    names = f'{", ".join(map(str, files[:-1]))} and {files[-1]}'
    print(f'Wrote {names}, with {len(detector.classes)} classes. They load without mmbatch.')
    for note in notes:
        print(note)
