"""Run strokes with the compiled kernels, straight into the uint8 ``(3, H, W)`` planes that a model takes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from .._versions import zip_strict
from ..plan import Colour, ColourTable, Fill, LookUp, Mix, Paint, Stroke, Window, as_window
from ..transport import Pool
from ._look_ups import spread_look_ups
from ._raster import MAX_SOURCE
from ._raster_colour import as_levels

_SAME_COLOURS = np.empty(0, np.float32)
_ONE_PIXEL = (0, 0, 1, 1)
_layers = Pool()


def kernels_can_run(strokes: Sequence[Stroke]) -> bool:
    """They know affine paints, and within upright regions fills, mixes, and tables of BGR or lines in HSV."""
    for stroke in strokes:
        if isinstance(stroke, Paint):
            smallest, largest = sorted(stroke.source.size)
            known = stroke.matrix[2].tolist() == [0, 0, 1] and smallest > 1 and largest <= MAX_SOURCE
        elif isinstance(stroke, LookUp):
            known = (stroke.table.line is not None or not stroke.table.hsv) and not stroke.region.edges
        else:
            known = isinstance(stroke, (Fill, Mix)) and not stroke.region.edges
        if not known:
            return False
    return True


def run_kernels(strokes: Sequence[Stroke], out: np.ndarray, kernels: Any) -> None:
    """Write contiguous planes, from sources that are uint8 BGR."""
    layers = {0: out}
    pending = spread_look_ups(strokes, functools.partial(_looked_up, kernels), slanted=True)[::-1]
    while pending:
        stroke = pending.pop()
        if stroke.layer not in layers:
            layers[stroke.layer] = _layers.array(out.shape, out.dtype)
        planes = layers[stroke.layer]
        left, top, right, bottom, _ = stroke.region
        if isinstance(stroke, Paint):
            _paint(stroke, _take_line(stroke, pending), planes, kernels)
        elif isinstance(stroke, Fill):
            for plane, level in enumerate(as_levels(stroke.colour)):
                planes[plane, top:bottom, left:right] = level
        elif isinstance(stroke, LookUp):
            _recolour(planes, (left, top, right, bottom), stroke.table, kernels)
        elif isinstance(stroke, Mix):
            kernels.mix(planes, layers[stroke.layer + 1], (left, top, right, bottom), stroke.weight)


def _line(table: ColourTable) -> np.ndarray:
    return np.array(table.line, np.float32)


def _recolour(planes: np.ndarray, box: tuple[int, int, int, int], table: ColourTable, kernels: Any) -> None:
    if table.hsv:
        kernels.recolour(planes, box, _line(table))
        return
    left, top, right, bottom = box
    for plane, levels in zip_strict(planes[:, top:bottom, left:right], table.values):
        cv2.LUT(plane, levels, dst=plane)


def _looked_up(kernels: Any, colour: Colour, table: ColourTable) -> Colour:
    pixel = np.array(as_levels(colour), np.uint8)
    _recolour(pixel.reshape(3, 1, 1), _ONE_PIXEL, table, kernels)
    return tuple(pixel.tolist())


def _take_line(paint: Paint, pending: list[Stroke]) -> np.ndarray:
    """If the next stroke only changes the colours of ``paint``, remove it and return its line."""
    after = pending[-1] if pending else None
    if isinstance(after, LookUp) and after.table.hsv and (after.layer, after.region) == (paint.layer, paint.region):
        pending.pop()
        return _line(after.table)
    return _SAME_COLOURS


def _paint(paint: Paint, line: np.ndarray, out: np.ndarray, kernels: Any) -> None:
    left, top, right, bottom, edges = paint.region
    box = left, top, right, bottom
    (x_gain, x_shear, x), (y_shear, y_gain, y), _ = paint.matrix.tolist()
    if edges or x_shear or y_shear:
        kernels.warp(paint.source.array, out, box, np.array(edges, float).reshape(-1, 3), paint.matrix, line)
    elif not len(line) and (window := as_window([paint])):
        _copy(window, out[:, top:bottom, left:right])
    else:
        across = x_gain, x_gain * (left + 0.5) + x - 0.5
        down = y_gain, y_gain * (top + 0.5) + y - 0.5
        kernels.scale(paint.source.array, out, box, across, down, line)


def _copy(window: Window, out: np.ndarray) -> None:
    planes: Any = window.source.planes
    if planes is not None:
        planes = planes[:, window.rows, window.columns]
    elif window.mirrored or window.upside_down:
        planes = cv2.split(window.source.array[window.rows, window.columns])
    else:
        cv2.split(window.source.array[window.rows, window.columns], list(out))
        return
    for plane, target in zip_strict(planes, out):
        if window.mirrored:
            cv2.flip(plane, -1 if window.upside_down else 1, dst=target)
        else:
            target[:] = plane[::-1] if window.upside_down else plane
