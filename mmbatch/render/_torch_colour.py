"""Colour look-ups in torch, on whole numbers where they will do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..plan import ColourTable
from ..transport import send
from ._torch_sampling import upload

_ROW = 256  # Entries for each table.
_HUE_OFFSET = 30  # Hues come out of the arithmetic from -30 up, and an index can't be negative.
_HALF = 0.501  # Rounds a half upwards although the division is inexact. No other quotient comes this close to one.


def look_up(colours: Tensor, tables: Sequence[ColourTable], owners: np.ndarray) -> Tensor:
    """Return float ``(3, T, h, w)`` colours, with tile ``t`` as ``tables[owners[t]]`` changes it.

    ``colours`` is overwritten. The tables are all for HSV, or none is.
    """
    levels = colours.round_().to(torch.int16).clamp_(0, 255)
    del colours
    values = np.stack([table.values for table in tables], axis=1).astype(np.float32)
    starts = upload((owners[:, None] + np.arange(3) * len(tables)) * _ROW, levels.device, np.int32)
    if not tables[0].hsv:
        return _find(send(torch.from_numpy(values), levels.device).flatten(), levels + starts)
    # A hue's entry is how far each channel lies below the value at full saturation, from which BGR follows at once.
    new_hues = values[0][:, (np.arange(_ROW) - _HUE_OFFSET) % 180]
    turns = (new_hues / 30 + np.array([1, 3, 5])[:, None, None]) % 6  # In sextants, for blue, green and red.
    rows = np.concatenate([np.minimum(turns, 4 - turns).clip(0, 1), values[1:2] / 255, values[2:]])
    table = send(torch.from_numpy(rows.astype(np.float32)), levels.device).flatten(1)
    hue, saturation, value = _to_hsv(levels)
    value = _find(table[4], value + starts[0])
    chroma = _find(table[3], saturation.add_(starts[0])).mul_(value)
    return torch.addcmul(value, chroma, _find(table[:3], hue.add_(starts[0])), value=-1)


def _find(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(-1, index.flatten()).view(*table.shape[:-1], *index.shape)


def _to_hsv(levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Follow OpenCV's 8-bit HSV, which rounds hue to 180 levels. The hue comes with ``_HUE_OFFSET`` added."""
    blue, green, red = levels
    value = levels.amax(0)
    spread = value - levels.amin(0)
    sextants = torch.where(value == green, (blue - red).add_(spread, alpha=2), (red - green).add_(spread, alpha=4))
    sextants = torch.where(value == red, green - blue, sextants)
    return _scaled(sextants, spread, 30, _HUE_OFFSET), _scaled(spread, value, 255, 0), value


def _scaled(part: Tensor, whole: Tensor, scale: int, start: int) -> Tensor:
    """Return ``start + scale * part / whole``, rounded. Where ``whole`` is 0, so is ``part``."""
    return torch.rsub(part / whole.clamp(min=1), start + _HALF, alpha=-scale).int()
