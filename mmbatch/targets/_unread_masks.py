"""``BitmapMasks`` that stay at one bit a pixel along a pipeline, unless some step reads them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..structures import PackedMasks, Size


def pack_crops(
    crops: Iterable[tuple[int, np.ndarray, int, int]], count: int, size: Size, container: type
) -> PackedMasks:
    """Pack masks of zeros and ones, each given by its index, and the part that is set with its top and left."""
    bits = np.zeros((count, size[0], -(-size[1] // 8)), np.uint8)
    for index, pixels, top, left in crops:
        start, skipped = divmod(left, 8)
        aligned = np.zeros((len(pixels), skipped + pixels.shape[1]), np.uint8)
        aligned[:, skipped:] = pixels
        part = np.packbits(aligned, axis=1)
        bits[index, top : top + len(part), start : start + part.shape[1]] = part
    return PackedMasks(bits, True, size, np.dtype(np.uint8), container)


def unread(bits: PackedMasks) -> Any:
    """Return an instance of their container, which becomes an ordinary one once its ``masks`` are read or set."""
    masks: Any = object.__new__(_unread_class(bits.container))
    masks.bits, (masks.height, masks.width) = bits, bits.size
    return masks


def is_unread(masks: Any) -> bool:
    return isinstance(masks, _Unread)


class _Unread:
    bits: PackedMasks

    @property
    def masks(self) -> np.ndarray:
        array = np.empty((len(self), *self.bits.size), self.bits.dtype)
        self.bits.write(array)
        self.masks = array
        return array

    @masks.setter
    def masks(self, array: np.ndarray) -> None:
        vars(self).pop('bits', None)
        self.__class__ = type(self).__bases__[1]
        self.masks = array

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, index: Any) -> Any:
        data = self.bits.data
        return unread(replace(self.bits, data=data[np.arange(len(data))[index].reshape(-1)]))

    def __reduce__(self) -> tuple[Any, ...]:
        return unread, (self.bits,)


@functools.cache
def _unread_class(container: type) -> type:
    return type(container.__name__, (_Unread, container), {})
