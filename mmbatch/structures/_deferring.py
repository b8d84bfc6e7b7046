"""A dict whose image is made only if someone reads it.

Our loader, ``Fused`` and the packer pass one along, so that the collate can render the image straight into the batch.
To any other step it is an ordinary dict.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


class Deferred:
    """Stands in a :class:`DeferringDict` for a value that nobody has seen yet."""

    def make(self) -> Any:
        raise NotImplementedError

    def read(self) -> Any:
        """Return the value to a caller that won't edit it, or pass it to anything that might."""
        return self.make()


class Unseen(Deferred):
    """An array that is made already, and that nothing else will edit. It may be read-only, as a cache's is."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def make(self) -> np.ndarray:
        return np.require(self._array, requirements='W')  # A stock step may edit it in place.

    def read(self) -> np.ndarray:
        return self._array


class DeferredPlanes(Deferred):
    """A ``(C, H, W)`` tensor, which a collate can have written where it wants it."""

    shape: tuple[int, int, int]
    dtype: torch.dtype

    def write(self, out: np.ndarray) -> None:
        """Overwrite a contiguous array of this shape and dtype."""
        raise NotImplementedError


def peek(mapping: Any, key: str) -> Any:
    """Return a mapping's value without making it, or None if there is none."""
    return dict.get(mapping, key) if type(mapping) is DeferringDict else mapping.get(key)


def as_deferred(results: dict[str, Any]) -> dict[str, Any]:
    """Return a plain copy, which is faster to read. A value that isn't made yet is a :class:`Deferred` in it."""
    return dict(dict.items(results))


def lazy_copy(results: dict[str, Any]) -> dict[str, Any]:
    """Return a shallow copy in which a deferred value stays so. Only one of the two dicts may give that value out."""
    return DeferringDict(dict.items(results)) if type(results) is DeferringDict else dict(results)


class DeferringDict(dict):
    """A dict whose methods make a deferred value before they give it out. It is copied and pickled as a plain dict."""

    def __getitem__(self, key: Any) -> Any:
        value = dict.__getitem__(self, key)
        if isinstance(value, Deferred):
            value = self[key] = value.make()
        return value

    def get(self, key: Any, default: Any = None) -> Any:
        value = dict.get(self, key, default)
        return self[key] if isinstance(value, Deferred) else value

    def setdefault(self, key: Any, default: Any = None) -> Any:
        dict.setdefault(self, key, default)
        return self[key]

    def pop(self, key: Any, *default: Any) -> Any:
        self.get(key)
        return dict.pop(self, key, *default)

    def copy(self) -> dict[Any, Any]:
        return self._made()

    def __iter__(self) -> Iterator[Any]:
        # Without an iterator of its own, `dict(mapping)` and `{**mapping}` would read past `__getitem__`.
        return dict.__iter__(self)

    def _made(self) -> dict[Any, Any]:
        return {key: self[key] for key in self}

    def values(self) -> Any:
        self._made()
        return dict.values(self)

    def items(self) -> Any:
        self._made()
        return dict.items(self)

    def popitem(self) -> tuple[Any, Any]:
        self._made()
        return dict.popitem(self)

    def __eq__(self, other: object) -> bool:
        return self._made() == other

    def __ne__(self, other: object) -> bool:
        return self._made() != other

    def __repr__(self) -> str:
        return repr(self._made())

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return dict, (self._made(),)
