"""Go through the dicts, lists and tuples of a config. Nothing that a lazy config names gets imported."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Tuple

Address = Tuple[Any, ...]
"""Keys and indices from the top of a config."""


def walk(value: Any, address: Address = ()) -> Iterator[tuple[Address, Any]]:
    """``value`` and all within it, each with its address. A container comes before its items."""
    yield address, value
    if isinstance(value, dict):
        for key, item in dict.items(value):
            yield from walk(item, (*address, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from walk(item, (*address, index))


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every config with a type in ``value``, at any depth."""
    return (part for _, part in walk(value) if isinstance(part, dict) and 'type' in part)


def plain_copy(value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """``value`` in new, plain containers. All else is shared, or replaced by what ``leaf`` makes of it."""
    if isinstance(value, dict):
        return {key: plain_copy(item, leaf) for key, item in dict.items(value)}
    if type(value) in (list, tuple):
        return type(value)(plain_copy(item, leaf) for item in value)
    return value if leaf is None else leaf(value)
