"""Fast batching for OpenMMLab detectors. What a config spells ``mmbatch.X`` is ``mmbatch.X`` here too."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from . import _current_folder, compat, loading, packing, transforms
from .collate import (
    flat_collate,
    make_padded_collate,
    packed_collate,
    padded_collate,
    register_collate_rule,
    typed_collate,
)
from .compat import FastResumeHook
from .models import BatchPreprocessor, BatchTransforms, SampleTransforms, SegPreprocessor, TiledDetector
from .recipes import Fused
from .structures import Batch, Labels, PaddedImages, TypedBatch
from .transforms import GeometricTransform, PixelTransform

__version__ = '0.3.0'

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


def __getattr__(name: str) -> Any:
    if name in transforms.__all__:
        return getattr(transforms, name)
    if name.endswith(('Dataset', 'Runner')):  # These need mmdet.
        return getattr(import_module('.datasets', __name__), name)
    if name.endswith('Metric'):
        return getattr(import_module('.metrics', __name__), name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
