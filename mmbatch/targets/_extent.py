"""The whole pixels that a mask's outline spans, and how a rendered mask is made to reach them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..structures import Box, Patch, Size
from ._resampling import TIE


class Extent(NamedTuple):
    """A box of at least one pixel, and the pixels in which the outline touches its left, top, right and bottom."""

    box: Box
    tips: tuple[tuple[int, int], ...]
    """``(x, y)`` on the canvas."""

    @classmethod
    def of(cls, points: np.ndarray, size: Size) -> Extent | None:
        """Take the ``(P, 2)`` points of an outline that has been cut to a canvas of ``size``.

        Return None if they all lie within half a pixel of one edge of the canvas, where no pixel has its centre.
        """
        outermost = points[[*points.argmin(axis=0), *points.argmax(axis=0)]].tolist()
        leftmost, topmost, rightmost, bottommost = outermost
        x_min, _ = leftmost
        _, y_min = topmost
        x_max, _ = rightmost
        _, y_max = bottommost
        height, width = size
        if x_max < 0.5 or y_max < 0.5 or x_min > width - 0.5 or y_min > height - 0.5:
            return None
        left, right = _pixels_between(x_min, x_max)
        top, bottom = _pixels_between(y_min, y_max)
        tips = (
            (left, _pixel_at(leftmost[1], top, bottom)),
            (_pixel_at(topmost[0], left, right), top),
            (right - 1, _pixel_at(rightmost[1], top, bottom)),
            (_pixel_at(bottommost[0], left, right), bottom - 1),
        )
        return cls((left, top, right, bottom), tips)

    def fit(self, patch: Patch, value: float) -> Patch:
        """Return ``patch`` with just these bounds. On each side that sampling left empty, the tip gets ``value``."""
        patch = patch.trimmed()
        if patch.box == self.box:
            return patch
        left, top, right, bottom = self.box
        pixels = np.zeros((bottom - top, right - left), np.result_type(patch.pixels, value))
        fitted = Patch(pixels, top, left)
        inside = patch.within(self.box)
        if inside.size:
            fitted.within(patch.box)[:] = inside
        sides = pixels[:, 0], pixels[0], pixels[:, -1], pixels[-1]
        for side, (x, y) in zip(sides, self.tips):
            if not side.any():
                pixels[y - top, x - left] = value
        return fitted


def _pixels_between(low: float, high: float) -> tuple[int, int]:
    """Return the start and stop of the pixels whose centres lie in a range, or else of the one at its middle."""
    start = math.ceil(low - 0.5 + TIE)
    stop = math.ceil(high - 0.5 + TIE)
    if start < stop:
        return start, stop
    middle = int((low + high) / 2)
    return middle, middle + 1


def _pixel_at(place: float, start: int, stop: int) -> int:
    return min(max(int(place), start), stop - 1)
