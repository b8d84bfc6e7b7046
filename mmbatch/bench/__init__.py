"""Time mmbatch beside its peers, in one run."""

from __future__ import annotations

import os
import platform
from argparse import Namespace
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

import cv2
import torch
from mmengine.logging import MMLogger

from ._harness import Report

__all__: list[str] = []

SUITES = (
    'hand-over',
    'recipes',
    'runner',
    'photos',
    'validation',
    'whole-run',
    'metric',
    'start-up',
    'any-loop',
    'toolboxes',
    'affine',
    'soak',
    'host',
    'device-work',
    'gpu',
    'collates',
    'tiles',
)
"""Each is a module of this folder, with ``run(options) -> Iterator[Report]``."""


def describe_machine() -> dict[str, str]:
    return {
        'system': f'{platform.system()} {platform.machine()}, {os.cpu_count()} cores',
        'python': platform.python_version(),
        'torch': str(torch.__version__),
        'opencv': cv2.__version__,
    }


def run_suite(name: str, options: Namespace) -> Iterator[Report]:
    """Run a suite on one thread. ``options`` has ``seconds`` for each case, and ``data`` and ``recipes`` or None."""
    if name in ('affine', 'any-loop', 'collates') and find_spec('torchvision.tv_tensors') is None:
        print(f'\nThe suite {name} is left out: it needs torchvision 0.16 or later.')
        return iter(())
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    MMLogger.get_current_instance().setLevel('ERROR')  # Initialising a model logs every weight.
    return import_module(f'._{name.replace("-", "_")}', __name__).run(options)
