"""Run render ops with OpenCV, on ``(H, W, C)`` arrays of the sources' own dtype."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...structures import Size
from ..plan import (
    Colour,
    ColourTable,
    Fill,
    LookUp,
    Mix,
    Paint,
    Region,
    Remap,
    RenderOp,
    as_window,
    footprint,
    unknown_op,
)
from ._rewriting import as_levels, spread_look_ups

_BAND = 1 << 16  # Pixels. So many stay in the processor's cache from one pass to the next.
_BLOCK = 64  # OpenCV rounds the last few pixels of a row otherwise than those in whole blocks.
MAX_SOURCE = 32_000  # OpenCV's warps count the pixels of a source in 16 bits.


def look_up(image: np.ndarray, table: ColourTable, out: np.ndarray) -> None:
    height, width, _ = image.shape
    if not table.hsv:
        cv2.LUT(image, table.values.T[None].copy(), dst=out)
        return
    shift = (
        [int(offset) for offset in table.hsv_gain_offset[3:]]
        if table.hsv_gain_offset and table.hsv_gain_offset[:3] == (1, 1, 1)
        else None
    )
    rows = max(_BAND // width, 1)
    for top in range(0, height, rows):
        # As one long row: the last few pixels of each take OpenCV many times longer than the others.
        row = cv2.cvtColor(np.ascontiguousarray(image[top : top + rows]).reshape(1, -1, 3), cv2.COLOR_BGR2HSV)
        row = _shifted(row, shift) if shift else cv2.LUT(row, table.values.T[None].copy(), dst=row)
        out[top : top + rows] = cv2.cvtColor(row, cv2.COLOR_HSV2BGR).reshape(-1, width, 3)


def _shifted(image: np.ndarray, shift: Sequence[int]) -> np.ndarray:
    hue, saturation, value = planes = cv2.split(image)
    if turn := shift[0] % 180:
        wrapped = (hue >= 180 - turn).view(np.uint8)
        hue += turn
        hue -= wrapped * np.uint8(180)
    for plane, amount in ((saturation, shift[1]), (value, shift[2])):
        if amount:  # Much faster than adding a scalar.
            (cv2.add if amount > 0 else cv2.subtract)(plane, np.full_like(plane, min(abs(amount), 255)), dst=plane)
    return cv2.merge(planes, image)


def _looked_up(colour: Colour, table: ColourTable) -> Colour:
    row = np.empty((1, _BLOCK, 3), np.uint8)
    row[:] = as_levels(colour)
    look_up(row, table, row)
    return tuple(row[0, 0].tolist())


class _Pixels(NamedTuple):
    """The output pixels in a region: a window, and a uint8 mask of it unless they fill it."""

    rows: slice
    columns: slice
    mask: np.ndarray | None


class Raster:
    """The pixels of an output of ``size``, each at its own centre."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._remaps: dict[tuple[object, ...], _RemappedRaster] = {}  # All the masks of an image share theirs.

    def render(self, ops: Sequence[RenderOp], out: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> None:
        self._run(spread_look_ups(ops, _looked_up), {0: out}, interpolation)

    def _run(self, ops: Sequence[RenderOp], layers: dict[int, np.ndarray], interpolation: int) -> None:
        for op in ops:
            if isinstance(op, Remap):
                self._remap(op)._run(op.ops, layers, interpolation)
                continue
            pixels = self._select(op.region)
            if pixels is None:
                continue
            if op.layer not in layers:
                layers[op.layer] = np.empty_like(layers[0])
            window = layers[op.layer][pixels.rows, pixels.columns]
            result = window if pixels.mask is None else np.empty_like(window)
            if isinstance(op, Fill):
                result[:] = _row(tuple(op.colour), window.shape[1], window.dtype)
            elif isinstance(op, Paint):
                self._sample(op, pixels, result, interpolation)
            elif isinstance(op, LookUp):
                look_up(window, op.table, result)
            elif isinstance(op, Mix):
                other = layers[op.layer + 1][pixels.rows, pixels.columns]
                cv2.addWeighted(window, 1 - op.weight, other, op.weight, 0, dst=result)
            else:
                raise unknown_op(op)
            if pixels.mask is not None:
                cv2.copyTo(result, pixels.mask, window)

    def _select(self, region: Region) -> _Pixels | None:
        left, top, right, bottom, edges = region
        mask = None
        if edges:
            mask = _convex_mask(region)
        return _Pixels(slice(top, bottom), slice(left, right), mask)

    def _sample(self, op: Paint, pixels: _Pixels, out: np.ndarray, interpolation: int) -> None:
        source = op.source.array
        height, width, _ = out.shape
        left, top, _, _, _ = op.region
        if window := as_window([op]):
            part = source[window.rows, window.columns]
            if window.mirrored:
                cv2.flip(part, -1 if window.upside_down else 1, dst=out)
            else:
                out[:] = part[::-1] if window.upside_down else part
            return
        rows, columns = footprint(op)
        if max(rows.stop - rows.start, columns.stop - columns.start) > MAX_SOURCE and height * width > 1:
            for half in _halves(op.region):
                own = out[half.top - top : half.bottom - top, half.left - left : half.right - left]
                self._sample(op._replace(region=half), pixels, own, interpolation)
            return
        # OpenCV puts pixel centres at whole numbers.
        matrix = _translation(-0.5 - columns.start, -0.5 - rows.start) @ op.matrix @ _translation(left + 0.5, top + 0.5)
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

    def _remap(self, op: Remap) -> _RemappedRaster:
        key = op.grid, op.region, op.matrix
        if key not in self._remaps:
            x, y = _project(np.array(op.matrix), *self._positions())
            field = op.grid.fine_displacement  # OpenCV rounds each place to a 32nd of a cell.
            height, width = op.grid.size
            cells = x * (field.shape[1] / width) - 0.5, y * (field.shape[0] / height) - 0.5
            shift = cv2.remap(field, *cells, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            x_scale, y_scale = op.grid.scale.tolist()
            x = x * x_scale + shift[..., 0]
            y = y * y_scale + shift[..., 1]
            x[~self._inside(op.region)] = -1  # Outside every region.
            self._remaps[key] = _RemappedRaster(x, y)
        return self._remaps[key]


class _RemappedRaster(Raster):
    """A raster whose pixels are each at the point ``(x, y)`` that a grid sends it to."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        super().__init__((x.shape[0], x.shape[1]))
        self._x = x
        self._y = y

    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        return self._x, self._y

    def _select(self, region: Region) -> _Pixels | None:
        mask = self._inside(region).view(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        rows = slice(top, top + height)
        columns = slice(left, left + width)
        return _Pixels(rows, columns, mask[rows, columns]) if width else None

    def _sample(self, op: Paint, pixels: _Pixels, out: np.ndarray, interpolation: int) -> None:
        window = pixels.rows, pixels.columns
        x, y = _project(_translation(-0.5, -0.5) @ op.matrix, self._x[window], self._y[window])
        for top, left in itertools.product(*(range(0, side, MAX_SOURCE) for side in op.source.size)):
            part = op.source.array[top : top + MAX_SOURCE + 1, left : left + MAX_SOURCE + 1]
            if top == left == 0:
                cv2.remap(part, x, y, interpolation, out, cv2.BORDER_REPLICATE)
            else:  # Each further part of a huge source paints over the points at or past its corner.
                sampled = cv2.remap(part, x - left, y - top, interpolation, borderMode=cv2.BORDER_REPLICATE)
                cv2.copyTo(sampled, ((x.clip(0) >= left) & (y.clip(0) >= top)).view(np.uint8), out)


def _convex_mask(region: Region) -> np.ndarray:
    """Return 1 where a pixel of the region's rectangle lies within its edges. That is one span in each row."""
    left, top, right, bottom, edges = region
    width = right - left
    across, down, offset = np.array(edges).T[..., None]
    crossings = -(down * np.arange(top + 0.5, bottom) + offset) / across
    crossings = np.ceil(crossings - (left + 0.5)).clip(0, width).astype(int)
    starts = crossings.max(0, where=across > 0, initial=0)
    stops = np.maximum(crossings.min(0, where=across < 0, initial=width), starts)
    # Each row is three runs: before the span, within it and after it. Repeating is faster than comparing each pixel.
    height = bottom - top
    run_values = np.tile(np.array([0, 1, 0], np.uint8), height)
    run_lengths = np.column_stack([starts, stops - starts, width - stops]).ravel()
    mask = np.repeat(run_values, run_lengths)
    return mask.reshape(height, width)


def _halves(region: Region) -> tuple[Region, Region]:
    """Cut the region's rectangle across its longer side."""
    left, top, right, bottom, _ = region
    if right - left > bottom - top:
        middle = (left + right) // 2
        return Region(left, top, middle, bottom), Region(middle, top, right, bottom)
    middle = (top + bottom) // 2
    return Region(left, top, right, middle), Region(left, middle, right, bottom)


def _translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def _project(matrix: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    across, down, depth = matrix.tolist()
    projected = [a * x + (b * y + c) for a, b, c in (across, down)]
    if depth == [0, 0, 1]:
        return projected[0], projected[1]
    w = np.maximum(depth[0] * x + (depth[1] * y + depth[2]), 1e-9)
    return projected[0] / w, projected[1] / w


@functools.lru_cache(maxsize=8)
def _row(colour: Colour, width: int, dtype: np.dtype) -> np.ndarray:
    """Return one row of ``colour``. numpy repeats a row far faster than a pixel."""
    pixel = np.array(colour)
    if dtype.kind == 'u':
        pixel = np.clip(pixel.round(), 0, np.iinfo(dtype).max)
    return pixel.astype(dtype)[None].repeat(width, axis=0)
