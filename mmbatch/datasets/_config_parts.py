"""Look through the nested dicts of a config."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def type_name(config: Any) -> str:
    """Without the scope or the module."""
    kind = config.get('type', '')
    return getattr(kind, '__name__', str(kind)).rpartition('.')[2]


def addressed_dicts(value: Any, address: tuple = ()) -> Iterator[tuple[tuple, dict]]:
    """Every dict in ``value``, outermost first, with the keys and indices that lead to it."""
    if isinstance(value, dict):
        yield address, value
        for key in list(value):
            yield from addressed_dicts(value[key], (*address, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from addressed_dicts(item, (*address, index))


def dicts_in(value: Any) -> Iterator[dict]:
    return (each for _, each in addressed_dicts(value))
