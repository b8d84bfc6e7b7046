"""Modules that are part of a model."""

from ._preprocessor import BatchPreprocessor
from ._typed import BatchTransforms

__all__ = ['BatchPreprocessor', 'BatchTransforms']
