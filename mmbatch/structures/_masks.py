"""Bitmap masks on their way to the model: one bit a pixel, until they are written out at their final size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ..transport import as_tensor
from ._elements import Size, as_array, is_polygons


class LazyMasks(ABC):
    """``(N, H, W)`` masks that remember the container they came in: ``BitmapMasks``, tensor or array."""

    size: Size
    dtype: np.dtype
    container: Any

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def write(self, out: np.ndarray) -> None:
        """Overwrite all of ``out``, which is ``(N, H, W)`` or larger at the bottom and right."""

    def wrap(self, array: np.ndarray) -> Any:
        """Put ``(N, H, W)`` masks in the original container, without a copy."""
        if issubclass(self.container, np.ndarray):
            return array
        if issubclass(self.container, Tensor):
            return as_tensor(array)
        masks = self.container([], *array.shape[1:])  # Given the masks, the constructor would copy them.
        masks.masks = array
        return masks

    def restore(self) -> Any:
        """Return the masks at their own size, in the original container."""
        out = np.empty((len(self), *self.size), self.dtype)
        self.write(out)
        return self.wrap(out)


@dataclass(eq=False)
class PackedMasks(LazyMasks):
    """Masks whose ``data`` is ``(N, H, ceil(W / 8))`` bits if ``packed``, and else the ``(N, H, W)`` values."""

    data: np.ndarray
    packed: bool
    size: Size
    dtype: np.dtype
    container: Any

    @classmethod
    def of(cls, masks: Any) -> PackedMasks:
        """Wrap masks in any container as they are. Polygons are rasterised."""
        if isinstance(masks, PackedMasks):
            return masks
        if is_polygons(masks):
            masks = masks.to_bitmap()
        array = as_array(masks)
        size = mask_size(array)
        return cls(array if len(array) else array.reshape(0, *size), False, size, array.dtype, type(masks))

    def pack(self) -> PackedMasks:
        """Pack the masks to bits, unless they hold more than zeros and ones."""
        if self.packed or self.dtype not in (np.uint8, np.bool_) or self.data.size == 0:
            return self
        height, width = self.size
        bits = np.zeros((len(self), height, -(-width // 8)), np.uint8)
        for mask, out in zip(self.data.view(np.uint8), bits, strict=True):
            peaks = mask.max(axis=1)
            if peaks.max() > 1:
                return self
            rows = _extent(peaks)
            out[rows] = np.packbits(mask[rows], axis=1)
        return PackedMasks(bits, True, self.size, self.dtype, self.container)

    def __len__(self) -> int:
        return len(self.data)

    def crop(self, index: int) -> tuple[np.ndarray, int, int]:
        """Return the part of one mask outside which it is zero, with its top and left."""
        mask = self.data[index]
        marks = mask if self.packed else mask != 0
        rows = _extent(marks.max(axis=1, initial=0))
        columns = _extent(marks[rows].max(axis=0, initial=0))
        if not self.packed:
            return mask[rows, columns], rows.start, columns.start
        left = columns.start * 8
        return np.unpackbits(mask[rows, columns], axis=1)[:, : self.size[1] - left], rows.start, left

    def write(self, out: np.ndarray) -> None:
        height, width = self.size
        if not self.packed:
            out[:, :height, :width] = self.data
            out[:, height:] = out[:, :height, width:] = 0
            return
        for index, mask in enumerate(out.view(np.uint8) if out.dtype == np.bool_ else out):
            part, top, left = self.crop(index)
            mask.fill(0)
            mask[top : top + part.shape[0], left : left + part.shape[1]] = part


def _extent(values: np.ndarray) -> slice:
    found = values.nonzero()[0]
    return slice(int(found[0]), int(found[-1]) + 1) if len(found) else slice(0, 0)


def mask_size(masks: Any) -> Size:
    """Return the height and width of masks in any container."""
    if isinstance(masks, LazyMasks):
        return masks.size
    # For an image without objects, mmyolo's Polygon2Mask gives an array of shape (0,).
    height, width = (masks.height, masks.width) if hasattr(masks, 'height') else (0, *masks.shape)[-2:]
    return int(height), int(width)


def lazy(masks: Any) -> LazyMasks:
    return masks if isinstance(masks, LazyMasks) else PackedMasks.of(masks)
