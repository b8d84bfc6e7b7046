"""Bitmap masks from the loader to the head: a patch for each, until they are written out at their final size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._versions import zip_strict
from ..transport import as_tensor
from ._bits import bytes_for, pack, unpack, unpack_tensor
from ._elements import Size, as_array, is_polygons
from ._patch import Box, Patch


@dataclass(frozen=True, eq=False)
class CroppedMasks:
    """``(N, H, W)`` masks as one patch for each. They never change, and zeros and ones are pickled as bits."""

    patches: Sequence[Patch]
    size: Size
    dtype: np.dtype
    container: Any
    """The type that they came in, and leave in: a tensor, an array, or ``BitmapMasks`` or a user's subclass."""
    lazy: bool = False
    """Whether they came as ``LazyBitmapMasks``."""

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
        patches = [Patch.of(mask) if copy else Patch.whole(mask) for mask in array]
        return cls(patches, mask_size(array), array.dtype, container)

    def __len__(self) -> int:
        return len(self.patches)

    def select(self, rows: np.ndarray) -> CroppedMasks:
        return replace(self, patches=[self.patches[row] for row in rows.tolist()])

    @staticmethod
    def cat(parts: Sequence[CroppedMasks]) -> CroppedMasks:
        """Join masks of one size and dtype."""
        return replace(parts[0], patches=[patch for part in parts for patch in part.patches])

    def padded(self, size: Size) -> CroppedMasks:
        """Return the masks with zeros at the bottom and right, up to ``size``."""
        return replace(self, size=size)

    def write(self, out: np.ndarray) -> np.ndarray:
        """Overwrite all of ``out``, which is ``(N, H, W)`` or larger at the bottom and right, and return it."""
        return _write(self.patches, out)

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
        """Whether bits can stand in for them."""
        if self.dtype == np.uint8:
            return all(patch.pixels.max(initial=0) <= 1 for patch in self.patches)
        return self.dtype == np.bool_

    @property
    def bits_shape(self) -> tuple[int, int, int]:
        height, width = self.size
        return len(self), height, bytes_for(width)

    def write_bits(self, out: np.ndarray) -> np.ndarray:
        """Overwrite ``out``, which is uint8 of ``bits_shape``, with whole masks at one bit a pixel, and return it."""
        return _write([pack(patch) for patch in self.patches], out)

    def on_device(self, bits: Tensor) -> Any:
        """Return the masks in their container, given what ``write_bits`` wrote as a tensor on a device."""
        if self.container is not Tensor:
            return self._as_lazy(bits)
        dtype = torch.bool if self.dtype == np.bool_ else torch.uint8
        return unpack_tensor(bits, self.size[1], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        form = self.size, self.dtype, self.container, self.lazy
        if not self.is_binary:
            return CroppedMasks, (self.patches, *form)
        bits = b''.join([pack(patch).pixels.tobytes() for patch in self.patches])
        return _from_bits, (bits, [patch.box for patch in self.patches], *form)

    def __deepcopy__(self, memo: dict[int, Any]) -> CroppedMasks:
        return self


def _from_bits(bits: bytes, boxes: Sequence[Box], *form: Any) -> CroppedMasks:
    return CroppedMasks(unpack(bits, boxes), *form)


def _write(patches: Sequence[Patch], out: np.ndarray) -> np.ndarray:
    for canvas, patch in zip_strict(out, patches):
        left, top, right, bottom = patch.box
        if top == left == 0:  # It may be a whole mask, whose pixels needn't be written twice.
            canvas[bottom:] = 0
            canvas[:bottom, right:] = 0
        else:
            canvas.fill(0)
        canvas[top:bottom, left:right] = patch.pixels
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
