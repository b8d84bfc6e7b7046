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

from ._harness import Report, active_kernels

__all__: list[str] = []

SUITES = {
    'hand-over': ('_transfer', 'hand_over'),
    'recipes': ('_recipes', 'recipes'),
    'runner': ('_training', 'runner'),
    'photos': ('_photos', 'photos'),
    'validation': ('_photos', 'validation'),
    'whole-run': ('_training', 'whole_run'),
    'first-iteration': ('_first_iteration', 'first_iteration'),
    'metric': ('_datasets', 'metric'),
    'start-up': ('_datasets', 'start_up'),
    'any-loop': ('_torchvision', 'any_loop'),
    'toolboxes': ('_toolboxes', 'toolboxes'),
    'affine': ('_torchvision', 'affine'),
    'soak': ('_transfer', 'soak'),
    'host': ('_device_work', 'host'),
    'device-work': ('_device_work', 'device_work'),
    'gpu': ('_gpu', 'gpu'),
    'collates': ('_torchvision', 'collates'),
    'tiles': ('_tiles', 'tiles'),
}
"""The module of each suite, and its function, which takes the command's arguments and yields reports."""


def describe_machine() -> dict[str, str]:
    kernels = active_kernels()
    return {
        'system': f'{platform.system()} {platform.machine()}, {os.cpu_count()} cores',
        'python': platform.python_version(),
        'torch': str(torch.__version__),
        'opencv': cv2.__version__,
        'kernels': kernels.instruction_set if kernels else 'none',
    }


def run_suite(name: str, args: Namespace) -> Iterator[Report]:
    """Run a suite on one thread, with the arguments of ``mmbatch bench``."""
    module, function = SUITES[name]
    if module == '_torchvision' and find_spec('torchvision.tv_tensors') is None:
        print(f'\nThe suite {name} is left out: it needs torchvision 0.16 or later.')
        return iter(())
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    MMLogger.get_current_instance().setLevel('ERROR')  # Initialising a model logs every weight.
    return getattr(import_module(f'.{module}', __name__), function)(args)
