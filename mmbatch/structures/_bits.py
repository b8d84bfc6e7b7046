"""Masks at one bit a pixel: the form in which they cross to another process, or to a device.

A byte holds eight pixels of a row, the leftmost in its highest bit. Bytes start at multiples of eight on the canvas,
so the bits of a patch can be copied into those of a whole mask.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ._patch import Box, Patch


def bytes_for(width: int) -> int:
    return (width + 7) // 8


def pack(patch: Patch) -> Patch:
    """Return a patch of bytes, whose ``left`` counts bytes too. Each pixel that isn't zero becomes a 1."""
    first_byte, margin = divmod(patch.left, 8)
    height, width = patch.pixels.shape
    aligned = np.zeros((height, 8 * bytes_for(margin + width)), np.uint8)
    aligned[:, margin : margin + width] = patch.flags
    bits = np.packbits(aligned).reshape(height, aligned.shape[1] // 8)
    return Patch(bits, patch.top, first_byte)


def unpack(bits: bytes, boxes: Sequence[Box]) -> list[Patch]:
    """Undo :func:`pack` for the patches that lay in ``boxes``, given their bytes in a row."""
    pixels = np.unpackbits(np.frombuffer(bits, np.uint8))
    patches = []
    start = 0
    for left, top, right, bottom in boxes:
        margin = left % 8
        width = right - left
        aligned = np.ndarray((bottom - top, 8 * bytes_for(margin + width)), np.uint8, pixels, start)
        patches.append(Patch(aligned[:, margin : margin + width], top, left))
        start += aligned.size
    return patches


def unpack_tensor(bits: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Return ``(N, H, width)`` masks from ``(N, H, ceil(width / 8))`` bytes, on their device."""
    shifts = torch.arange(8, dtype=torch.uint8, device=bits.device)
    leading = (bits[..., None] << shifts).flatten(2)  # Each pixel in the highest bit of a byte of its own.
    return (leading[..., :width] >= 128).to(dtype).contiguous()
