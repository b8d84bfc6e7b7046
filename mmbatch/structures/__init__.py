"""The types that batches are made of."""

from ._labels import Labels
from ._padded import PaddedImages
from ._typed import TypedBatch

__all__ = ['Labels', 'PaddedImages', 'TypedBatch']
