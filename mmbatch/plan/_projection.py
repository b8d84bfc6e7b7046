"""A move that one 3x3 matrix describes."""

from __future__ import annotations

import numpy as np

from ..structures import Size


class Projection:
    """Moves an image onto a canvas of ``size``. ``matrix`` is ``output_from_input``."""

    def __init__(self, matrix: np.ndarray, size: Size) -> None:
        self.matrix = matrix
        self.size = size
        self._rows = matrix.tolist()
        (a, b, _), (c, d, _), last = self._rows
        self.affine = last == [0, 0, 1]
        self.upright = self.affine and b == c == 0
        """Whether a box stays a box."""
        self.mirrors = (a * d < b * c) if self.affine else bool(np.linalg.det(matrix) < 0)

    @classmethod
    def scaling(cls, size: Size, x: float = 1, y: float = 1, left: float = 0, top: float = 0) -> Projection:
        """Scale by ``x`` and ``y``, and then put the origin at ``left`` and ``top``."""
        return cls(np.array([[x, 0, left], [0, y, top], [0, 0, 1]], np.float64), size)

    @classmethod
    def resize(cls, before: Size, after: Size) -> Projection:
        return cls.scaling(after, after[1] / before[1], after[0] / before[0])

    @classmethod
    def flip(cls, size: Size, horizontal: bool, vertical: bool) -> Projection:
        height, width = size
        x, left = (-1, width) if horizontal else (1, 0)
        y, top = (-1, height) if vertical else (1, 0)
        return cls.scaling(size, x, y, left, top)

    @property
    def resamples(self) -> bool:
        """Whether it does more than flip, and shift by whole pixels."""
        (x_gain, _, left), (_, y_gain, top), _ = self._rows
        return not (self.upright and abs(x_gain) == abs(y_gain) == 1 and left % 1 == top % 1 == 0)

    @property
    def inverse(self) -> np.ndarray:
        if not self.affine:
            return np.linalg.inv(self.matrix)
        (a, b, x), (c, d, y), _ = self._rows  # By hand it is faster, and stays exactly affine.
        area = a * d - b * c
        rows = [[d / area, -b / area, (b * y - d * x) / area], [-c / area, a / area, (c * x - a * y) / area]]
        return np.array([*rows, [0.0, 0.0, 1.0]])

    def points(self, points: np.ndarray) -> np.ndarray:
        """Move ``(..., 2)`` points."""
        flat = points.reshape(-1, 2)
        moved = flat @ self.matrix[:2, :2].T + self.matrix[:2, 2]
        if not self.affine:
            # A point beyond the horizon goes far away, on its own side.
            moved /= np.maximum(flat @ self.matrix[2, :2] + self.matrix[2, 2], 1e-6)[:, None]
        return moved.reshape(points.shape)

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the upright boxes around moved ``(N, 4)`` boxes of floats."""
        if self.upright:
            (x_gain, _, x), (_, y_gain, y), _ = self._rows
            if x_gain < 0 or y_gain < 0:  # A mirror swaps the near side and the far one.
                left, right = (2, 0) if x_gain < 0 else (0, 2)
                top, bottom = (3, 1) if y_gain < 0 else (1, 3)
                boxes = boxes.take((left, top, right, bottom), 1)
            gains, offsets = np.array(((x_gain, y_gain, x_gain, y_gain), (x, y, x, y)), boxes.dtype)
            return boxes * gains + offsets
        corners = self.points(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
        return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
