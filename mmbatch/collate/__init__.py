"""The collate functions."""

from __future__ import annotations

from ._flat import flat_collate
from ._packed import packed_collate
from ._padded import make_padded_collate, padded_collate
from ._reading import read_batch
from ._typed import register_collate_rule, typed_collate

__all__ = [
    'flat_collate',
    'make_padded_collate',
    'packed_collate',
    'padded_collate',
    'register_collate_rule',
    'typed_collate',
]
