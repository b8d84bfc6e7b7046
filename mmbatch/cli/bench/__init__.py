"""``mmbatch bench``: time mmbatch beside its peers, in one run."""

from __future__ import annotations

import json
import os
import platform
from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path

import cv2
import torch
from mmengine.logging import MMLogger

from ..._errors import InputError
from ._harness import Report

# Each module has run(args) -> Iterator[Report].
_SUITES = {
    'hand-over': '._hand_over',
    'recipes': '._recipes',
    'affine': '._affine',
    'soak': '._soak',
    'host': '._host',
    'gpu': '._gpu',
    'collates': '._collates',
    'tiles': '._tiles',
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        'suites', nargs='*', metavar='SUITE', help=f'any of {", ".join(_SUITES)} (default: all but soak)'
    )
    parser.add_argument('--seconds', type=float, default=3.0, help='how long to time each case (default: 3)')
    parser.add_argument('--data', type=Path, help='a folder with images/ and instances.json (default: drawn images)')
    parser.add_argument('--json', type=Path, help='also write the results to this file')


def run(args: Namespace) -> None:
    if unknown := set(args.suites) - set(_SUITES):
        raise InputError(f'there is no suite {min(unknown)}. Choose from {", ".join(_SUITES)}.')
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    MMLogger.get_current_instance().setLevel('ERROR')  # Initialising a model logs every weight.
    machine = {
        'system': f'{platform.system()} {platform.machine()}, {os.cpu_count()} cores',
        'python': platform.python_version(),
        'torch': str(torch.__version__),
        'opencv': cv2.__version__,
    }
    print(', '.join(f'{key}: {value}' for key, value in machine.items()))
    reports: list[Report] = []
    for suite in args.suites or [name for name in _SUITES if name != 'soak']:
        for report in import_module(_SUITES[suite], __name__).run(args):
            report.show()
            reports.append(report)
    if args.json:
        args.json.write_text(json.dumps({'machine': machine, 'reports': [r._asdict() for r in reports]}, indent=1))
