"""One bitmap mask, without the empty canvas around it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Tuple

import cv2
import numpy as np

from ._elements import Size

_BAND = 32  # Rows that are searched at once.

Box = Tuple[int, int, int, int]
"""Left, top, right and bottom, in whole pixels."""


class Patch(NamedTuple):
    """A mask that is zero outside the ``(h, w)`` ``pixels``, whose corner is at ``top`` and ``left``.

    Patches share their pixels, so only whoever makes one may write to it. A bool mask is held as uint8.
    """

    pixels: np.ndarray
    top: int = 0
    left: int = 0

    @classmethod
    def of(cls, mask: np.ndarray) -> Patch:
        """Copy the part of an ``(H, W)`` mask that is set."""
        whole = cls.whole(mask)
        # Over a canvas that is mostly empty, numpy is several times as fast as OpenCV's boundingRect.
        flags = whole.flags
        band = _rough_rows(flags)
        rows = _span(flags[band].max(axis=1, initial=0))
        columns = _span(flags[band][rows].max(axis=0, initial=0))
        return cls(whole.pixels[band][rows, columns].copy(), band.start + rows.start, columns.start)

    @classmethod
    def whole(cls, mask: np.ndarray) -> Patch:
        """Refer to all of an ``(H, W)`` mask, without a copy."""
        return cls(mask.view(np.uint8) if mask.dtype == np.bool_ else mask)

    @classmethod
    def union(cls, patches: Iterable[Patch], size: Size) -> Patch:
        """Return a whole canvas of ``size`` that is 1 where any of ``patches`` is set."""
        canvas = cls(np.zeros(size, np.uint8))
        for patch in patches:
            part = canvas.within(patch.box)
            part |= patch.pixels != 0
        return canvas

    @property
    def box(self) -> Box:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height

    @property
    def flags(self) -> np.ndarray:
        """uint8 pixels that are zero where the patch is."""
        return self.pixels if self.pixels.dtype == np.uint8 else (self.pixels != 0).view(np.uint8)

    def within(self, box: Box) -> np.ndarray:
        """Return a view of the pixels that lie in ``box``."""
        left, top, right, bottom = box
        rows = slice(max(top - self.top, 0), max(bottom - self.top, 0))
        columns = slice(max(left - self.left, 0), max(right - self.left, 0))
        return self.pixels[rows, columns]

    def trimmed(self) -> Patch:
        """Return the patch without empty margins."""
        if not self.pixels.size:
            return EMPTY_PATCH
        x, y, width, height = cv2.boundingRect(self.flags)
        if (height, width) == self.pixels.shape:
            return self
        pixels = self.pixels[y : y + height, x : x + width]
        return Patch(pixels.copy(), self.top + y, self.left + x)


EMPTY_PATCH = Patch(np.zeros((0, 0), np.uint8))


def _rough_rows(flags: np.ndarray) -> slice:
    """Return rows outside which ``flags`` are zero. Over single rows, numpy would take twice as long."""
    height, width = flags.shape
    if not (flags.flags.c_contiguous and flags.size):
        return slice(0, height)
    bands = _span(np.maximum.reduceat(flags.reshape(-1), np.arange(0, flags.size, _BAND * width)))
    return slice(bands.start * _BAND, bands.stop * _BAND)


def _span(values: np.ndarray) -> slice:
    """Return the slice outside which ``values`` are zero."""
    (found,) = values.nonzero()
    return slice(int(found[0]), int(found[-1]) + 1) if len(found) else slice(0, 0)
