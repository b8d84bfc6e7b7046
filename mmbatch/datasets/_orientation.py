"""EXIF orientation. OpenCV decodes a photo upright, but some tools label its pixels as they are stored."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from pycocotools import mask as run_length

from ._outlines import bounds, pixels_of


@dataclass(frozen=True)
class Orientation:
    """How an image file's stored pixels become upright: swap the axes, mirror x, mirror y. Sizes are (h, w)."""

    stored_size: tuple[int, int]
    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def between(cls, stored: np.ndarray, upright: np.ndarray, stored_size: tuple[int, int]) -> list[Orientation]:
        """All that turn the one image into the other: several, if it is symmetric."""
        candidates = (cls(stored_size, *steps) for steps in itertools.product((False, True), repeat=3))
        return [each for each in candidates if np.array_equal(each._pixels(stored), upright)]

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.stored_size
        return (width, height) if self.swap else (height, width)

    @property
    def is_turned(self) -> bool:
        return self.swap or self.mirror_x or self.mirror_y

    def upright_box(self, box: list[float]) -> list[float]:
        return bounds(self._points(box).ravel().tolist())

    def upright_mask(self, mask: list | dict) -> list | dict:
        """``mask`` is a COCO segmentation: polygons or a run-length code."""
        if isinstance(mask, list):
            return [self._points(polygon).ravel().tolist() for polygon in mask]
        pixels = self._pixels(pixels_of(mask))
        # mmdet ignores an object whose counts are bytes.
        return dict(size=list(pixels.shape), counts=run_length.encode(np.asfortranarray(pixels))['counts'].decode())

    def _pixels(self, image: np.ndarray) -> np.ndarray:
        image = image.swapaxes(0, 1) if self.swap else image
        return image[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]

    def _points(self, coordinates: list[float]) -> np.ndarray:
        points = np.reshape(coordinates, (-1, 2))[:, :: -1 if self.swap else 1]
        return np.where([self.mirror_x, self.mirror_y], self.size[::-1] - points, points)
