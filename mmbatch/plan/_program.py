"""Flatten a picture into steps that every renderer can run for each output pixel on its own.

All moves above a source are multiplied into one matrix, so the source is resampled once. The edges of all the canvases
that it passed through become one convex region. A step applies to the pixels whose centres lie in its region, and works
on one of a few layers; layer 0 is the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ..structures._elements import Size
from ._grid import Grid
from ._picture import Blend, Colour, Picture, Recolour, Shared, Source, Stack

Edge: TypeAlias = tuple[float, float, float]
"""The half-plane ``a * x + b * y + c >= 0``, with ``(a, b)`` of length 1."""

_SLACK = 1e-3  # Pixels. Keeps rounding from opening a seam between neighbours.


class Region(NamedTuple):
    """A rectangle of whole pixels, less what its slanted ``edges`` cut off."""

    left: int
    top: int
    right: int
    bottom: int
    edges: tuple[Edge, ...] = ()


class Fill(NamedTuple):
    layer: int
    region: Region
    colour: Colour


class Paint(NamedTuple):
    """Sample ``source`` at ``matrix @ (x, y, 1)``, repeating its outermost pixels."""

    layer: int
    region: Region
    source: Source
    matrix: np.ndarray


class Shift(NamedTuple):
    """Add to hue, saturation and value, as :class:`Recolour` does."""

    layer: int
    region: Region
    shift: tuple[int, int, int]


class Mix(NamedTuple):
    """Replace ``layer`` with its mean with the next layer."""

    layer: int
    region: Region


class Bend(NamedTuple):
    """Run ``steps`` at the point that ``grid`` shows at ``matrix @ (x, y, 1)``."""

    layer: int
    region: Region
    grid: Grid
    matrix: np.ndarray
    steps: list[Step]


Step: TypeAlias = Fill | Paint | Shift | Mix | Bend


class _Area(NamedTuple):
    corners: list[tuple[float, float]]
    edges: tuple[Edge, ...]

    def clipped(self, matrix: np.ndarray, size: Size) -> _Area | None:
        """Return the part that ``matrix`` takes into an image of ``size``: this very object if that is all of it."""
        area = self
        *axes, depth = matrix.tolist()
        for axis, extent in zip(axes, size[::-1], strict=True):
            for a, b, c in (axis, [extent * w - v for v, w in zip(axis, depth, strict=True)]):
                length = math.hypot(a, b) or 1e-12
                edge = a / length, b / length, c / length
                distances = [edge[0] * x + edge[1] * y + edge[2] for x, y in area.corners]
                if max(distances) <= _SLACK:
                    return None
                if min(distances) < -_SLACK:
                    slanted = min(abs(edge[0]), abs(edge[1])) > 1e-9
                    area = _Area(_cut(area.corners, distances), (*area.edges, edge) if slanted else area.edges)
        return area

    def region(self) -> Region:
        xs, ys = zip(*self.corners, strict=True)
        touching = tuple(
            (a, b, c + _SLACK) for a, b, c in self.edges if min(a * x + b * y + c for x, y in self.corners) < _SLACK
        )
        left, top, right, bottom = (math.ceil(v - 0.5 - _SLACK) for v in (min(xs), min(ys), max(xs), max(ys)))
        return Region(left, top, right, bottom, touching)


def _cut(corners: list[tuple[float, float]], distances: list[float]) -> list[tuple[float, float]]:
    kept = []
    (last_x, last_y), last = corners[-1], distances[-1]
    for (x, y), distance in zip(corners, distances, strict=True):
        if (distance < 0) != (last < 0):
            share = last / (last - distance)
            kept.append((last_x + share * (x - last_x), last_y + share * (y - last_y)))
        if distance >= 0:
            kept.append((x, y))
        last_x, last_y, last = x, y, distance
    return kept


def pixel_moves(matrix: np.ndarray) -> tuple[int, int, int, int] | None:
    """Return ``(x step, x offset, y step, y offset)`` if ``matrix`` only flips and shifts by whole pixels."""
    (a, b, c), (d, e, f), last = matrix.tolist()
    whole = round(a), round(c), round(e), round(f)
    error = abs(b) + abs(d) + abs(a - whole[0]) + abs(c - whole[1]) + abs(e - whole[2]) + abs(f - whole[3])
    return whole if error < 1e-7 and abs(whole[0]) == abs(whole[2]) == 1 and last == [0, 0, 1] else None


def compile_picture(
    picture: Picture, render_shared: Callable[[Shared], Source] | None = None, layer: int = 0
) -> list[Step]:
    """Return the steps that draw ``picture``.

    With ``render_shared``, a shared part that needs no resampling is copied from what that function returns.
    """
    steps: list[Step] = []

    def visit(node: Picture, matrix: np.ndarray, area: _Area, region: Region, layer: int) -> None:
        if isinstance(node, Source):
            steps.append(Paint(layer, region, node, matrix))
        elif isinstance(node, Shared):
            visit(
                render_shared(node) if render_shared and pixel_moves(matrix) else node.child,
                matrix,
                area,
                region,
                layer,
            )
        elif isinstance(node, Recolour):
            visit(node.child, matrix, area, region, layer)
            steps.append(Shift(layer, region, node.shift))
        elif isinstance(node, Stack):
            for child in node.children:
                visit(child, matrix, area, region, layer)
        elif isinstance(node, Blend):
            visit(node.children[0], matrix, area, region, layer)
            visit(node.children[1], matrix, area, region, layer + 1)
            steps.append(Mix(layer, region))
        elif isinstance(node.move, Grid):
            if node.fill is not None:
                steps.append(Fill(layer, region, node.fill))
            steps.append(Bend(layer, region, node.move, matrix, compile_picture(node.child, None, layer)))
        else:
            matrix = node.move.inverse @ matrix
            inner = area.clipped(matrix, node.child.size)
            if inner is not area and node.fill is not None:
                steps.append(Fill(layer, region, node.fill))
            if inner is not None:
                region = region if inner is area else inner.region()
                if region.left < region.right and region.top < region.bottom:
                    visit(node.child, matrix, inner, region, layer)

    height, width = picture.size
    whole = _Area([(0, 0), (width, 0), (width, height), (0, height)], ())
    visit(picture, np.eye(3), whole, Region(0, 0, width, height), layer)
    return steps


def as_crop(steps: list[Step]) -> tuple[Source, slice, slice] | None:
    """Return a source and its rows and columns, if the steps do no more than copy those."""
    if len(steps) == 1 and isinstance(step := steps[0], Paint):
        moves = pixel_moves(step.matrix)
        if moves and moves[0] == moves[2] == 1:
            return (
                step.source,
                slice(moves[3], moves[3] + step.region.bottom),
                slice(moves[1], moves[1] + step.region.right),
            )
    return None


def footprint(step: Paint) -> tuple[slice, slice]:
    """Return rows and columns of the source that include all that ``step`` reads."""
    left, top, right, bottom, _ = step.region
    x, y, depth = step.matrix @ [[left, right, right, left], [top, top, bottom, bottom], [1, 1, 1, 1]]
    height, width = step.source.size
    if depth.min() <= 0:
        return slice(0, height), slice(0, width)

    def span(values: np.ndarray, extent: int) -> slice:
        start = min(max(math.floor(values.min()) - 1, 0), extent - 1)
        return slice(start, max(min(math.ceil(values.max()) + 1, extent), start + 1))

    return span(y / depth, height), span(x / depth, width)


def coverage(steps: list[Step]) -> list[Step]:
    """Return steps that write 0 wherever ``steps`` show a source."""
    covered: list[Step] = []
    for step in steps:
        if isinstance(step, Paint):
            covered.append(Fill(0, step.region, (0,)))
        elif isinstance(step, Bend):
            covered.append(step._replace(layer=0, steps=coverage(step.steps)))
    return covered
