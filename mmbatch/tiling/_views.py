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
    y_scale = size[0] / image.shape[1]
    x_scale = size[1] / image.shape[2]
    largest_block = Shape4D(height=math.ceil(_BLOCK * y_scale), width=math.ceil(_BLOCK * x_scale))
    for start, block in Shape4D(1, *size).tiles(largest_block):
        end = start + block
        # The part of the image that the block shows, and one pixel more on each side to interpolate with.
        top = max(int(start.height / y_scale) - 1, 0)
        left = max(int(start.width / x_scale) - 1, 0)
        bottom = math.ceil(end.height / y_scale) + 1
        right = math.ceil(end.width / x_scale) + 1
        x_shift = left * x_scale - start.width
        y_shift = top * y_scale - start.height
        block_from_part = Projection.scaling((block.height, block.width), x_scale, y_scale, x_shift, y_shift)
        picture = Warp(Source(image[:, top:bottom, left:right]), block_from_part, None)
        render([picture], unchanged, out[..., start.height : end.height, start.width : end.width])
    return out[0]
