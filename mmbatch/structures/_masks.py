"""Bitmap masks from the loader to the head: each cropped to its object, and at one bit a pixel between processes.

Masks cross to another process, or to a device, as bits. A byte has eight pixels of a row, the leftmost in its highest
bit. Bytes start at multiples of eight on the canvas, so the bits of a crop can be copied into those of a whole mask.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Tuple

import cv2
import numpy as np
import torch
from torch import Tensor

from .._utils import as_tensor, zip_strict
from ._elements import Size, as_array, is_polygons

_BAND = 32  # Rows that are searched at once.

Box = Tuple[int, int, int, int]
"""Left, top, right and bottom, in whole pixels."""


class MaskCrop(NamedTuple):
    """A mask that is zero outside the ``(h, w)`` ``pixels``, whose corner is at ``top`` and ``left``.

    Crops share their pixels, so only whoever makes one may write to it. A bool mask is stored as uint8.
    """

    pixels: np.ndarray
    top: int = 0
    left: int = 0

    @classmethod
    def of(cls, mask: np.ndarray) -> MaskCrop:
        """Copy the part of an ``(H, W)`` mask that is set."""
        whole = cls.whole(mask)
        # Over a canvas that is mostly empty, numpy is several times as fast as OpenCV's boundingRect.
        flags = whole.flags
        band = _rough_rows(flags)
        rows = nonzero_span(flags[band].max(axis=1, initial=0))
        columns = nonzero_span(flags[band][rows].max(axis=0, initial=0))
        return cls(whole.pixels[band][rows, columns].copy(), band.start + rows.start, columns.start)

    @classmethod
    def whole(cls, mask: np.ndarray) -> MaskCrop:
        """Refer to all of an ``(H, W)`` mask, without a copy."""
        return cls(mask.view(np.uint8) if mask.dtype == np.bool_ else mask)

    @classmethod
    def union(cls, crops: Iterable[MaskCrop], size: Size) -> MaskCrop:
        """Return a whole canvas of ``size`` that is 1 where any of ``crops`` is set."""
        canvas = cls(np.zeros(size, np.uint8))
        for crop in crops:
            part = canvas.within(crop.box)
            part |= crop.pixels != 0
        return canvas

    @property
    def box(self) -> Box:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height

    @property
    def flags(self) -> np.ndarray:
        """The pixels as uint8, zero exactly where the mask is zero."""
        return self.pixels if self.pixels.dtype == np.uint8 else (self.pixels != 0).view(np.uint8)

    def within(self, box: Box) -> np.ndarray:
        """Return a view of the pixels that lie in ``box``."""
        left, top, right, bottom = box
        rows = slice(max(top - self.top, 0), max(bottom - self.top, 0))
        columns = slice(max(left - self.left, 0), max(right - self.left, 0))
        return self.pixels[rows, columns]

    def trimmed(self) -> MaskCrop:
        """Return the crop without empty margins."""
        if not self.pixels.size:
            return EMPTY_CROP
        x, y, width, height = cv2.boundingRect(self.flags)
        if (height, width) == self.pixels.shape:
            return self
        pixels = self.pixels[y : y + height, x : x + width]
        return MaskCrop(pixels.copy(), self.top + y, self.left + x)


EMPTY_CROP = MaskCrop(np.zeros((0, 0), np.uint8))


def _rough_rows(flags: np.ndarray) -> slice:
    """Return rows outside which ``flags`` are zero. Over single rows, numpy would take twice as long."""
    height, width = flags.shape
    if not (flags.flags.c_contiguous and flags.size):
        return slice(0, height)
    bands = nonzero_span(np.maximum.reduceat(flags.reshape(-1), np.arange(0, flags.size, _BAND * width)))
    return slice(bands.start * _BAND, bands.stop * _BAND)


def nonzero_span(values: np.ndarray) -> slice:
    """Return the slice outside which ``values`` are zero."""
    (found,) = values.nonzero()
    return slice(int(found[0]), int(found[-1]) + 1) if len(found) else slice(0, 0)


def _bytes_for(width: int) -> int:
    return (width + 7) // 8


def _pack(crop: MaskCrop) -> MaskCrop:
    """Return the crop at one bit a pixel. Its ``left`` counts bytes too. Each pixel that isn't zero becomes a 1."""
    first_byte, margin = divmod(crop.left, 8)
    height, width = crop.pixels.shape
    aligned = np.zeros((height, 8 * _bytes_for(margin + width)), np.uint8)
    aligned[:, margin : margin + width] = crop.flags
    bits = np.packbits(aligned).reshape(height, aligned.shape[1] // 8)
    return MaskCrop(bits, crop.top, first_byte)


def _unpack(bits: bytes, boxes: Sequence[Box]) -> list[MaskCrop]:
    """Return the crops that lay in ``boxes``, given the bytes that :func:`_pack` made of them, end to end."""
    pixels = np.unpackbits(np.frombuffer(bits, np.uint8))
    crops = []
    start = 0
    for left, top, right, bottom in boxes:
        margin = left % 8
        width = right - left
        aligned = np.ndarray((bottom - top, 8 * _bytes_for(margin + width)), np.uint8, pixels, start)
        crops.append(MaskCrop(aligned[:, margin : margin + width], top, left))
        start += aligned.size
    return crops


def unpack_tensor(bits: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Return ``(N, H, width)`` masks from ``(N, H, ceil(width / 8))`` bytes, on their device."""
    shifts = torch.arange(8, dtype=torch.uint8, device=bits.device)
    leading = (bits[..., None] << shifts).flatten(2)  # Each pixel in the highest bit of a byte of its own.
    return (leading[..., :width] >= 128).to(dtype).contiguous()


@dataclass(frozen=True, eq=False)
class CroppedMasks:
    """``(N, H, W)`` masks as one crop for each. They never change, and zeros and ones are pickled as bits."""

    crops: Sequence[MaskCrop]
    size: Size
    dtype: np.dtype
    container: Any
    """The type that the masks came in, and leave in: a tensor, an array, or ``BitmapMasks`` or a user's subclass."""
    lazy: bool = False
    """Whether the masks came as ``LazyBitmapMasks``."""

    @classmethod
    def of(cls, masks: Any, copy: bool = True) -> CroppedMasks:
        """Take masks in any container. Polygons are rendered.

        Without ``copy``, an array is referred to whole. That saves searching masks that are about to be written out.
        """
        if isinstance(masks, CroppedMasks):
            return masks
        if getattr(masks, 'unread', None) is not None:
            return masks.unread
        if is_polygons(masks):
            masks = masks.to_bitmap()
        array = as_array(masks)
        container = getattr(masks, 'stands_for', type(masks))
        crops = [MaskCrop.of(mask) if copy else MaskCrop.whole(mask) for mask in array]
        return cls(crops, mask_size(array), array.dtype, container)

    def __len__(self) -> int:
        return len(self.crops)

    def select(self, rows: np.ndarray) -> CroppedMasks:
        return replace(self, crops=[self.crops[row] for row in rows.tolist()])

    @staticmethod
    def cat(parts: Sequence[CroppedMasks]) -> CroppedMasks:
        """Join masks of one size and dtype."""
        return replace(parts[0], crops=[crop for part in parts for crop in part.crops])

    def padded(self, size: Size) -> CroppedMasks:
        """Return the masks with zeros at the bottom and right, up to ``size``."""
        return replace(self, size=size)

    def write(self, out: np.ndarray) -> np.ndarray:
        """Overwrite all of ``out``, which is ``(N, H, W)`` or larger at the bottom and right, and return it."""
        return _write(self.crops, out)

    def to_array(self) -> np.ndarray:
        return self.write(np.empty((len(self), *self.size), self.dtype))

    def wrap(self, array: np.ndarray) -> Any:
        """Put ``(N, H, W)`` masks in the container, without a copy."""
        if issubclass(self.container, np.ndarray):
            return array
        if issubclass(self.container, Tensor):
            return as_tensor(array)
        masks = self.container([], *array.shape[1:])  # Given the masks, the constructor would copy them.
        masks.masks = array
        return masks

    def restore(self) -> Any:
        """Return the masks as they came."""
        return self._as_lazy(None) if self.lazy else self.wrap(self.to_array())

    def _as_lazy(self, bits: Tensor | None) -> Any:
        from ._lazy_bitmaps import LazyBitmapMasks  # It imports mmdet.

        return LazyBitmapMasks.of(replace(self, lazy=True), bits)

    @property
    def is_binary(self) -> bool:
        """Whether the masks have only zeros and ones, so that bits can stand in for them."""
        if self.dtype == np.uint8:
            return all(crop.pixels.max(initial=0) <= 1 for crop in self.crops)
        return self.dtype == np.bool_

    @property
    def bits_shape(self) -> tuple[int, int, int]:
        height, width = self.size
        return len(self), height, _bytes_for(width)

    def write_bits(self, out: np.ndarray) -> np.ndarray:
        """Overwrite ``out``, which is uint8 of ``bits_shape``, with whole masks at one bit a pixel, and return it."""
        return _write([_pack(crop) for crop in self.crops], out)

    def on_device(self, bits: Tensor) -> Any:
        """Return the masks in their container, given what ``write_bits`` wrote as a tensor on a device."""
        if self.container is not Tensor:
            return self._as_lazy(bits)
        dtype = torch.bool if self.dtype == np.bool_ else torch.uint8
        return unpack_tensor(bits, self.size[1], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        form = self.size, self.dtype, self.container, self.lazy
        if not self.is_binary:
            return CroppedMasks, (self.crops, *form)
        bits = b''.join([_pack(crop).pixels.tobytes() for crop in self.crops])
        return _from_bits, (bits, [crop.box for crop in self.crops], *form)

    def __deepcopy__(self, memo: dict[int, Any]) -> CroppedMasks:
        return self


def _from_bits(bits: bytes, boxes: Sequence[Box], *form: Any) -> CroppedMasks:
    return CroppedMasks(_unpack(bits, boxes), *form)


def _write(crops: Sequence[MaskCrop], out: np.ndarray) -> np.ndarray:
    for canvas, crop in zip_strict(out, crops):
        left, top, right, bottom = crop.box
        if top == left == 0:  # It may be a whole mask, whose pixels needn't be written twice.
            canvas[bottom:] = 0
            canvas[:bottom, right:] = 0
        else:
            canvas.fill(0)
        canvas[top:bottom, left:right] = crop.pixels
    return out


def mask_size(masks: Any) -> Size:
    """Return the height and width of masks in any container."""
    if isinstance(masks, CroppedMasks):
        return masks.size
    if hasattr(masks, 'height'):
        return int(masks.height), int(masks.width)
    # For an image without objects, mmyolo's Polygon2Mask gives an array of shape (0,).
    height, width = (0, *masks.shape)[-2:]
    return int(height), int(width)
