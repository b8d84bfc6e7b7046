"""What ``predict`` and ``export`` share: from the command line to a detector."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from typing import TYPE_CHECKING

from mmengine.config import Config

from ._arguments import add_options_argument

if TYPE_CHECKING:
    from ..trained import Detector


def add_detector_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('config', help='the one that training saved in its work folder, or the one that it was given')
    parser.add_argument('checkpoint', help='a file or a URL')
    add_options_argument(parser)


def read_detector(cfg: Config, checkpoint: str) -> Detector:
    from ..trained import load_detector

    detector = load_detector(cfg, checkpoint)
    for warning in detector.warnings:
        print(f'Warning: {warning}', file=sys.stderr)
    return detector
