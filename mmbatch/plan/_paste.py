"""One picture over another, through a mask."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple, Tuple

import cv2
import numpy as np
import torch
from torch import Tensor

from .._versions import zip_strict
from ..structures import Size
from ..transport import send
from ._picture import Computed, Picture, Source, Stack, Warp
from ._projection import Projection

Box = Tuple[int, int, int, int]
"""Left, top, right and bottom, in whole pixels."""


class Stencil(NamedTuple):
    """A uint8 mask that is zero outside ``pixels``, whose corner is at ``top`` and ``left``."""

    pixels: np.ndarray
    top: int
    left: int

    @property
    def box(self) -> Box:
        return self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]

    def within(self, box: Box) -> np.ndarray:
        """Return a view of the pixels that lie in ``box``."""
        left, top, right, bottom = (max(side - own, 0) for side, own in zip_strict(box, self.box[:2] * 2))
        return self.pixels[top:bottom, left:right]


class Paste(Stack):
    """``over`` on ``under``, where a stencil is set.

    Only the windows around the stencils are computed. The rest of ``under`` is still resampled once, where it shows.
    """

    def __init__(self, under: Picture, over: Picture, stencils: Iterable[Stencil]) -> None:
        size, stencils = under.size, [stencil for stencil in stencils if stencil.pixels.size]
        windows = []
        for box in _merged([_grown(stencil.box, size) for stencil in stencils]):
            left, top, right, bottom = wider = _grown(box, size)
            mask = Stencil(np.zeros((bottom - top, right - left), np.uint8), top, left)
            for stencil in stencils:
                part = mask.within(stencil.box)
                if part.size:
                    part |= stencil.within(wider)
            parts = window(over, wider), window(under, wider)
            pasted = Computed(parts, functools.partial(_through, mask.pixels), parts[0].size)
            # The outermost pixels don't show. A later resample blends them in, so that the window leaves no seam.
            windows.append(placed(window(placed(pasted, wider, size), box), box, size))
        super().__init__((under, *windows), size)


def window(picture: Picture, box: Box) -> Picture:
    """Return the part of a picture that lies in ``box``."""
    left, top, right, bottom = box
    return Warp(picture, Projection.scaling((bottom - top, right - left), left=-left, top=-top), None)


def placed(picture: Picture, box: Box, size: Size) -> Picture:
    """Undo :func:`window`: put a picture in ``box`` of an open canvas of ``size``."""
    return Warp(picture, Projection.scaling(size, left=box[0], top=box[1]), None)


def _grown(box: Box, size: Size) -> Box:
    return max(box[0] - 1, 0), max(box[1] - 1, 0), min(box[2] + 1, size[1]), min(box[3] + 1, size[0])


def _merged(boxes: list[Box]) -> list[Box]:
    """Join the boxes that overlap, so that no pixel is computed again for each of many objects."""
    apart: list[Box] = []
    while boxes:
        left, top, right, bottom = box = boxes.pop()
        met = next((b for b in apart if b[0] < right and left < b[2] and b[1] < bottom and top < b[3]), None)
        if met is None:
            apart.append(box)
        else:
            apart.remove(met)
            boxes.append((min(left, met[0]), min(top, met[1]), max(right, met[2]), max(bottom, met[3])))
    return apart


def _through(mask: np.ndarray, over: Tensor, under: Tensor) -> Tensor:
    if over.is_cpu:
        return Source(np.atleast_3d(cv2.copyTo(Source(over).array, mask, Source(under).array.copy()))).pixels
    shown = send(torch.from_numpy(mask != 0), over.device)
    return torch.where(shown, over.float(), under.float()).to(over.dtype)  # Devices have few kernels for uint16.
