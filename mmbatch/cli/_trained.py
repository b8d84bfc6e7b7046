"""What ``predict`` and ``export`` share: from the command line to a detector."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ..config import idle_options, read_config_file
from ._arguments import add_options_argument

if TYPE_CHECKING:
    from ..trained import Detector


def add_detector_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('config', help='the one that training saved in its work folder, or the one that it was given')
    parser.add_argument('checkpoint', help='a file or a URL')
    add_options_argument(parser)


def read_detector(args: Namespace) -> Detector:
    from ..trained import load_detector

    cfg = read_config_file(args.config, args.cfg_options)
    idle = idle_options(cfg, args.cfg_options or ())
    detector = load_detector(cfg, args.checkpoint)
    for warning in (*idle, *detector.warnings):
        print(f'Warning: {warning}', file=sys.stderr)
    return detector
