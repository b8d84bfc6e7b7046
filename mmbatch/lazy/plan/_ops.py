"""Compile a lazy image to render ops, which every back end can run for each output pixel on its own.

All the warps above a source are multiplied into one matrix, so the source is resampled once. The edges of all the
canvases that it passed through become one convex region. An op applies to the pixels whose centres lie in its region,
and works on one of a few layers. Layer 0 is the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Tuple, Union

from torch import Tensor

from ..._utils import zip_strict
from ...structures import Size
from ._colour_table import ColourTable
from ._image import Blend, Colour, Computed, LazyImage, Recolour, Shared, SourceImage, Stack, Warped
from ._warps import AFFINE, IDENTITY, Grid, Matrix, Projection, multiply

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

    def clipped(self, matrix: Matrix, size: Size) -> Area | None:
        """Return the part that ``matrix`` takes into an image of ``size``: this very object if that is all of it."""
        (a, b, x), (c, d, y), depth = matrix
        own_left, own_top, own_right, own_bottom, edges, _ = self
        if edges or b or c or depth != AFFINE:
            return self._clipped_polygon(matrix, size)
        height, width = size
        left, right = (-x / a, (width - x) / a) if a > 0 else ((width - x) / a, -x / a)
        top, bottom = (-y / d, (height - y) / d) if d > 0 else ((height - y) / d, -y / d)
        if max(left - own_left, top - own_top, own_right - right, own_bottom - bottom) <= _SLACK:
            return self
        left = max(left, own_left)
        top = max(top, own_top)
        right = min(right, own_right)
        bottom = min(bottom, own_bottom)
        return Area(left, top, right, bottom) if right - left > _SLACK and bottom - top > _SLACK else None

    def _clipped_polygon(self, rows: Matrix, size: Size) -> Area | None:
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
        left, top, right, bottom, edges, _ = self
        half = 0.5 + _SLACK
        edges = edges and tuple([(a, b, c + _SLACK) for a, b, c in edges])
        return Region(
            math.ceil(left - half), math.ceil(top - half), math.ceil(right - half), math.ceil(bottom - half), edges
        )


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


class Fill(NamedTuple):
    """Give the region one colour."""

    layer: int
    region: Region
    colour: Colour


class Paint(NamedTuple):
    """Sample ``source`` at ``matrix @ (x, y, 1)``, repeating its outermost pixels."""

    layer: int
    region: Region
    source: SourceImage
    matrix: Matrix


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


class Remap(NamedTuple):
    """Run ``ops`` at the point that ``grid`` shows at ``matrix @ (x, y, 1)``."""

    layer: int
    region: Region
    grid: Grid
    matrix: Matrix
    ops: list[RenderOp]


RenderOp = Union[Fill, Paint, LookUp, Mix, Remap]


def unknown_op(op: object) -> TypeError:
    """Return the error for a renderer to raise. Skipping an op would give a wrong image without a message."""
    return TypeError(f'the renderer has no code for the op {type(op).__name__}.')


def _flips_and_shifts(matrix: Matrix) -> tuple[int, int, int, int] | None:
    """Return ``(x gain, x offset, y gain, y offset)`` if ``matrix`` only flips and shifts by whole pixels."""
    (x_gain, x_shear, x), (y_shear, y_gain, y), last = matrix
    whole = round(x_gain), round(x), round(y_gain), round(y)
    error = abs(x_shear) + abs(y_shear) + abs(x_gain - whole[0]) + abs(y_gain - whole[2])
    error += abs(x - whole[1]) + abs(y - whole[3])
    return whole if error < 1e-7 and abs(whole[0]) == abs(whole[2]) == 1 and last == AFFINE else None


def compile_image(
    image: LazyImage, render_shared: Callable[[Shared], LazyImage] | None = None, layer: int = 0, outline: bool = False
) -> list[RenderOp]:
    """Return the ops that render ``image``.

    With ``render_shared``, a shared part that needs no resampling is copied from what that function returns. A
    ``Computed`` node needs its result by now, unless only the ``outline`` of the content matters.
    """
    height, width = image.size
    compiler = _Compiler(render_shared, outline)
    compiler.visit(image, (IDENTITY, Area(0, 0, width, height), Region(0, 0, width, height)), layer, None)
    return compiler.ops


_View = Tuple[Matrix, Area, Region]
"""Where a node shows: the matrix that leads from the output to the node, the area, and the pixels in that area."""


class _Compiler:
    def __init__(self, render_shared: Callable[[Shared], LazyImage] | None, outline: bool) -> None:
        self.ops: list[RenderOp] = []
        self._render_shared = render_shared
        self._outline = outline

    def visit(self, node: LazyImage, view: _View, layer: int, ground: Colour | None) -> None:
        """Add the ops of a node. ``ground`` is the colour that the view is known to have so far."""
        matrix, _, region = view
        if isinstance(node, Warped):
            self._visit_warp(node, view, layer, ground)
        elif isinstance(node, SourceImage):
            self.ops.append(Paint(layer, region, node, matrix))
        elif isinstance(node, Recolour):
            self.visit(node.child, view, layer, ground)
            self.ops.append(LookUp(layer, region, node.table))
        elif isinstance(node, Stack):
            for child in node.children:
                self.visit(child, view, layer, ground)
                ground = None
        elif isinstance(node, Blend):
            self.visit(node.children[0], view, layer, ground)
            self.visit(node.children[1], view, layer + 1, None)
            self.ops.append(Mix(layer, region, node.weight))
        else:
            self.visit(self._stand_in(node, matrix), view, layer, ground)

    def _stand_in(self, node: Shared | Computed, matrix: Matrix) -> LazyImage:
        if isinstance(node, Shared):
            return self._render_shared(node) if self._render_shared and _flips_and_shifts(matrix) else node.child
        if self._outline:
            first = node.children[0]
            return Warped(first, Projection.resize(first.size, node.size), None)
        if node.result is None:
            raise RuntimeError('compute() must come before compile_image().')
        return node.result

    def _visit_warp(self, node: Warped, view: _View, layer: int, ground: Colour | None) -> None:
        matrix, area, region = view
        if isinstance(node.warp, Grid):
            if node.fill is not None:
                self.ops.append(Fill(layer, region, node.fill))
            remapped = compile_image(node.child, None, layer, self._outline)
            self.ops.append(Remap(layer, region, node.warp, matrix, remapped))
            return

        matrix = multiply(node.warp.inverse, matrix)
        covered = area.clipped(matrix, node.child.size)
        if covered is area:  # The child covers all that shows.
            self.visit(node.child, (matrix, area, region), layer, ground)
            return
        if node.fill is not None and node.fill != ground:
            ground = node.fill
            self.ops.append(Fill(layer, region, ground))
        if covered is not None:
            region = covered.region()
            if region.left < region.right and region.top < region.bottom:
                self.visit(node.child, (matrix, covered, region), layer, ground)


class Window(NamedTuple):
    """The rows and columns of a source that an op copies, and whether it mirrors each axis."""

    source: SourceImage
    rows: slice
    columns: slice
    upside_down: bool
    mirrored: bool

    @property
    def pixels(self) -> Tensor:
        """The ``(C, H, W)`` view, before any mirroring."""
        return self.source.pixels[:, self.rows, self.columns]


def as_window(ops: Sequence[RenderOp]) -> Window | None:
    """Return what the ops copy, if they need no resampling and do nothing else."""
    op = ops[0] if len(ops) == 1 else None
    if not isinstance(op, Paint):
        return None
    steps = _flips_and_shifts(op.matrix)
    if steps is None:
        return None
    x_gain, x, y_gain, y = steps
    left, top, right, bottom, _ = op.region
    rows = slice(y + top, y + bottom) if y_gain > 0 else slice(y - bottom, y - top)
    columns = slice(x + left, x + right) if x_gain > 0 else slice(x - right, x - left)
    return Window(op.source, rows, columns, y_gain < 0, x_gain < 0)


def footprint(op: Paint) -> tuple[slice, slice]:
    """Return rows and columns of the source that include all that ``op`` reads."""
    left, top, right, bottom, _ = op.region
    corners = (left, top), (right, top), (left, bottom), (right, bottom)
    xs, ys, depths = ([a * x + b * y + c for x, y in corners] for a, b, c in op.matrix)
    height, width = op.source.size
    if min(depths) <= 0:
        return slice(0, height), slice(0, width)

    def span(values: list[float], extent: int) -> slice:
        values = [value / depth for value, depth in zip_strict(values, depths)]
        start = min(max(math.floor(min(values)) - 1, 0), extent - 1)
        return slice(start, max(min(math.ceil(max(values)) + 1, extent), start + 1))

    return span(ys, height), span(xs, width)


def coverage(image: LazyImage) -> list[RenderOp]:
    """Return ops that write 0 wherever the image shows a source."""
    return _covered(compile_image(image, outline=True))


def _covered(ops: list[RenderOp]) -> list[RenderOp]:
    covered: list[RenderOp] = []
    for op in ops:
        if isinstance(op, Paint):
            covered.append(Fill(0, op.region, (0,)))
        elif isinstance(op, Remap):
            covered.append(op._replace(layer=0, ops=_covered(op.ops)))
    return covered
