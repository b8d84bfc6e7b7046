"""The collate functions."""

from ._padded import make_padded_collate, padded_collate
from ._typed import register_collate_rule, typed_collate

__all__ = ['make_padded_collate', 'padded_collate', 'register_collate_rule', 'typed_collate']
