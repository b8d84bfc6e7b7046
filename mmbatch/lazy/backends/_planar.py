"""Run render ops with the compiled kernels, straight into the uint8 ``(3, H, W)`` planes that a model takes."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, Sequence

import cv2
import numpy as np

from ..._utils import Pool, zip_strict
from ...structures import Box
from ..plan import AFFINE, Colour, ColourTable, Fill, LookUp, Mix, Paint, RenderOp, Row, Window, as_window, unknown_op
from ._compiled import Kernels, kernels_for
from ._opencv import MAX_SOURCE
from ._rewriting import as_levels, spread_look_ups

_ONE_PIXEL = (0, 0, 1, 1)
_BYTE = np.dtype(np.uint8)
_layers = Pool()

_Step = Callable[[Sequence[np.ndarray]], None]
"""Runs one op on the planes of the layers."""


class KernelProgram:
    """Render ops as calls of the kernels, with all their numbers worked out. The sources are uint8 BGR.

    Each kernel drives the interpreter out of the processor's caches, so as little as possible is left between them.
    """

    def __init__(self, ops: Sequence[RenderOp], kernels: Kernels) -> None:
        self._steps: list[_Step] = []
        self._upper_layers = max([op.layer + 1 for op in ops if isinstance(op, Mix)], default=0)
        pending = spread_look_ups(ops, functools.partial(_looked_up, kernels), slanted=True)[::-1]
        while pending:
            op = pending.pop()
            if isinstance(op, Paint):
                self._steps.append(_paint(op, _take_hsv(op, pending), kernels))
            else:
                self._steps.append(_in_box(op, kernels))

    @classmethod
    def of(cls, ops: Sequence[RenderOp], shape: tuple[int, ...], dtype: np.dtype) -> KernelProgram | None:
        """Return the program for planes of this shape and dtype, if the kernels are there and can run it."""
        fits = shape[0] == 3 and dtype == _BYTE and max(shape) <= MAX_SOURCE
        kernels = kernels_for(math.prod(shape)) if fits and _kernels_can_run(ops) else None
        return None if kernels is None else cls(ops, kernels)

    def run(self, out: np.ndarray) -> None:
        """Write contiguous planes."""
        layers = [out]
        for _ in range(self._upper_layers):
            layers.append(_layers.array(out.shape, out.dtype))
        for step in self._steps:
            step(layers)


def _kernels_can_run(ops: Sequence[RenderOp]) -> bool:
    """Whether each op is an affine paint or, in an upright region, a fill, a mix, a BGR table or gains in HSV."""
    for op in ops:
        if isinstance(op, Paint):
            source = op.source
            is_affine = op.matrix[2] == AFFINE
            known = is_affine and source.dtype == _BYTE and max(source.size) <= MAX_SOURCE
        elif isinstance(op, LookUp):
            known = (not op.table.hsv or op.table.fixed_point is not None) and not op.region.edges
        else:
            known = isinstance(op, (Fill, Mix)) and not op.region.edges
        if not known:
            return False
    return True


def _in_box(op: RenderOp, kernels: Kernels) -> _Step:
    """Return the step for an op that has no source."""
    layer = op.layer
    box = op.region[:4]
    if isinstance(op, Fill):
        levels = as_levels(op.colour)
        return lambda layers: kernels.fill(layers[layer], box, levels)
    if isinstance(op, LookUp):
        return lambda layers: _recolour(layers[layer], box, op.table, kernels)
    if isinstance(op, Mix):
        return lambda layers: kernels.blend(layers[layer], layers[layer + 1], box, op.weight)
    raise unknown_op(op)


def _recolour(planes: np.ndarray, box: Box, table: ColourTable, kernels: Kernels) -> None:
    if table.fixed_point is not None:
        kernels.recolour(planes, box, table.fixed_point)
        return
    left, top, right, bottom = box
    for plane, levels in zip_strict(planes[:, top:bottom, left:right], table.values):
        cv2.LUT(plane, levels, dst=plane)


def _looked_up(kernels: Kernels, colour: Colour, table: ColourTable) -> Colour:
    blue, green, red = levels = as_levels(colour)
    if blue == green == red and table.fixed_point is not None:
        _, (_, _, saturation), (whole, fraction, offset) = table.fixed_point.tolist()
        if not (saturation or offset):  # The usual fill is grey, and under gains alone only its value changes.
            return (min(blue * whole + (blue * fraction >> 16), 255),) * 3
    pixel = np.array(levels, np.uint8)
    _recolour(pixel.reshape(3, 1, 1), _ONE_PIXEL, table, kernels)
    return tuple(pixel.tolist())


def _take_hsv(paint: Paint, pending: list[RenderOp]) -> np.ndarray | None:
    """If the next op only changes the hue, saturation and value of ``paint``, remove it and return how."""
    after = pending[-1] if pending else None
    if isinstance(after, LookUp) and after.table.hsv and (after.layer, after.region) == (paint.layer, paint.region):
        pending.pop()
        return after.table.fixed_point
    return None


def _paint(paint: Paint, hsv: np.ndarray | None, kernels: Kernels) -> _Step:
    layer, (left, top, right, bottom, edges), source, (across, down, _) = paint
    box = left, top, right, bottom
    if hsv is None and not edges and (window := as_window([paint])):
        return lambda layers: _copy(window, layers[layer][:, top:bottom, left:right])

    # The kernels count from the centre of the box's first pixel, and put the source's centres at whole numbers.
    x_step, x_shear, x = _from_corner(across, left, top)
    y_shear, y_step, y = _from_corner(down, left, top)
    x -= 0.5
    y -= 0.5
    if edges or x_shear or y_shear or abs(x_step) > kernels.max_step:
        rows = [(x_step, x_shear, x), (y_shear, y_step, y), *(_from_corner(edge, left, top) for edge in edges)]
        return lambda layers: kernels.warp(source.array, layers[layer], box, rows, hsv)
    is_planar = source.planes is not None
    pixels = source.array if source.planes is None else source.planes
    return lambda layers: kernels.scale(pixels, is_planar, layers[layer], box, (x_step, x), (y_step, y), hsv)


def _from_corner(row: Row, left: int, top: int) -> Row:
    """Return ``a * x + b * y + c`` for an ``x`` and ``y`` that count from the centre of a pixel."""
    a, b, c = row
    return a, b, a * (left + 0.5) + b * (top + 0.5) + c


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
