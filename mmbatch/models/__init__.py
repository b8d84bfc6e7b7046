"""Modules that are part of a model."""

from __future__ import annotations

from ..tiling import TiledDetector
from ._batch_transforms import BatchTransforms
from ._preprocessor import BatchPreprocessor

__all__ = ['BatchPreprocessor', 'BatchTransforms', 'TiledDetector']
