"""``BitmapMasks`` that have no array until someone reads it. Importing this imports mmdet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmdet.structures.mask import BitmapMasks
from torch import Tensor

from ._masks import unpack_tensor

if TYPE_CHECKING:
    from ._masks import CroppedMasks


class LazyBitmapMasks(BitmapMasks):
    """A subclass of mmdet's ``BitmapMasks`` that acts as they do in every way, its constructor included.

    Counting, picking and joining rows need no array, and neither does ``to_tensor`` if the bits are on a device. All
    other methods are mmdet's, and read ``masks``. Whoever has read that array may edit it, so from then on it alone
    counts.
    """

    stands_for = BitmapMasks

    unread: CroppedMasks | None = None
    """The cropped masks, until ``masks`` is read or set."""
    _bits: Tensor | None = None
    """A copy of the unread masks on a device, as whole masks at one bit a pixel."""
    _array: np.ndarray

    @classmethod
    def of(cls, unread: CroppedMasks, bits: Tensor | None = None) -> LazyBitmapMasks:
        masks = cls([], *unread.size)
        masks.unread = unread
        masks._bits = bits
        return masks

    @property
    def masks(self) -> np.ndarray:
        if self.unread is not None:
            self.masks = self.unread.to_array()
        return self._array

    @masks.setter
    def masks(self, array: np.ndarray) -> None:
        self._array = array
        self.unread = None
        self._bits = None

    def __len__(self) -> int:
        return len(self._array if self.unread is None else self.unread)

    def __repr__(self) -> str:
        return f'{type(self).__name__}(num_masks={len(self)}, height={self.height}, width={self.width})'

    def __getitem__(self, index: Any) -> BitmapMasks:
        if self.unread is None or isinstance(index, tuple):  # A tuple may pick pixels too.
            return super().__getitem__(index)
        rows = np.arange(len(self))[index].reshape(-1)
        return self.of(self.unread.select(rows))

    @classmethod
    def cat(cls, masks: Sequence[BitmapMasks]) -> BitmapMasks:
        """Join any ``BitmapMasks``. mmdet's method wants them all to be of the class that it is called on."""
        parts: list[Any] = [getattr(each, 'unread', None) for each in masks]
        if None in parts or len({(part.size, part.dtype) for part in parts}) != 1:
            return BitmapMasks.cat(masks)
        return cls.of(parts[0].cat(parts))

    def to_tensor(self, dtype: torch.dtype | None, device: torch.device | str) -> Tensor:
        if self.unread is None or self._bits is None:
            return super().to_tensor(dtype, device)
        if dtype is None:
            dtype = torch.bool if self.unread.dtype == np.bool_ else torch.uint8
        return unpack_tensor(self._bits.to(device), self.width, dtype)
