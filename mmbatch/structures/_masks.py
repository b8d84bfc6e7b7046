"""Bitmap masks on their way to the model: one bit a pixel, until they are written out at their final size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from .._versions import zip_strict
from ..transport import as_tensor
from ._elements import Size, as_array, is_polygons

_BAND = 32  # Rows that are searched at once. Over single rows numpy takes half as long again.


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
        masks = getattr(masks, 'bits', masks)  # BitmapMasks that nothing has read yet.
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
        parts = []
        bands = np.arange(0, self.size[0], _BAND) * self.size[1]
        for mask in self.data.view(np.uint8):
            peaks = np.maximum.reduceat(mask.reshape(-1), bands)
            if peaks.max() > 1:
                return self
            filled = _extent(peaks)
            bits = np.packbits(mask[filled.start * _BAND : filled.stop * _BAND], axis=1)
            rows, columns = _extents(bits)
            parts.append((bits[rows, columns].copy(), filled.start * _BAND + rows.start, columns.start))
        return _CroppedBits(parts, self.size, self.dtype, self.container)

    def __len__(self) -> int:
        return len(self.data)

    def crop(self, index: int) -> tuple[np.ndarray, int, int]:
        """Return the part of one mask outside which it is zero, with its top and left."""
        if not self.packed:
            rows, columns = _extents(self.data[index] != 0)
            return self.data[index, rows, columns], rows.start, columns.start
        bits, top, byte = self._cropped_bits(index)
        return np.unpackbits(bits, axis=1)[:, : self.size[1] - byte * 8], top, byte * 8

    def _cropped_bits(self, index: int) -> tuple[np.ndarray, int, int]:
        rows, columns = _extents(self.data[index])
        return self.data[index, rows, columns], rows.start, columns.start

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


class _CroppedBits(PackedMasks):
    """Packed masks that hold only the bytes around each object, with the row and the byte at which they start."""

    def __init__(self, parts: list[tuple[np.ndarray, int, int]], size: Size, dtype: np.dtype, container: Any) -> None:
        self._parts, self.packed, self.size, self.dtype, self.container = parts, True, size, dtype, container

    @cached_property
    def data(self) -> np.ndarray:  # type: ignore[override]
        whole = np.zeros((len(self), self.size[0], -(-self.size[1] // 8)), np.uint8)
        for out, (bits, top, byte) in zip_strict(whole, self._parts):
            out[top : top + bits.shape[0], byte : byte + bits.shape[1]] = bits
        return whole

    def __len__(self) -> int:
        return len(self._parts)

    def _cropped_bits(self, index: int) -> tuple[np.ndarray, int, int]:
        return self._parts[index]


def _extents(marks: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and the columns outside which ``marks`` is zero."""
    rows = _extent(marks.max(axis=1, initial=0))
    return rows, _extent(marks[rows].max(axis=0, initial=0))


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
