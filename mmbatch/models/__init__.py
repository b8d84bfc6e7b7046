"""Modules that are part of a model."""

from ._preprocessor import BatchPreprocessor
from ._tiled_detector import TiledDetector
from ._typed import BatchTransforms

__all__ = ['BatchPreprocessor', 'BatchTransforms', 'TiledDetector']
