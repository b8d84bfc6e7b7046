"""Fast batching for OpenMMLab detectors."""

from . import compat  # noqa: F401  (applies the work-arounds)
from .collate import (
    flat_collate,
    make_padded_collate,
    packed_collate,
    padded_collate,
    register_collate_rule,
    typed_collate,
)
from .models import BatchPreprocessor, BatchTransforms
from .structures import Batch, Labels, PaddedImages, TypedBatch
from .transforms import GeometricTransform, GridSample, PadToBlock

__version__ = '0.1.0'

__all__ = [
    'Batch',
    'BatchPreprocessor',
    'BatchTransforms',
    'GeometricTransform',
    'GridSample',
    'Labels',
    'PadToBlock',
    'PaddedImages',
    'TypedBatch',
    'flat_collate',
    'make_padded_collate',
    'packed_collate',
    'padded_collate',
    'register_collate_rule',
    'typed_collate',
]
