"""The types that batches are made of."""

from ._batch import Batch
from ._labels import Labels
from ._padded import PaddedImages
from ._typed import TypedBatch

__all__ = ['Batch', 'Labels', 'PaddedImages', 'TypedBatch']
