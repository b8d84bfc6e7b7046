"""Bilinear sampling that reads four values for each result, from many images at once and in their own dtype."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from .._versions import UINT16, storage_id, zip_strict
from ..transport import send


def offset_of(image: Tensor) -> int:
    return int(image.storage_offset())


def gatherable(image: Tensor) -> Tensor:
    """Few operations know uint16, and moving its bits needs none that do."""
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

        The positions need only broadcast to ``(T, h, w)``, which saves most of the work for a move that is upright.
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
