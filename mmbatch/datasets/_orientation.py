"""EXIF orientation. OpenCV decodes a photo upright, but some tools label its pixels as they are stored."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as run_length

from .labels import Outline, bounds, pixels_of

# For each value of the EXIF tag: whether to swap the axes, to mirror x, and to mirror y.
_EXIF_TURNS: dict[Any, tuple[bool, bool, bool]] = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Orientation(NamedTuple):
    """How stored pixels are turned: swap the axes, then mirror x and y. Sizes are (h, w)."""

    stored_size: tuple[int, int]
    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def from_exif(cls, stored_size: tuple[int, int], tag: Any) -> Orientation:
        """The orientation that an EXIF tag gives. An unknown value is no turn, as for the decoders."""
        return cls(stored_size, *_EXIF_TURNS.get(tag, ()))

    @property
    def size(self) -> tuple[int, int]:
        """The (h, w) after the turn."""
        height, width = self.stored_size
        return (width, height) if self.swap else (height, width)

    @property
    def is_turned(self) -> bool:
        return self.swap or self.mirror_x or self.mirror_y

    def inverse(self) -> Orientation:
        if self.swap:
            return Orientation(self.size, swap=True, mirror_x=self.mirror_y, mirror_y=self.mirror_x)
        return self

    def turned_box(self, box: list[float]) -> list[float]:
        return bounds(self._turned_points(box)) if self.is_turned else box

    def turned_outline(self, outline: Outline) -> Outline:
        if not self.is_turned:
            return outline
        if isinstance(outline, list):
            return [self._turned_points(polygon) for polygon in outline]
        pixels = self._turned_pixels(pixels_of(outline))
        counts = run_length.encode(np.asfortranarray(pixels))['counts']
        return dict(size=list(pixels.shape), counts=counts.decode())  # mmdet ignores an object whose counts are bytes.

    def _turned_pixels(self, image: np.ndarray) -> np.ndarray:
        if self.swap:
            image = image.swapaxes(0, 1)
        if self.mirror_x:
            image = image[:, ::-1]
        if self.mirror_y:
            image = image[::-1]
        return image

    def _turned_points(self, coordinates: list[float]) -> list[float]:
        """Turn points that are given as x, y, x, y, ..."""
        xs, ys = np.reshape(coordinates, (-1, 2)).T
        if self.swap:
            xs, ys = ys, xs
        height, width = self.size
        if self.mirror_x:
            xs = width - xs
        if self.mirror_y:
            ys = height - ys
        return np.column_stack([xs, ys]).ravel().tolist()
