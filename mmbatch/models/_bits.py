"""Masks that go to a device as one bit a pixel, and are unpacked there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..structures import LazyMasks, PackedMasks, Size
from ..transport import Pool


def as_bits(parts: Sequence[LazyMasks], size: Size, dtype: np.dtype, container: Any, pool: Pool) -> PackedMasks | None:
    """Join masks and pad them with zeros to ``size``, as bits. Return None if bits can't stand in for them."""
    if dtype not in (np.uint8, np.bool_) or not (container is Tensor or _is_stock_bitmaps(container)):
        return None
    bits = pool.empty((sum(map(len, parts)), size[0], -(-size[1] // 8)), torch.uint8).zero_().numpy()
    start = 0
    for part in filter(len, parts):
        if part.size[0] > size[0] or part.size[1] > size[1] or not _pack(part, bits[start : start + len(part)]):
            return None
        start += len(part)
    return PackedMasks(bits, True, size, dtype, container)


def _pack(masks: Any, out: np.ndarray) -> bool:
    """Write masks into zeroed bits, and tell whether they held only zeros and ones."""
    if isinstance(masks, PackedMasks):
        packed = masks.pack()
        if packed.packed:
            out[:, : packed.data.shape[1], : packed.data.shape[2]] = packed.data
        return packed.packed
    for index, pixels, top, left in masks.crops():  # Masks that have moved: no whole canvas is drawn for them.
        if pixels.max(initial=0) > 1:
            return False
        aligned = np.zeros((len(pixels), left % 8 + pixels.shape[1]), np.uint8)
        aligned[:, left % 8 :] = pixels
        rows = np.packbits(aligned, axis=1)
        out[index, top : top + len(rows), left // 8 : left // 8 + rows.shape[1]] = rows
    return True


def _is_stock_bitmaps(container: Any) -> bool:
    """A subclass of the user's own has to stay what it is."""
    return container.__name__ == 'BitmapMasks' and container.__module__.startswith('mmdet.')


def unpack(bits: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Return ``(N, H, width)`` masks from ``(N, H, ceil(width / 8))`` bytes, on their device."""
    shifts = torch.arange(8, dtype=torch.uint8, device=bits.device)
    return ((bits[..., None] << shifts).flatten(2)[..., :width] >= 128).to(dtype).contiguous()
