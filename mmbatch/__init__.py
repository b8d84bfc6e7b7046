"""Fast batching for OpenMMLab detectors."""

from . import compat  # noqa: F401  (applies the work-arounds)
from .collate import make_padded_collate, padded_collate, register_collate_rule, typed_collate
from .structures import Labels, PaddedImages, TypedBatch

__version__ = '0.1.0'

__all__ = [
    'Labels',
    'PaddedImages',
    'TypedBatch',
    'make_padded_collate',
    'padded_collate',
    'register_collate_rule',
    'typed_collate',
]
