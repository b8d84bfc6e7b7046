"""The types that batches are made of."""

from ._batch import Batch
from ._labels import Labels
from ._padded import PaddedImages
from ._shape4d import Shape4D
from ._typed import TypedBatch

__all__ = ['Batch', 'Labels', 'PaddedImages', 'Shape4D', 'TypedBatch']
