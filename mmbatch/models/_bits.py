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
    bits = np.zeros((sum(map(len, parts)), size[0], -(-size[1] // 8)), np.uint8)
    start = 0
    for part in filter(len, parts):
        if not isinstance(part, PackedMasks):
            drawn = pool.empty((len(part), *part.size), torch.uint8).numpy().view(dtype)
            part.write(drawn)
            part = PackedMasks.of(drawn)
        part = part.pack()
        if not part.packed or part.size[0] > size[0] or part.size[1] > size[1]:
            return None
        count, height, width = part.data.shape
        bits[start : start + count, :height, :width] = part.data
        start += count
    return PackedMasks(bits, True, size, dtype, container)


def _is_stock_bitmaps(container: Any) -> bool:
    """A subclass of the user's own has to stay what it is."""
    return container.__name__ == 'BitmapMasks' and container.__module__.startswith('mmdet.')


def unpack(bits: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Return ``(N, H, width)`` masks from ``(N, H, ceil(width / 8))`` bytes, on their device."""
    shifts = torch.arange(8, dtype=torch.uint8, device=bits.device)
    return ((bits[..., None] << shifts).flatten(2)[..., :width] >= 128).to(dtype).contiguous()
