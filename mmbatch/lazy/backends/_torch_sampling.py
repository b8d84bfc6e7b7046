"""Bilinear sampling and colour look-ups in torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..._utils import UINT16, send, storage_id, zip_strict
from ..plan import ColourTable

_ROW = 256  # Entries for each colour table.
_HUE_OFFSET = 30  # Hues come out of the arithmetic from -30 up, and an index can't be negative.
_HALF = 0.501  # Rounds a half upwards although the division is inexact. No other quotient comes this close to one.


def offset_of(image: Tensor) -> int:
    return int(image.storage_offset())


def gatherable(image: Tensor) -> Tensor:
    """View a uint16 image as int16. Few operations know uint16, and moving its bits needs none that do."""
    return image.view(torch.int16) if image.dtype == UINT16 else image


def upload(values: np.ndarray, device: torch.device, dtype: type = np.float32) -> Tensor:
    """Send ``(T, ...)`` values for tiles, and return them as ``(..., T, 1, 1)``."""
    return send(torch.from_numpy(np.moveaxis(values, 0, -1).astype(dtype, order='C')), device)[..., None, None]


def pools(images: Sequence[Tensor], limit: int) -> Iterator[list[int]]:
    """Group images to be sampled together. Each group lies in one buffer, or joining it copies ``limit`` at most."""
    buffers: dict[torch.dtype, dict[int, list[int]]] = {}
    for index, image in enumerate(images):
        buffers.setdefault(image.dtype, {}).setdefault(storage_id(image), []).append(index)
    for alike in buffers.values():
        pool: list[int] = []
        total = 0
        for indices in alike.values():
            start, stop = _span([images[index] for index in indices])
            if pool and total + stop - start > limit:
                yield pool
                pool = []
                total = 0
            pool += indices
            total += stop - start
        yield pool


def _span(images: Sequence[Tensor]) -> tuple[int, int]:
    """Return the start and the stop of the part of a buffer that holds the images."""
    ends = [offset_of(i) + sum((n - 1) * stride for n, stride in zip_strict(i.shape, i.stride())) for i in images]
    return min(map(offset_of, images)), max(ends) + 1


class Sampler:
    """Reads ``(C, h, w)`` images of one dtype, whatever their sizes and strides."""

    def __init__(self, images: Sequence[Tensor]) -> None:
        buffers: dict[int, list[Tensor]] = {}
        for image in images:
            buffers.setdefault(storage_id(image), []).append(image)
        parts = []
        shifts = {}  # From an offset in a buffer to that in the joined parts.
        total = 0
        for buffer, views in buffers.items():
            start, stop = _span(views)
            parts.append(gatherable(views[0]).as_strided((stop - start,), (1,), start))
            shifts[buffer] = total - start
            total += stop - start
        self._values = torch.cat(parts) if len(parts) > 1 else parts[0]
        self._unsigned = images[0].dtype == UINT16
        self._index = (np.int32, torch.int32) if total < 2**31 else (np.int64, torch.int64)
        channels = np.arange(len(images[0]))
        layouts = np.array([(offset_of(i) + shifts[storage_id(i)], *i.stride(), *i.shape[1:]) for i in images])
        offsets = layouts[:, :1]
        plane_strides = layouts[:, 1:2]
        if (plane_strides == plane_strides[0]).all():  # Then one index finds a pixel in all its channels.
            stride = int(plane_strides[0, 0])
            self._values = self._values.as_strided((len(channels), total - channels[-1] * stride), (stride, 1))
        else:
            offsets = offsets + channels * plane_strides
        # For each image: the strides of its rows and columns, its last row and column, and its offsets.
        self._layouts = np.column_stack([layouts[:, 2:4], layouts[:, 4:] - 1, offsets])

    def sample(self, images: np.ndarray, x: Tensor, y: Tensor) -> Tensor:
        """Return ``(C, T, h, w)``: tile ``t`` of the image ``images[t]``, whose pixels have whole ``x`` and ``y``.

        The positions need only broadcast to ``(T, h, w)``, which saves most of the work for an upright warp.
        """
        layouts = upload(self._layouts[images], x.device, self._index[0])
        (above, below), down = self._neighbours(y, layouts[2], layouts[0])
        columns, across = self._neighbours(x, layouts[3], layouts[1])
        columns = columns[:, None] + layouts[4:]
        rest = 1 - across
        upper = self._blend(columns + above, rest, across)
        lower = self._blend(columns + below, rest, across)
        return upper.lerp_(lower, down)

    def _neighbours(self, places: Tensor, last: Tensor, stride: Tensor) -> tuple[Tensor, Tensor]:
        """Return the offsets of the pixels on either side, and the weight of the second. The outermost ones repeat."""
        places = places.minimum(last).clamp_(min=0)
        return torch.stack([places, places.ceil()]).to(self._index[1]).mul_(stride), places.frac_()

    def _blend(self, index: Tensor, rest: Tensor, across: Tensor) -> Tensor:
        taps = self._values.index_select(-1, index.flatten())
        if self._unsigned:
            taps = taps.int().bitwise_and_(0xFFFF)
        elif taps.dtype in (torch.bool, torch.float64):
            taps = taps.float()
        if self._values.ndim == 2:
            left, right = taps.view(-1, 2, *index.shape[2:]).unbind(1)
        else:
            left, right = taps.view(index.shape)
        return (left * rest).addcmul_(right, across)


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
