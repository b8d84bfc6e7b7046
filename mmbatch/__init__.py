"""Fast batching for OpenMMLab detectors. What a config spells ``mmbatch.X`` is ``mmbatch.X`` here too."""

# ruff: noqa: E402  (the command begins before the slow imports)
from __future__ import annotations

from importlib import import_module
from typing import Any

from ._launch import begin_if_module_run

__version__ = '0.4.0'
begin_if_module_run(__version__)

from . import _utils, transforms
from .collate import (
    Batch,
    flat_collate,
    make_padded_collate,
    packed_collate,
    padded_collate,
    register_collate_rule,
    typed_collate,
)
from .engine import FastResumeHook
from .models import BatchPreprocessor, BatchTransforms, SampleTransforms, SegPreprocessor
from .models.tiling import TiledDetector
from .structures import Labels, PaddedImages, TypedBatch
from .transforms import *  # noqa: F403

__all__ = [
    'Batch',
    'BatchPreprocessor',
    'BatchTransforms',
    'FastResumeHook',
    'Labels',
    'PaddedImages',
    'SampleTransforms',
    'SegPreprocessor',
    'TiledDetector',
    'TypedBatch',
    'flat_collate',
    'make_padded_collate',
    'packed_collate',
    'padded_collate',
    'register_collate_rule',
    'typed_collate',
]
__all__ += transforms.__all__

_NEED_MMDET = {'Dataset': '.datasets', 'Metric': '.datasets.metrics', 'Runner': '.config.data'}
"""By the end of their names, the classes that are imported only when they are asked for."""

_utils.patch_at_import()


def __getattr__(name: str) -> Any:
    for ending, module in _NEED_MMDET.items():
        if name.endswith(ending):
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
