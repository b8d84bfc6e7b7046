"""Flatten a picture into strokes that every renderer can run for each output pixel on its own.

All moves above a source are multiplied into one matrix, so the source is resampled once. The edges of all the canvases
that it passed through become one convex region. A stroke applies to the pixels whose centres lie in its region, and
works on one of a few layers; layer 0 is the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Union

import numpy as np
from torch import Tensor

from .._versions import zip_strict
from ._colour_table import ColourTable
from ._grid import Grid
from ._picture import Blend, Colour, Computed, Picture, Recolour, Shared, Source, Stack, Warp
from ._projection import Projection
from ._region import Area, Region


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


class LookUp(NamedTuple):
    """Round the colours, and replace them as ``table`` says."""

    layer: int
    region: Region
    table: ColourTable


class Mix(NamedTuple):
    """Replace ``layer`` with its mean with the next layer, which counts for ``weight``."""

    layer: int
    region: Region
    weight: float


class Bend(NamedTuple):
    """Run ``strokes`` at the point that ``grid`` shows at ``matrix @ (x, y, 1)``."""

    layer: int
    region: Region
    grid: Grid
    matrix: np.ndarray
    strokes: list[Stroke]


Stroke = Union[Fill, Paint, LookUp, Mix, Bend]


def unknown_stroke(stroke: object) -> TypeError:
    """Return the error for a renderer to raise. Skipping a stroke would give a wrong picture without a message."""
    return TypeError(f'the renderer has no code for the stroke {type(stroke).__name__}.')


def _pixel_moves(matrix: np.ndarray) -> tuple[int, int, int, int] | None:
    """Return ``(x step, x offset, y step, y offset)`` if ``matrix`` only flips and shifts by whole pixels."""
    (a, b, c), (d, e, f), last = matrix.tolist()
    whole = round(a), round(c), round(e), round(f)
    error = abs(b) + abs(d) + abs(a - whole[0]) + abs(c - whole[1]) + abs(e - whole[2]) + abs(f - whole[3])
    return whole if error < 1e-7 and abs(whole[0]) == abs(whole[2]) == 1 and last == [0, 0, 1] else None


def compile_picture(
    picture: Picture, render_shared: Callable[[Shared], Picture] | None = None, layer: int = 0, outline: bool = False
) -> list[Stroke]:
    """Return the strokes that draw ``picture``.

    With ``render_shared``, a shared part that needs no resampling is copied from what that function returns. A
    ``Computed`` node needs its result by now, unless only the ``outline`` of the content matters.
    """
    strokes: list[Stroke] = []

    def visit(node: Picture, matrix: np.ndarray, area: Area, region: Region, layer: int, ground: Colour | None) -> None:
        """``matrix`` leads from the output to ``node``. ``ground`` is the colour that ``region`` is known to have."""
        if isinstance(node, Source):
            strokes.append(Paint(layer, region, node, matrix))
        elif isinstance(node, Shared):
            child = render_shared(node) if render_shared and _pixel_moves(matrix) else node.child
            visit(child, matrix, area, region, layer, ground)
        elif isinstance(node, Computed):
            if outline:
                first = node.children[0]
                visit(Warp(first, Projection.resize(first.size, node.size), None), matrix, area, region, layer, ground)
            elif node.result is None:
                raise RuntimeError('compute() must come before compile_picture().')
            else:
                strokes.append(Paint(layer, region, node.result, matrix))
        elif isinstance(node, Recolour):
            visit(node.child, matrix, area, region, layer, ground)
            strokes.append(LookUp(layer, region, node.table))
        elif isinstance(node, Stack):
            for child in node.children:
                visit(child, matrix, area, region, layer, ground)
                ground = None
        elif isinstance(node, Blend):
            visit(node.children[0], matrix, area, region, layer, ground)
            visit(node.children[1], matrix, area, region, layer + 1, None)
            strokes.append(Mix(layer, region, node.weight))
        elif isinstance(node.move, Grid):
            if node.fill is not None:
                strokes.append(Fill(layer, region, node.fill))
            strokes.append(Bend(layer, region, node.move, matrix, compile_picture(node.child, None, layer, outline)))
        else:
            matrix = node.move.inverse @ matrix
            inner = area.clipped(matrix, node.child.size)
            if inner is not area and node.fill is not None and node.fill != ground:
                ground = node.fill
                strokes.append(Fill(layer, region, ground))
            if inner is not None:
                region = region if inner is area else inner.region()
                if region.left < region.right and region.top < region.bottom:
                    visit(node.child, matrix, inner, region, layer, ground)

    height, width = picture.size
    whole = Area(0, 0, width, height)
    visit(picture, np.eye(3), whole, Region(0, 0, width, height), layer, None)
    # A function that refers to itself would keep the sources until the next garbage collection.
    visit = None  # type: ignore[assignment]
    return strokes


class Window(NamedTuple):
    """The rows and columns of a source that a stroke copies, and whether it mirrors each axis."""

    source: Source
    rows: slice
    columns: slice
    upside_down: bool
    mirrored: bool

    @property
    def pixels(self) -> Tensor:
        """The ``(C, H, W)`` view, before any mirroring."""
        return self.source.pixels[:, self.rows, self.columns]


def as_window(strokes: Sequence[Stroke]) -> Window | None:
    """Return what the strokes copy, if they need no resampling and do nothing else."""
    if len(strokes) != 1 or not isinstance(stroke := strokes[0], Paint) or not (moves := _pixel_moves(stroke.matrix)):
        return None
    (x_step, x, y_step, y), (left, top, right, bottom, _) = moves, stroke.region
    rows = slice(y + top, y + bottom) if y_step > 0 else slice(y - bottom, y - top)
    columns = slice(x + left, x + right) if x_step > 0 else slice(x - right, x - left)
    return Window(stroke.source, rows, columns, y_step < 0, x_step < 0)


def footprint(stroke: Paint) -> tuple[slice, slice]:
    """Return rows and columns of the source that include all that ``stroke`` reads."""
    left, top, right, bottom, _ = stroke.region
    corners = (left, top), (right, top), (left, bottom), (right, bottom)
    xs, ys, depths = ([a * x + b * y + c for x, y in corners] for a, b, c in stroke.matrix.tolist())
    height, width = stroke.source.size
    if min(depths) <= 0:
        return slice(0, height), slice(0, width)

    def span(values: list[float], extent: int) -> slice:
        values = [value / depth for value, depth in zip_strict(values, depths)]
        start = min(max(math.floor(min(values)) - 1, 0), extent - 1)
        return slice(start, max(min(math.ceil(max(values)) + 1, extent), start + 1))

    return span(ys, height), span(xs, width)


def coverage(picture: Picture) -> list[Stroke]:
    """Return strokes that write 0 wherever the picture shows a source."""
    return _covered(compile_picture(picture, outline=True))


def _covered(strokes: list[Stroke]) -> list[Stroke]:
    covered: list[Stroke] = []
    for stroke in strokes:
        if isinstance(stroke, Paint):
            covered.append(Fill(0, stroke.region, (0,)))
        elif isinstance(stroke, Bend):
            covered.append(stroke._replace(layer=0, strokes=_covered(stroke.strokes)))
    return covered
