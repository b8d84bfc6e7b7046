"""Modules that are part of a model."""

from ._preprocessor import BatchPreprocessor

__all__ = ['BatchPreprocessor']
