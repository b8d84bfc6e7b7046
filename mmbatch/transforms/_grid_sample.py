"""Resampling through dense fields."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from ..plan import Grid, Move
from ..registry import MODELS
from ..structures import Size, as_array
from ._warp import GeometricTransform

_ELASTIC_DETAIL = 16  # Cells of the field between two of its random points.


@MODELS.register_module()
class GridSample(GeometricTransform):
    """Resample each image through a grid or a displacement field.

    Give one of the two, as an array, the path of a ``.npy`` file, or a function of ``(size, rng)`` that draws one.

    Args:
        grid: ``(H, W, 2)``: for each output pixel the ``(x, y)`` that it shows, from -1 to 1, as for ``grid_sample``
            with ``align_corners=False``. The output is ``H`` by ``W``.
        displacement: ``(h, w, 2)``: the output at ``(x, y)`` shows the input at ``(x + dx, y + dy)``, in pixels. It
            is stretched over the image, so it may be coarse. The output keeps its size.
        prob: The probability of applying it to an image.
        border_val: The colour where no image shows.
        bbox_clip_border: Clip boxes to the output.
    """

    def __init__(
        self,
        grid: Any = None,
        displacement: Any = None,
        prob: float = 1.0,
        border_val: float | Sequence[float] = 114,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__(prob, border_val, bbox_clip_border)
        self.require((grid is None) != (displacement is None), 'give either grid or displacement.')
        self._is_grid = grid is not None
        field = grid if self._is_grid else displacement
        if not callable(field):
            field = as_array(np.load(field) if isinstance(field, (str, os.PathLike)) else field)
            self._require_field(field)
        self._field: np.ndarray | Callable[[Size, np.random.Generator], Any] = field

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return as_array(self._field(size, rng)) if callable(self._field) else self._field

    def _move(self, size: Size, rng: np.random.Generator) -> Move:
        if self._is_grid:
            return super()._move(size, rng)
        displacement = self.draw(size, rng)
        self._require_field(displacement)
        return Grid(np.array(displacement, np.float32, order='C'), size, size)  # A copy: it is read when rendering.


@MODELS.register_module()
class ElasticDistortion(GridSample):
    """Push points ``spacing`` pixels apart by up to ``magnitude`` pixels, and bend the image smoothly between.

    Args:
        magnitude: At most a quarter of ``spacing``.
        spacing: 8 or more.
        prob: The probability of applying it to an image.
        border_val: The colour where no image shows.
        bbox_clip_border: Clip boxes to the output.
    """

    def __init__(
        self,
        magnitude: float = 8.0,
        spacing: float = 64.0,
        prob: float = 1.0,
        border_val: float | Sequence[float] = 114,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__(None, self._displacement, prob, border_val, bbox_clip_border)
        self.require(
            spacing >= 8 and 0 <= magnitude <= spacing / 4,
            f'needs a spacing of 8 or more and a magnitude of a quarter of it at most, or the image tears. Got '
            f'magnitude {magnitude} and spacing {spacing}.',
        )
        self.magnitude = magnitude
        self.spacing = spacing

    def _displacement(self, size: Size, rng: np.random.Generator) -> np.ndarray:
        rows, columns = (max(int(side / self.spacing), 1) for side in size)
        pushes = rng.uniform(-self.magnitude, self.magnitude, (rows, columns, 2)).astype(np.float32)
        return cv2.resize(pushes, (columns * _ELASTIC_DETAIL, rows * _ELASTIC_DETAIL), interpolation=cv2.INTER_CUBIC)
