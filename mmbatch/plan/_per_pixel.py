"""A function of each pixel alone, which need not run on those that a crop discards."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ._paste import Box, placed, window
from ._picture import Computed, Picture, Warp
from ._projection import Projection


class PerPixel(Computed):
    """Has one child, and a function that gives any part of it the colours that it gives the whole."""


def narrowed(picture: Picture, box: Box) -> Picture:
    """Return a picture that is the same within ``box``, and computes no pixel that only shows outside it."""
    if isinstance(picture, PerPixel) and picture.result is None:
        part = window(narrowed(picture.children[0], box), box)
        return placed(PerPixel((part,), picture.function, part.size), box, picture.size)
    if type(picture) is not Warp or not isinstance(picture.move, Projection) or not picture.move.affine:
        return picture
    height, width = size = picture.child.size
    back = Projection(picture.move.inverse, size)
    left, top, right, bottom = back.boxes(np.array([box], np.float64))[0].tolist()
    # A resample reads one pixel further.
    left = max(math.floor(left) - 1, 0)
    top = max(math.floor(top) - 1, 0)
    right = min(math.ceil(right) + 1, width)
    bottom = min(math.ceil(bottom) + 1, height)
    if left >= right or top >= bottom:  # A single pixel still gives the picture its dtype.
        left = 0
        top = 0
        right = 1
        bottom = 1
    return replace(picture, child=narrowed(picture.child, (left, top, right, bottom)))
