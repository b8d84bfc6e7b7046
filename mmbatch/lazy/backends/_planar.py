"""Run render ops with the compiled kernels, straight into the uint8 ``(3, H, W)`` planes that a model takes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from ..._utils import Pool, zip_strict
from ...structures import Box
from ..plan import AFFINE, Colour, ColourTable, Fill, LookUp, Mix, Paint, RenderOp, Window, as_window
from ._compiled import Kernels
from ._opencv import MAX_SOURCE
from ._rewriting import as_levels, spread_look_ups

_ONE_PIXEL = (0, 0, 1, 1)
_layers = Pool()


def kernels_can_run(ops: Sequence[RenderOp]) -> bool:
    """The kernels know affine paints and, in upright regions, fills, mixes, BGR tables and gains in HSV."""
    for op in ops:
        if isinstance(op, Paint):
            source = op.source
            is_affine = op.matrix[2] == AFFINE
            known = is_affine and source.dtype == np.uint8 and max(source.size) <= MAX_SOURCE
        elif isinstance(op, LookUp):
            known = (not op.table.hsv or op.table.fixed_point is not None) and not op.region.edges
        else:
            known = isinstance(op, (Fill, Mix)) and not op.region.edges
        if not known:
            return False
    return True


def run_kernels(ops: Sequence[RenderOp], out: np.ndarray, kernels: Kernels) -> None:
    """Write contiguous planes, from sources that are uint8 BGR."""
    layers = {0: out}
    pending = spread_look_ups(ops, functools.partial(_looked_up, kernels), slanted=True)[::-1]
    while pending:
        op = pending.pop()
        if op.layer not in layers:
            layers[op.layer] = _layers.array(out.shape, out.dtype)
        planes = layers[op.layer]
        box = op.region[:4]
        if isinstance(op, Paint):
            _paint(op, _take_hsv(op, pending), planes, kernels)
        elif isinstance(op, Fill):
            kernels.fill(planes, box, as_levels(op.colour))
        elif isinstance(op, LookUp):
            _recolour(planes, box, op.table, kernels)
        elif isinstance(op, Mix):
            kernels.blend(planes, layers[op.layer + 1], box, op.weight)


def _recolour(planes: np.ndarray, box: Box, table: ColourTable, kernels: Kernels) -> None:
    if table.fixed_point is not None:
        kernels.recolour(planes, box, table.fixed_point)
        return
    left, top, right, bottom = box
    for plane, levels in zip_strict(planes[:, top:bottom, left:right], table.values):
        cv2.LUT(plane, levels, dst=plane)


def _looked_up(kernels: Kernels, colour: Colour, table: ColourTable) -> Colour:
    pixel = np.array(as_levels(colour), np.uint8)
    _recolour(pixel.reshape(3, 1, 1), _ONE_PIXEL, table, kernels)
    return tuple(pixel.tolist())


def _take_hsv(paint: Paint, pending: list[RenderOp]) -> np.ndarray | None:
    """If the next op only changes the hue, saturation and value of ``paint``, remove it and return how."""
    after = pending[-1] if pending else None
    if isinstance(after, LookUp) and after.table.hsv and (after.layer, after.region) == (paint.layer, paint.region):
        pending.pop()
        return after.table.fixed_point
    return None


def _paint(paint: Paint, hsv: np.ndarray | None, out: np.ndarray, kernels: Kernels) -> None:
    left, top, right, bottom, edges = paint.region
    box = left, top, right, bottom
    source = paint.source
    if hsv is None and not edges and (window := as_window([paint])):
        _copy(window, out[:, top:bottom, left:right])
        return

    # The kernels count from the centre of the box's first pixel, and put the source's centres at whole numbers.
    across, down, _ = paint.matrix
    (x_step, x_shear, x), (y_shear, y_step, y), *edge_rows = [
        (a, b, a * (left + 0.5) + b * (top + 0.5) + c) for a, b, c in (across, down, *edges)
    ]
    if edges or x_shear or y_shear or abs(x_step) > kernels.max_step:
        rows = [(x_step, x_shear, x - 0.5), (y_shear, y_step, y - 0.5), *edge_rows]
        kernels.warp(source.array, out, box, rows, hsv)
    else:
        pixels = source.array if source.planes is None else source.planes
        kernels.scale(pixels, source.planes is not None, out, box, (x_step, x - 0.5), (y_step, y - 0.5), hsv)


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
