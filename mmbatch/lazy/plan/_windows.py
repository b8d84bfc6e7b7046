"""Lazy images that compute only a window of their pixels: a paste through a mask, and a function before a crop."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from ..._utils import send
from ...structures import Box, MaskCrop, Size
from ._image import Computed, LazyImage, SourceImage, Stack, Warped
from ._warps import Projection

_MOST_WINDOWS = 16  # Beyond this, planning and rendering each costs more than one window around them all.


class Paste(Stack):
    """``over`` on ``under``, where one of ``crops`` is set.

    Only windows around the crops are computed. The rest of ``under`` is still resampled once, where it shows.
    """

    def __init__(self, under: LazyImage, over: LazyImage, crops: Iterable[MaskCrop]) -> None:
        size = under.size
        crops = [crop for crop in crops if crop.pixels.size]
        mask = MaskCrop.union(crops, size)
        windows = []
        for box in _merged([_grown(crop.box, size) for crop in crops]):
            # One more pixel is computed than shows. A later resample blends it in, so that the window leaves no seam.
            wider = _grown(box, size)
            parts = window(over, wider), window(under, wider)
            pasted = Computed(parts, functools.partial(_through, mask.within(wider)), parts[0].size)
            shown = window(placed(pasted, wider, size), box)
            windows.append(placed(shown, box, size))
        super().__init__((under, *windows), size)


def window(image: LazyImage, box: Box) -> LazyImage:
    """Return the part of an image that lies in ``box``."""
    left, top, right, bottom = box
    return Warped(image, Projection.scaling((bottom - top, right - left), left=-left, top=-top), None)


def placed(image: LazyImage, box: Box, size: Size) -> LazyImage:
    """Undo :func:`window`: put an image in ``box`` of an open canvas of ``size``."""
    left, top, _, _ = box
    return Warped(image, Projection.scaling(size, left=left, top=top), None)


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
        pasted = cv2.copyTo(SourceImage(over).array, mask, SourceImage(under).array.copy())
        return SourceImage(np.atleast_3d(pasted)).pixels
    shown = send(torch.from_numpy(mask != 0), over.device)
    return torch.where(shown, over.float(), under.float()).to(over.dtype)  # Devices have few kernels for uint16.


class PerPixel(Computed):
    """A computed node of one child, whose function gives any part of it the colours that it gives the whole."""


def narrowed(image: LazyImage, box: Box) -> LazyImage:
    """Return an image that is the same within ``box``, and computes no pixel that only shows outside it."""
    if isinstance(image, PerPixel) and image.result is None:
        part = window(narrowed(image.children[0], box), box)
        return placed(PerPixel((part,), image.function, part.size), box, image.size)
    if type(image) is not Warped or not isinstance(image.warp, Projection) or not image.warp.affine:
        return image
    height, width = size = image.child.size
    back = Projection(image.warp.inverse, size)
    left, top, right, bottom = back.boxes(np.array([box], np.float64))[0].tolist()
    # A resample reads one pixel further.
    left = max(math.floor(left) - 1, 0)
    top = max(math.floor(top) - 1, 0)
    right = min(math.ceil(right) + 1, width)
    bottom = min(math.ceil(bottom) + 1, height)
    if left >= right or top >= bottom:  # A single pixel still gives the image its dtype.
        left = 0
        top = 0
        right = 1
        bottom = 1
    return replace(image, child=narrowed(image.child, (left, top, right, bottom)))
