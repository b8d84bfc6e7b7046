"""Predicted masks, kept as small patches until the final result."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import cv2
import numpy as np

from .._versions import zip_strict
from ..plan import Projection
from ..structures import Size

Window = Sequence[int]
"""Left, top, right and bottom."""


class Patch(NamedTuple):
    """The uint8 ``pixels`` within a mask's bounds. They begin at ``(left, top)``, and each covers ``x`` by ``y``."""

    pixels: np.ndarray
    left: float = 0
    top: float = 0
    x: float = 1
    y: float = 1

    @classmethod
    def of(cls, mask: np.ndarray) -> Patch:
        """Copy what is set in a contiguous bool ``(H, W)`` mask."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        return cls((mask[top : top + height, left : left + width] != 0).view(np.uint8), left, top)

    def moved(self, move: Projection) -> Patch:
        """``move`` only scales and shifts."""
        (x, _, left), (_, y, top), _ = move.matrix.tolist()
        return Patch(self.pixels, self.left * x + left, self.top * y + top, self.x * x, self.y * y)

    def shifted(self, right: int, down: int) -> Patch:
        return self._replace(left=self.left + right, top=self.top + down)

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        height, width = self.pixels.shape
        right, bottom = self.left + width * self.x, self.top + height * self.y
        return math.floor(self.left), math.floor(self.top), math.ceil(right), math.ceil(bottom)

    def within(self, window: Window) -> np.ndarray:
        """Return the mask as bool, over a window that isn't empty."""
        left, top, right, bottom = window
        x, y = self.left - left, self.top - top
        mask = np.zeros((bottom - top, right - left), bool)
        if self.x == self.y == 1 and x % 1 == y % 1 == 0:
            target = mask[max(int(y), 0) :, max(int(x), 0) :]
            part = self.pixels[max(-int(y), 0) :, max(-int(x), 0) :][: target.shape[0], : target.shape[1]]
            target[: part.shape[0], : part.shape[1]] = part
        elif self.pixels.size:
            # OpenCV puts pixel centres at whole numbers.
            matrix = np.array([[self.x, 0, x + (self.x - 1) / 2], [0, self.y, y + (self.y - 1) / 2]], float)
            np.greater(cv2.warpAffine(self.pixels * np.uint8(255), matrix, mask.shape[::-1]), 127, out=mask)
        return mask


def hull(patches: Sequence[Patch], window: Window) -> Window | None:
    """Return the part of ``window`` within the bounds of all the patches together, if there is any."""
    lefts, tops, rights, bottoms = zip_strict(*(patch.bounds for patch in patches))
    left, top = max(min(lefts), window[0]), max(min(tops), window[1])
    right, bottom = min(max(rights), window[2]), min(max(bottoms), window[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def joined(patches: Sequence[Patch], size: Size) -> tuple[np.ndarray, int, int]:
    """Return the union of the patches on an image of ``size``, as a bool array with its left and top."""
    window = hull(patches, (0, 0, size[1], size[0])) or (0, 0, 1, 1)
    mask = patches[0].within(window)
    for patch in patches[1:]:
        mask |= patch.within(window)
    return mask, window[0], window[1]


def run_lengths(mask: np.ndarray, left: int, top: int, size: Size) -> dict[str, Any]:
    """Return COCO's encoding of an image of ``size`` that is empty but for ``mask``, without drawing that image."""
    from pycocotools.mask import frPyObjects

    columns, rows = np.diff(mask.T, axis=1, prepend=False, append=False).nonzero()
    changes, repeats = np.unique((columns + left) * size[0] + rows + top, return_counts=True)
    # A run that ends with one column and goes on in the next is a single run.
    counts = np.trim_zeros(np.diff(changes[repeats == 1], prepend=0, append=size[0] * size[1]), 'b')
    return frPyObjects({'size': list(size), 'counts': counts.tolist()}, *size)
