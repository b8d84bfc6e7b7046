"""The two kinds of warp: a 3x3 matrix, and a dense grid."""

from __future__ import annotations

from functools import cached_property
from typing import Tuple

import cv2
import numpy as np

from ...structures import Size

Row = Tuple[float, float, float]
Matrix = Tuple[Row, Row, Row]
"""A 3x3 matrix in plain numbers. At this size, Python is several times faster than numpy."""

AFFINE: Row = (0.0, 0.0, 1.0)
"""The last row of an affine matrix."""
IDENTITY: Matrix = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), AFFINE

_SEEDS = 24  # Starting points for the search for a point in a grid, along each axis.
_MOST_ROUNDS = 30
_NOWHERE = -1e4
_WIDEST_CELL = 5  # Pixels.
_AT_ONCE = 2048  # Points. Each is compared with every seed.


def as_matrix(array: np.ndarray) -> Matrix:
    across, down, depth = map(tuple, array.tolist())
    return across, down, depth


def multiply(outer: Matrix, inner: Matrix) -> Matrix:
    """Return ``outer @ inner``."""
    (a, b, x), (c, d, y), outer_depth = outer
    (e, f, u), (g, h, v), inner_depth = inner
    if outer_depth == inner_depth == AFFINE:
        across = a * e + b * g, a * f + b * h, a * u + b * v + x
        down = c * e + d * g, c * f + d * h, c * u + d * v + y
        return across, down, AFFINE
    return as_matrix(np.dot(outer, inner))


class Projection:
    """Warps an image onto a canvas of ``size``. ``matrix`` is ``output_from_input``."""

    def __init__(self, matrix: Matrix | np.ndarray, size: Size) -> None:
        self.rows = matrix if isinstance(matrix, tuple) else as_matrix(matrix)
        self.size = size
        (_, x_shear, _), (y_shear, _, _), depth = self.rows
        self.affine = depth == AFFINE
        self.upright = self.affine and x_shear == y_shear == 0
        """Whether a box stays a box."""

    @classmethod
    def scaling(cls, size: Size, x: float = 1, y: float = 1, left: float = 0, top: float = 0) -> Projection:
        """Scale by ``x`` and ``y``, and then put the top left corner at ``left`` and ``top``."""
        return cls(((float(x), 0.0, float(left)), (0.0, float(y), float(top)), AFFINE), size)

    @classmethod
    def resize(cls, before: Size, after: Size) -> Projection:
        return cls.scaling(after, after[1] / before[1], after[0] / before[0])

    @classmethod
    def flip(cls, size: Size, horizontal: bool, vertical: bool) -> Projection:
        height, width = size
        x, left = (-1, width) if horizontal else (1, 0)
        y, top = (-1, height) if vertical else (1, 0)
        return cls.scaling(size, x, y, left, top)

    @cached_property
    def matrix(self) -> np.ndarray:
        return np.array(self.rows, np.float64)

    @property
    def mirrors(self) -> bool:
        (a, b, _), (c, d, _), _ = self.rows
        return a * d < b * c if self.affine else bool(np.linalg.det(self.matrix) < 0)

    @property
    def resamples(self) -> bool:
        """Whether the warp does more than flip, and shift by whole pixels."""
        (x_gain, _, left), (_, y_gain, top), _ = self.rows
        return not (self.upright and abs(x_gain) == abs(y_gain) == 1 and left % 1 == top % 1 == 0)

    @property
    def inverse(self) -> Matrix:
        if not self.affine:
            return as_matrix(np.linalg.inv(self.matrix))
        (a, b, x), (c, d, y), _ = self.rows
        area = a * d - b * c
        return (d / area, -b / area, (b * y - d * x) / area), (-c / area, a / area, (c * x - a * y) / area), AFFINE

    def points(self, points: np.ndarray) -> np.ndarray:
        """Warp ``(..., 2)`` points."""
        flat = points.reshape(-1, 2)
        warped = flat @ self.matrix[:2, :2].T + self.matrix[:2, 2]
        if not self.affine:
            # A point beyond the horizon goes far away, on its own side.
            warped /= np.maximum(flat @ self.matrix[2, :2] + self.matrix[2, 2], 1e-6)[:, None]
        return warped.reshape(points.shape)

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the upright boxes around warped ``(N, 4)`` boxes of floats."""
        if self.upright:
            (x_gain, _, x), (_, y_gain, y), _ = self.rows
            offsets = np.array((x, y, x, y), boxes.dtype)
            if x_gain == y_gain == 1:
                return boxes + offsets
            if x_gain < 0 or y_gain < 0:  # A mirror swaps the near side and the far one.
                left, right = (2, 0) if x_gain < 0 else (0, 2)
                top, bottom = (3, 1) if y_gain < 0 else (1, 3)
                boxes = boxes.take((left, top, right, bottom), 1)
            return boxes * np.array((x_gain, y_gain, x_gain, y_gain), boxes.dtype) + offsets
        corners = self.points(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
        return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


class Grid:
    """Makes an image of ``size`` in which the point ``q`` shows the input at ``q * scale + displacement(q)``.

    ``displacement`` is float32 ``(h, w, 2)``, in input pixels. It spans the output, and may be coarser than it. It is
    bilinear between the centres of its cells, and constant from the outermost centres to the edge.
    """

    upright = False
    resamples = True

    def __init__(self, displacement: np.ndarray, input_size: Size, size: Size) -> None:
        self.displacement = displacement
        self.size = size
        self.scale = np.array([input_size[1] / size[1], input_size[0] / size[0]])

    @cached_property
    def fine_displacement(self) -> np.ndarray:
        """The same field on cells of a few pixels, so that its constant margin has cells too."""
        cells = np.array(self.displacement.shape[:2])
        parts = np.ceil(self.size / cells / _WIDEST_CELL).astype(int) | 1  # An odd number keeps each centre a centre.
        return cv2.resize(self.displacement, (cells * parts)[::-1].tolist()) if parts.max() > 1 else self.displacement

    def _sources_of(self, field: np.ndarray) -> np.ndarray:
        """Return ``(h, w, 2)``: the point of the input that the centre of each cell of ``field`` shows."""
        height, width = field.shape[:2]
        sources = field.copy()
        sources[..., 0] += (np.arange(width) + 0.5) * (self.size[1] / width) * self.scale[0]
        sources[..., 1] += (np.arange(height)[:, None] + 0.5) * (self.size[0] / height) * self.scale[1]
        return sources

    @cached_property
    def _sources(self) -> np.ndarray:
        return self._sources_of(self.fine_displacement)

    @cached_property
    def _pixel_sources(self) -> np.ndarray:
        return self._sources_of(cv2.resize(self.displacement, self.size[::-1]))

    @cached_property
    def _areas(self) -> np.ndarray:
        across = np.diff(self._sources[:-1], axis=1)
        down = np.diff(self._sources[:, :-1], axis=0)
        return across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0]

    @property
    def mirrors(self) -> bool:
        return bool(self._areas.sum() < 0)

    @property
    def folds(self) -> bool:
        """Whether some part of the input shows more than once, so that points have no single place."""
        return bool(self._areas.min() < -1e-3 and self._areas.max() > 1e-3)

    def _evaluate(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sources at fractional cell indices, and their derivatives across and down."""
        last = np.array(self._sources.shape[1::-1]) - 2
        corner = np.clip(np.floor(cells), 0, last).astype(int)
        x, y = corner.T
        offset = cells - corner
        within = np.clip(offset, 0, 1)
        start = self._sources[y, x].astype(np.float64)
        across = self._sources[y, x + 1] - start
        down = self._sources[y + 1, x] - start
        twist = self._sources[y + 1, x + 1] - start - across - down
        value = start + across * within[:, :1] + (down + twist * within[:, :1]) * within[:, 1:]
        across = across + twist * within[:, 1:]
        down = down + twist * within[:, :1]
        beyond = offset - within  # Outside the field, carry on straight.
        return value + across * beyond[:, :1] + down * beyond[:, 1:], across, down

    def points(self, points: np.ndarray) -> np.ndarray:
        """Find where ``(..., 2)`` input points show, by Newton's method. One that shows nowhere goes far outside."""
        wanted = points.reshape(-1, 2).astype(np.float64)
        parts = np.split(wanted, range(_AT_ONCE, len(wanted), _AT_ONCE))
        return np.concatenate([self._solve(part) for part in parts]).reshape(points.shape)

    def _solve(self, wanted: np.ndarray) -> np.ndarray:
        height, width = self._sources.shape[:2]
        axes = (np.linspace(0, count - 1, min(count, _SEEDS)).round().astype(int) for count in (width, height))
        seeds = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        shown = self._sources[seeds[:, 1], seeds[:, 0]]
        cells = seeds[((shown**2).sum(axis=1) - 2 * wanted @ shown.T).argmin(axis=1)].astype(np.float64)
        pending = np.arange(len(wanted))
        for round_number in range(_MOST_ROUNDS):
            value, across, down = self._evaluate(cells[pending])
            error = wanted[pending] - value
            area = across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0]
            area[np.abs(area) < 1e-9] = 1e-9
            pace = (1 if round_number < 6 else 0.5) / area  # At full pace it can circle around a sharp turn.
            unsolved = np.abs(error).max(axis=1) > 0.02
            cells[pending, 0] += (error[:, 0] * down[:, 1] - error[:, 1] * down[:, 0]) * pace * unsolved
            cells[pending, 1] += (error[:, 1] * across[:, 0] - error[:, 0] * across[:, 1]) * pace * unsolved
            pending = pending[unsolved]
            if not len(pending):
                break
        found = (cells + 0.5) * (self.size[1] / width, self.size[0] / height)
        found[pending] = _NOWHERE
        return found

    def found(self, points: np.ndarray) -> np.ndarray:
        """Tell which of the results of :meth:`points` show somewhere."""
        return points[..., 0] != _NOWHERE

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the upright boxes around everything that shows ``(N, 4)`` boxes."""
        if self.folds:
            return np.array([self._search(box) for box in boxes]).reshape(-1, 4)
        # Each box gets points for its own size: one large box must not multiply those of a thousand small ones.
        counts = np.clip((boxes[:, 2:] - boxes[:, :2]).max(axis=1) / 3, 2, 96).astype(int)
        starts = counts.cumsum() - counts
        along = ((np.arange(counts.sum()) - starts.repeat(counts)) / (counts - 1).repeat(counts))[:, None, None]
        corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]].repeat(counts, axis=0)
        outline = self.points(corners + along * (np.roll(corners, 1, axis=1) - corners))
        low = np.minimum.reduceat(outline.min(axis=1), starts)
        high = np.maximum.reduceat(outline.max(axis=1), starts)
        warped = np.concatenate([low, high], axis=1)
        for row in np.flatnonzero(~np.logical_and.reduceat(self.found(outline).all(axis=1), starts)):
            warped[row] = self._search(boxes[row])
        return warped

    def _search(self, box: np.ndarray) -> np.ndarray:
        """Return the bounds of the pixels that show ``box``. Slower and coarser than following its outline."""
        x = self._pixel_sources[..., 0]
        y = self._pixel_sources[..., 1]
        rows, columns = np.nonzero((x >= box[0]) & (x <= box[2]) & (y >= box[1]) & (y <= box[3]))
        if not len(rows):
            return np.full(4, _NOWHERE)
        return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], np.float64)
