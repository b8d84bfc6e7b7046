"""Cut an image into the inputs of a detector, without a copy of the whole of it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..plan import Projection, Source, Warp
from ..render import Normalization, render
from ..structures import Shape4D, Size

_BLOCK = 2048  # A renderer may copy what it reads, so it gets at most about this square of the image at a time.


def fitted(size: Size, within: Size) -> Size:
    """Return the largest size of the same proportions that fits."""
    factor = min(within[0] / size[0], within[1] / size[1])
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def view(image: Tensor, window: Sequence[int], content: Size, size: Size, fill: float | Sequence[float]) -> Tensor:
    """Return a window of a ``(C, H, W)`` image, resized to ``content`` and padded to ``size`` if it must be."""
    left, top, right, bottom = window
    pixels = image[:, top:bottom, left:right]
    if pixels.shape[1:] != content:
        pixels = _resized(pixels, content)
    if content == size:
        return pixels
    padded = pixels.new_empty(len(pixels), *size)
    padded[:] = torch.tensor(fill).view(-1, 1, 1)
    padded[:, : content[0], : content[1]] = pixels
    return padded


def _resized(image: Tensor, size: Size) -> Tensor:
    channels = len(image)
    out = torch.empty(1, channels, *size, dtype=torch.float32, device=image.device)
    unchanged = Normalization(tuple(range(channels)), (0.0,) * channels, (1.0,) * channels)
    y, x = size[0] / image.shape[1], size[1] / image.shape[2]
    for offset, block in Shape4D(1, *size).tiles(Shape4D(1, math.ceil(_BLOCK * y), math.ceil(_BLOCK * x))):
        end = offset + block
        top, left = max(int(offset.height / y) - 1, 0), max(int(offset.width / x) - 1, 0)
        source = Source(image[:, top : math.ceil(end.height / y) + 1, left : math.ceil(end.width / x) + 1])
        move = Projection.scaling(block[1:3], x, y, left * x - offset.width, top * y - offset.height)
        render([Warp(source, move, None)], unchanged, out[..., offset.height : end.height, offset.width : end.width])
    return out[0]
