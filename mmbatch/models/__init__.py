"""Modules that are part of a model, or of a plain PyTorch loop."""

from __future__ import annotations

from ..tiling import TiledDetector
from ._batch_transforms import BatchTransforms
from ._heads import check_heads
from ._preprocessor import BatchPreprocessor
from ._sample_transforms import SampleTransforms
from ._seg_preprocessor import SegPreprocessor, suit_seg_preprocessor

__all__ = ['BatchPreprocessor', 'BatchTransforms', 'SampleTransforms', 'SegPreprocessor', 'TiledDetector']
