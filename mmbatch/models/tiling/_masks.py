"""Predicted masks, kept as small crops until the final result."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import cv2
import numpy as np

from ..._utils import zip_strict
from ...lazy.plan import Projection
from ...structures import Size

Window = Sequence[int]
"""Left, top, right and bottom."""


class ScaledCrop(NamedTuple):
    """The uint8 ``pixels`` within a mask's bounds, and where they lie in the image."""

    pixels: np.ndarray
    left: float = 0
    top: float = 0
    x_scale: float = 1
    y_scale: float = 1
    """The width and the height that each of the pixels covers."""

    @classmethod
    def of(cls, mask: np.ndarray) -> ScaledCrop:
        """Copy what is set in a contiguous bool ``(H, W)`` mask."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        pixels = mask[top : top + height, left : left + width] != 0
        return cls(pixels.view(np.uint8), left, top)

    def warped(self, warp: Projection) -> ScaledCrop:
        """Return the crop where a warp that only scales and shifts puts it."""
        x_scale, _, x_shift = warp.matrix[0].tolist()
        _, y_scale, y_shift = warp.matrix[1].tolist()
        return ScaledCrop(
            self.pixels,
            left=self.left * x_scale + x_shift,
            top=self.top * y_scale + y_shift,
            x_scale=self.x_scale * x_scale,
            y_scale=self.y_scale * y_scale,
        )

    def shifted(self, right: int, down: int) -> ScaledCrop:
        return self._replace(left=self.left + right, top=self.top + down)

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        height, width = self.pixels.shape
        right = self.left + width * self.x_scale
        bottom = self.top + height * self.y_scale
        return math.floor(self.left), math.floor(self.top), math.ceil(right), math.ceil(bottom)

    def within(self, window: Window) -> np.ndarray:
        """Return the mask as bool, over a window that isn't empty."""
        left, top, right, bottom = window
        x = self.left - left
        y = self.top - top
        mask = np.zeros((bottom - top, right - left), bool)
        if self.x_scale == self.y_scale == 1 and x % 1 == y % 1 == 0:
            target = mask[max(int(y), 0) :, max(int(x), 0) :]
            part = self.pixels[max(-int(y), 0) :, max(-int(x), 0) :]
            part = part[: target.shape[0], : target.shape[1]]
            target[: part.shape[0], : part.shape[1]] = part
        elif self.pixels.size:
            # OpenCV puts pixel centres at whole numbers.
            x_shift = x + (self.x_scale - 1) / 2
            y_shift = y + (self.y_scale - 1) / 2
            window_from_crop = np.array([[self.x_scale, 0, x_shift], [0, self.y_scale, y_shift]], float)
            coverage = cv2.warpAffine(self.pixels * np.uint8(255), window_from_crop, mask.shape[::-1])
            np.greater(coverage, 127, out=mask)
        return mask


def hull(crops: Sequence[ScaledCrop], window: Window) -> Window | None:
    """Return the part of ``window`` within the bounds of all the crops together, if there is any."""
    lefts, tops, rights, bottoms = zip_strict(*(crop.bounds for crop in crops))
    left = max(min(lefts), window[0])
    top = max(min(tops), window[1])
    right = min(max(rights), window[2])
    bottom = min(max(bottoms), window[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def joined(crops: Sequence[ScaledCrop], size: Size) -> tuple[np.ndarray, int, int]:
    """Return the union of the crops on an image of ``size``, as a bool array with its left and top."""
    height, width = size
    window = hull(crops, (0, 0, width, height))
    if window is None:
        window = 0, 0, 1, 1
    mask = crops[0].within(window)
    for crop in crops[1:]:
        mask |= crop.within(window)
    return mask, window[0], window[1]


def run_lengths(mask: np.ndarray, left: int, top: int, size: Size) -> dict[str, Any]:
    """Return COCO's encoding of an image of ``size`` that is empty but for ``mask``, without making that image."""
    from pycocotools.mask import frPyObjects

    height, width = size
    columns, rows = np.diff(mask.T, axis=1, prepend=False, append=False).nonzero()
    changes, repeats = np.unique((columns + left) * height + rows + top, return_counts=True)
    changes = changes[repeats == 1]  # A run that ends with one column and goes on in the next is a single run.
    counts = np.trim_zeros(np.diff(changes, prepend=0, append=height * width), 'b')
    return frPyObjects({'size': list(size), 'counts': counts.tolist()}, *size)
