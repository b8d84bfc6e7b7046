"""Run strokes with OpenCV, on ``(H, W, C)`` arrays of the sources' own dtype."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..plan import Bend, Colour, Fill, LookUp, Mix, Paint, Region, Stroke, as_window, footprint, unknown_stroke
from ..structures import Size
from ._compiled import kernels_for
from ._raster_colour import look_up, sparing_fills

MAX_SOURCE = 32_000  # OpenCV's warps count the pixels of a source in 16 bits.


class _Pixels(NamedTuple):
    """The output pixels in a region: a window, and a uint8 mask of it unless they fill it."""

    rows: slice
    columns: slice
    mask: np.ndarray | None


class Raster:
    """The pixels of an output of ``size``, each at its own centre."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._bends: dict[tuple[object, ...], _BentRaster] = {}  # All the masks of an image share theirs.

    def render(self, strokes: Sequence[Stroke], out: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> None:
        kernels = kernels_for(out) if interpolation == cv2.INTER_LINEAR else None
        self._run(sparing_fills(strokes, kernels), {0: out}, interpolation, kernels)

    def _run(self, strokes: Sequence[Stroke], layers: dict[int, np.ndarray], interpolation: int, kernels: Any) -> None:
        pending = list(strokes)[::-1]
        while pending:
            stroke = pending.pop()
            if isinstance(stroke, Bend):
                self._bend(stroke)._run(stroke.strokes, layers, interpolation, None)
                continue
            pixels = self._select(stroke.region)
            if pixels is None:
                continue
            if stroke.layer not in layers:
                layers[stroke.layer] = np.empty_like(layers[0])
            window = layers[stroke.layer][pixels.rows, pixels.columns]
            result = window if pixels.mask is None else np.empty_like(window)
            if isinstance(stroke, Fill):
                result[:] = _row(tuple(stroke.colour), window.shape[1], window.dtype)
            elif isinstance(stroke, Paint) and kernels and (axes := _axes(stroke)):
                line = _take_line(stroke, pending)
                if line or not as_window([stroke]):
                    kernels.scale(stroke.source.array, result, *axes, np.array(line, np.float32))
                else:
                    self._sample(stroke, pixels, result, interpolation)
            elif isinstance(stroke, Paint):
                self._sample(stroke, pixels, result, interpolation)
            elif isinstance(stroke, LookUp):
                look_up(window, stroke.table, result, kernels)
            elif isinstance(stroke, Mix):
                other = layers[stroke.layer + 1][pixels.rows, pixels.columns]
                cv2.addWeighted(window, 1 - stroke.weight, other, stroke.weight, 0, dst=result)
            else:
                raise unknown_stroke(stroke)
            if pixels.mask is not None:
                cv2.copyTo(result, pixels.mask, window)

    def _select(self, region: Region) -> _Pixels | None:
        left, top, right, bottom, edges = region
        mask = None
        if edges:  # A convex region is one span in each row.
            width, (a, b, c) = right - left, np.array(edges).T[..., None]
            crossings = np.ceil(-(b * np.arange(top + 0.5, bottom) + c) / a - (left + 0.5)).clip(0, width).astype(int)
            starts, stops = crossings.max(0, where=a > 0, initial=0), crossings.min(0, where=a < 0, initial=width)
            runs = np.column_stack([starts, np.maximum(stops - starts, 0), width - np.maximum(stops, starts)])
            mask = np.tile(np.array([0, 1, 0], np.uint8), len(runs)).repeat(runs.ravel()).reshape(-1, width)
        return _Pixels(slice(top, bottom), slice(left, right), mask)

    def _sample(self, stroke: Paint, pixels: _Pixels, out: np.ndarray, interpolation: int) -> None:
        source, (height, width) = stroke.source.array, out.shape[:2]
        left, top = pixels.columns.start, pixels.rows.start
        if window := as_window([stroke]):
            part = source[window.rows, window.columns]
            if window.mirrored:
                cv2.flip(part, -1 if window.upside_down else 1, dst=out)
            else:
                out[:] = part[::-1] if window.upside_down else part
            return
        rows, columns = footprint(stroke)
        if max(rows.stop - rows.start, columns.stop - columns.start) > MAX_SOURCE and height * width > 1:
            x, y = (width // 2, 0) if width > height else (0, height // 2)
            for region in (
                Region(left, top, left + (x or width), top + (y or height)),
                Region(left + x, top + y, left + width, top + height),
            ):
                half = out[region.top - top : region.bottom - top, region.left - left : region.right - left]
                self._sample(
                    stroke._replace(region=region),
                    _Pixels(slice(region.top, region.bottom), slice(region.left, region.right), None),
                    half,
                    interpolation,
                )
            return
        # OpenCV puts pixel centres at whole numbers.
        matrix = (
            _translation(-0.5 - columns.start, -0.5 - rows.start) @ stroke.matrix @ _translation(left + 0.5, top + 0.5)
        )
        flags = interpolation | cv2.WARP_INVERSE_MAP
        if matrix[2].tolist() == [0, 0, 1]:
            cv2.warpAffine(source[rows, columns], matrix[:2], (width, height), out, flags, cv2.BORDER_REPLICATE)
        else:
            cv2.warpPerspective(source[rows, columns], matrix, (width, height), out, flags, cv2.BORDER_REPLICATE)

    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        height, width = self._size
        return np.arange(width, dtype=np.float32)[None] + 0.5, np.arange(height, dtype=np.float32)[:, None] + 0.5

    def _inside(self, region: Region) -> np.ndarray:
        x, y = self._positions()
        inside = ((x >= region.left) & (x < region.right)) & ((y >= region.top) & (y < region.bottom))
        for a, b, c in region.edges:
            inside &= a * x + b * y + c >= 0
        return inside

    def _bend(self, stroke: Bend) -> _BentRaster:
        key = stroke.grid, stroke.region, stroke.matrix.tobytes()
        if key not in self._bends:
            x, y = _project(stroke.matrix, *self._positions())
            field, (height, width) = stroke.grid.displacement, stroke.grid.size
            cells = x * (field.shape[1] / width) - 0.5, y * (field.shape[0] / height) - 0.5
            shift = cv2.remap(field, *cells, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            x_scale, y_scale = stroke.grid.scale.tolist()
            x, y = x * x_scale + shift[..., 0], y * y_scale + shift[..., 1]
            x[~self._inside(stroke.region)] = -1  # Outside every region.
            self._bends[key] = _BentRaster(x, y)
        return self._bends[key]


class _BentRaster(Raster):
    """The same pixels, each at the point ``(x, y)`` that a grid sends it to."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        super().__init__((x.shape[0], x.shape[1]))
        self._x, self._y = x, y

    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        return self._x, self._y

    def _select(self, region: Region) -> _Pixels | None:
        mask = self._inside(region).view(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        rows, columns = slice(top, top + height), slice(left, left + width)
        return _Pixels(rows, columns, mask[rows, columns]) if width else None

    def _sample(self, stroke: Paint, pixels: _Pixels, out: np.ndarray, interpolation: int) -> None:
        window = pixels.rows, pixels.columns
        x, y = _project(_translation(-0.5, -0.5) @ stroke.matrix, self._x[window], self._y[window])
        for top, left in itertools.product(*(range(0, side, MAX_SOURCE) for side in stroke.source.size)):
            part = stroke.source.array[top : top + MAX_SOURCE + 1, left : left + MAX_SOURCE + 1]
            if top == left == 0:
                cv2.remap(part, x, y, interpolation, out, cv2.BORDER_REPLICATE)
            else:  # Each further part of a huge source draws over the points at or past its corner.
                drawn = cv2.remap(part, x - left, y - top, interpolation, borderMode=cv2.BORDER_REPLICATE)
                cv2.copyTo(drawn, ((x.clip(0) >= left) & (y.clip(0) >= top)).view(np.uint8), out)


def _axes(stroke: Paint) -> tuple[tuple[float, float], tuple[float, float]] | None:
    """Return the gain and the offset for each axis, from the region's pixels to the source's, if it only scales."""
    (a, b, x), (c, d, y), depth = stroke.matrix.tolist()
    if b or c or depth != [0, 0, 1] or stroke.source.array.dtype != np.uint8 or stroke.source.array.shape[2] != 3:
        return None
    return (a, a * (stroke.region.left + 0.5) + x - 0.5), (d, d * (stroke.region.top + 0.5) + y - 0.5)


def _take_line(stroke: Paint, pending: list[Stroke]) -> tuple[float, ...]:
    """If the next stroke only changes the colours that ``stroke`` paints, remove it and return its line."""
    after = pending[-1] if pending else None
    if isinstance(after, LookUp) and after.table.line and (after.layer, after.region) == (stroke.layer, stroke.region):
        pending.pop()
        return after.table.line
    return ()


def _translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def _project(matrix: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    across, down, depth = matrix.tolist()
    moved = [a * x + (b * y + c) for a, b, c in (across, down)]
    if depth == [0, 0, 1]:
        return moved[0], moved[1]
    w = np.maximum(depth[0] * x + (depth[1] * y + depth[2]), 1e-9)
    return moved[0] / w, moved[1] / w


@functools.lru_cache(maxsize=8)
def _row(colour: Colour, width: int, dtype: np.dtype) -> np.ndarray:
    """Return one row of ``colour``. numpy repeats a row far faster than a pixel."""
    pixel = np.array(colour)
    if dtype.kind == 'u':
        pixel = np.clip(pixel.round(), 0, np.iinfo(dtype).max)
    return pixel.astype(dtype)[None].repeat(width, axis=0)
