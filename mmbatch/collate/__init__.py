"""The collate functions, and how their batches cross from a worker to the training process."""

from __future__ import annotations

from ._batch import Batch, SampleTable, detection_sample, read_batch
from ._collates import flat_collate, packed_collate
from ._padded import make_padded_collate, padded_collate
from ._typed import register_collate_rule, typed_collate

__all__ = [
    'Batch',
    'flat_collate',
    'make_padded_collate',
    'packed_collate',
    'padded_collate',
    'register_collate_rule',
    'typed_collate',
]
