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

_IDENTITY = np.eye(3)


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
    """Return ``(x gain, x offset, y gain, y offset)`` if ``matrix`` only flips and shifts by whole pixels."""
    (x_gain, x_shear, x), (y_shear, y_gain, y), last = matrix.tolist()
    whole = round(x_gain), round(x), round(y_gain), round(y)
    error = abs(x_shear) + abs(y_shear) + abs(x_gain - whole[0]) + abs(y_gain - whole[2])
    error += abs(x - whole[1]) + abs(y - whole[3])
    return whole if error < 1e-7 and abs(whole[0]) == abs(whole[2]) == 1 and last == [0, 0, 1] else None


def compile_picture(
    picture: Picture, render_shared: Callable[[Shared], Picture] | None = None, layer: int = 0, outline: bool = False
) -> list[Stroke]:
    """Return the strokes that render ``picture``.

    With ``render_shared``, a shared part that needs no resampling is copied from what that function returns. A
    ``Computed`` node needs its result by now, unless only the ``outline`` of the content matters.
    """
    height, width = picture.size
    compiler = _Compiler(render_shared, outline)
    compiler.visit(picture, _View(_IDENTITY, Area(0, 0, width, height), Region(0, 0, width, height)), layer, None)
    return compiler.strokes


class _View(NamedTuple):
    """Where a node shows in the output."""

    matrix: np.ndarray
    """Leads from the output to the node."""
    area: Area
    region: Region
    """The pixels whose centres lie in the area."""


class _Compiler:
    def __init__(self, render_shared: Callable[[Shared], Picture] | None, outline: bool) -> None:
        self.strokes: list[Stroke] = []
        self._render_shared = render_shared
        self._outline = outline

    def visit(self, node: Picture, view: _View, layer: int, ground: Colour | None) -> None:
        """``ground`` is the colour that the view is known to have so far."""
        if isinstance(node, Warp):
            self._visit_warp(node, view, layer, ground)
        elif isinstance(node, Source):
            self.strokes.append(Paint(layer, view.region, node, view.matrix))
        elif isinstance(node, Recolour):
            self.visit(node.child, view, layer, ground)
            self.strokes.append(LookUp(layer, view.region, node.table))
        elif isinstance(node, Stack):
            for child in node.children:
                self.visit(child, view, layer, ground)
                ground = None
        elif isinstance(node, Blend):
            self.visit(node.children[0], view, layer, ground)
            self.visit(node.children[1], view, layer + 1, None)
            self.strokes.append(Mix(layer, view.region, node.weight))
        else:
            self.visit(self._stand_in(node, view), view, layer, ground)

    def _stand_in(self, node: Shared | Computed, view: _View) -> Picture:
        if isinstance(node, Shared):
            return self._render_shared(node) if self._render_shared and _pixel_moves(view.matrix) else node.child
        if self._outline:
            first = node.children[0]
            return Warp(first, Projection.resize(first.size, node.size), None)
        if node.result is None:
            raise RuntimeError('compute() must come before compile_picture().')
        return node.result

    def _visit_warp(self, node: Warp, view: _View, layer: int, ground: Colour | None) -> None:
        if isinstance(node.move, Grid):
            if node.fill is not None:
                self.strokes.append(Fill(layer, view.region, node.fill))
            bent = compile_picture(node.child, None, layer, self._outline)
            self.strokes.append(Bend(layer, view.region, node.move, view.matrix, bent))
            return

        matrix = node.move.inverse.dot(view.matrix)
        area = view.area.clipped(matrix, node.child.size)
        if area is view.area:  # The child covers all that shows.
            self.visit(node.child, _View(matrix, area, view.region), layer, ground)
            return
        if node.fill is not None and node.fill != ground:
            ground = node.fill
            self.strokes.append(Fill(layer, view.region, ground))
        if area is not None:
            region = area.region()
            if region.left < region.right and region.top < region.bottom:
                self.visit(node.child, _View(matrix, area, region), layer, ground)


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
    stroke = strokes[0] if len(strokes) == 1 else None
    if not isinstance(stroke, Paint):
        return None
    moves = _pixel_moves(stroke.matrix)
    if moves is None:
        return None
    x_gain, x, y_gain, y = moves
    left, top, right, bottom, _ = stroke.region
    rows = slice(y + top, y + bottom) if y_gain > 0 else slice(y - bottom, y - top)
    columns = slice(x + left, x + right) if x_gain > 0 else slice(x - right, x - left)
    return Window(stroke.source, rows, columns, y_gain < 0, x_gain < 0)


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
