"""The part of the output that a picture shows in: what is left of it after the edges of each canvas on the way."""

from __future__ import annotations

import math
from typing import NamedTuple, Tuple

import numpy as np

from .._versions import zip_strict
from ..structures import Size

Edge = Tuple[float, float, float]
"""The half-plane ``a * x + b * y + c >= 0``, with ``(a, b)`` of length 1."""

_SLACK = 1e-3  # Pixels. Keeps rounding from opening a seam between neighbours.


class Region(NamedTuple):
    """A rectangle of whole pixels, less what its slanted ``edges`` cut off."""

    left: int
    top: int
    right: int
    bottom: int
    edges: tuple[Edge, ...] = ()


class Area(NamedTuple):
    """A convex polygon with these bounds. It fills them unless it has slanted ``edges``, and then lists its corners."""

    left: float
    top: float
    right: float
    bottom: float
    edges: tuple[Edge, ...] = ()
    corners: tuple[tuple[float, float], ...] = ()

    def clipped(self, matrix: np.ndarray, size: Size) -> Area | None:
        """Return the part that ``matrix`` takes into an image of ``size``: this very object if that is all of it."""
        rows = matrix.tolist()
        (a, b, x), (c, d, y), depth = rows
        if self.edges or b or c or depth != [0, 0, 1]:
            return self._clipped_polygon(rows, size)
        left, right = (-x / a, (size[1] - x) / a) if a > 0 else ((size[1] - x) / a, -x / a)
        top, bottom = (-y / d, (size[0] - y) / d) if d > 0 else ((size[0] - y) / d, -y / d)
        if max(left - self.left, top - self.top, self.right - right, self.bottom - bottom) <= _SLACK:
            return self
        area = Area(max(left, self.left), max(top, self.top), min(right, self.right), min(bottom, self.bottom))
        return area if area.right - area.left > _SLACK and area.bottom - area.top > _SLACK else None

    def _clipped_polygon(self, rows: list[list[float]], size: Size) -> Area | None:
        left, top, right, bottom, edges, corners = self
        corners = whole = corners or ((left, top), (right, top), (right, bottom), (left, bottom))
        for (a, b, c), extent in zip(rows, size[::-1]):  # The image's left and right side, then its top and bottom.
            far = extent * rows[2][0] - a, extent * rows[2][1] - b, extent * rows[2][2] - c
            for across, down, offset in ((a, b, c), far):
                length = math.hypot(across, down) or 1e-12
                across, down, offset = edge = across / length, down / length, offset / length
                distances = [across * x + down * y + offset for x, y in corners]
                if max(distances) <= _SLACK:
                    return None
                if min(distances) < -_SLACK:
                    corners = _cut(corners, distances)
                    if min(abs(across), abs(down)) > 1e-9:
                        edges = (*edges, edge)
        if corners is whole:
            return self
        xs, ys = zip_strict(*corners)
        touching = tuple((a, b, c) for a, b, c in edges if min([a * x + b * y + c for x, y in corners]) < _SLACK)
        return Area(min(xs), min(ys), max(xs), max(ys), touching, corners if touching else ())

    def region(self) -> Region:
        """Return the pixels whose centres lie inside."""
        left, top, right, bottom = [math.ceil(bound - 0.5 - _SLACK) for bound in self[:4]]
        return Region(left, top, right, bottom, tuple([(a, b, c + _SLACK) for a, b, c in self.edges]))


def _cut(corners: tuple[tuple[float, float], ...], distances: list[float]) -> tuple[tuple[float, float], ...]:
    kept = []
    last_x, last_y = corners[-1]
    last = distances[-1]
    for (x, y), distance in zip_strict(corners, distances):
        if (distance < 0) != (last < 0):
            share = last / (last - distance)
            kept.append((last_x + share * (x - last_x), last_y + share * (y - last_y)))
        if distance >= 0:
            kept.append((x, y))
        last_x = x
        last_y = y
        last = distance
    return tuple(kept)
