"""``BitmapMasks`` that hold only the part around each object along a pipeline, unless some step reads them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Tuple

import numpy as np

from .._versions import zip_strict
from ..structures import PackedMasks, Size

Crop = Tuple[np.ndarray, int, int]
"""The uint8 zeros and ones outside which a mask is zero, with their top and left."""


class _Crops(PackedMasks):
    """Masks that are packed to bits only when they leave the pipeline."""

    def __init__(self, crops: Sequence[Crop], size: Size, container: type) -> None:
        self.crops, self.packed, self.size, self.dtype, self.container = (
            crops,
            True,
            size,
            np.dtype(np.uint8),
            container,
        )

    @property
    def data(self) -> np.ndarray:  # type: ignore[override]
        return self.pack().data

    def __len__(self) -> int:
        return len(self.crops)

    def crop(self, index: int) -> Crop:
        return self.crops[index]

    def pack(self) -> PackedMasks:
        bits = np.zeros((len(self), self.size[0], -(-self.size[1] // 8)), np.uint8)
        for out, (pixels, top, left) in zip_strict(bits, self.crops):
            start, skipped = divmod(left, 8)
            part = np.packbits(np.hstack([np.zeros((len(pixels), skipped), np.uint8), pixels]), axis=1)
            out[top : top + len(part), start : start + part.shape[1]] = part
        return PackedMasks(bits, True, self.size, self.dtype, self.container)


def unread(crops: Sequence[Crop], size: Size, container: type) -> Any:
    """Return an instance of ``container``, which becomes an ordinary one once its ``masks`` are read or set."""
    masks: Any = object.__new__(_unread_class(container))
    masks.bits, (masks.height, masks.width) = _Crops(crops, size, container), size
    return masks


def is_unread(masks: Any) -> bool:
    return isinstance(masks, _Unread)


class _Unread:
    bits: _Crops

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

    @classmethod
    def cat(cls, masks: Sequence[Any]) -> Any:
        """mmdet's wants all of them to be of the class that it is called on."""
        container: Any = cls.__bases__[1]
        return container.cat(masks)

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, index: Any) -> Any:
        rows = np.arange(len(self))[index].reshape(-1)
        return unread([self.bits.crops[row] for row in rows], self.bits.size, self.bits.container)

    def __reduce__(self) -> tuple[Any, ...]:
        return unread, (self.bits.crops, self.bits.size, self.bits.container)


@functools.lru_cache(maxsize=None)
def _unread_class(container: type) -> type:
    return type(container.__name__, (_Unread, container), {})
