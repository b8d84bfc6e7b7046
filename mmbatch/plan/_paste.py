"""One picture over another, through a mask."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ..structures import Box, Patch, Size
from ..transport import send
from ._picture import Computed, Picture, Source, Stack, Warp
from ._projection import Projection

_MOST_WINDOWS = 16  # Beyond this, planning and rendering each costs more than one window around them all.


class Paste(Stack):
    """``over`` on ``under``, where one of ``patches`` is set.

    Only windows around the patches are computed. The rest of ``under`` is still resampled once, where it shows.
    """

    def __init__(self, under: Picture, over: Picture, patches: Iterable[Patch]) -> None:
        size = under.size
        patches = [patch for patch in patches if patch.pixels.size]
        mask = Patch.union(patches, size)
        windows = []
        for box in _merged([_grown(patch.box, size) for patch in patches]):
            # One more pixel is computed than shows. A later resample blends it in, so that the window leaves no seam.
            wider = _grown(box, size)
            parts = window(over, wider), window(under, wider)
            pasted = Computed(parts, functools.partial(_through, mask.within(wider)), parts[0].size)
            shown = window(placed(pasted, wider, size), box)
            windows.append(placed(shown, box, size))
        super().__init__((under, *windows), size)


def window(picture: Picture, box: Box) -> Picture:
    """Return the part of a picture that lies in ``box``."""
    left, top, right, bottom = box
    return Warp(picture, Projection.scaling((bottom - top, right - left), left=-left, top=-top), None)


def placed(picture: Picture, box: Box, size: Size) -> Picture:
    """Undo :func:`window`: put a picture in ``box`` of an open canvas of ``size``."""
    left, top, _, _ = box
    return Warp(picture, Projection.scaling(size, left=left, top=top), None)


def _grown(box: Box, size: Size) -> Box:
    """Add a pixel on each side, as far as the canvas reaches."""
    left, top, right, bottom = box
    height, width = size
    return max(left - 1, 0), max(top - 1, 0), min(right + 1, width), min(bottom + 1, height)


def _merged(boxes: Sequence[Box]) -> list[Box]:
    """Join the boxes that overlap, so that no pixel is computed again for each of many objects."""
    waiting = list(boxes)
    apart: list[Box] = []
    while waiting:
        box = waiting.pop()
        met = next((other for other in apart if _overlap(box, other)), None)
        if met is not None:
            apart.remove(met)
            waiting.append(_around([box, met]))
        elif len(apart) < _MOST_WINDOWS:
            apart.append(box)
        else:
            return [_around(boxes)]
    return apart


def _overlap(box: Box, other: Box) -> bool:
    left, top, right, bottom = box
    other_left, other_top, other_right, other_bottom = other
    return left < other_right and other_left < right and top < other_bottom and other_top < bottom


def _around(boxes: Sequence[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _through(mask: np.ndarray, over: Tensor, under: Tensor) -> Tensor:
    if over.is_cpu:
        pasted = cv2.copyTo(Source(over).array, mask, Source(under).array.copy())
        return Source(np.atleast_3d(pasted)).pixels
    shown = send(torch.from_numpy(mask != 0), over.device)
    return torch.where(shown, over.float(), under.float()).to(over.dtype)  # Devices have few kernels for uint16.
