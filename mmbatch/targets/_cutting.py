"""Cut outlines at the edges of a canvas. A shape that falls apart gives a ring for each piece."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._versions import zip_strict
from ..structures import Size

ON_EDGE = 1e-6
"""Pixels. A point this near an edge lies on it, so that rounding leaves no sliver of what was cut off."""

_X = 0
_Y = 1


class _Arc(NamedTuple):
    """A stretch of a ring on the side that stays, and where along the cut it starts and ends."""

    points: np.ndarray
    start: float
    end: float


def cut_rings(rings: list[np.ndarray], bounds: Sequence[Sequence[float]], size: Size) -> list[np.ndarray]:
    """Return what the canvas shows of one shape, given the box around each ring. Holes run the other way round."""
    height, width = size
    lefts, tops, rights, bottoms = zip(*bounds)
    if min(lefts) < -ON_EDGE:
        rings = _cut(rings, _X, 0, keep_above=True)
    if max(rights) > width + ON_EDGE:
        rings = _cut(rings, _X, width, keep_above=False)
    if min(tops) < -ON_EDGE:
        rings = _cut(rings, _Y, 0, keep_above=True)
    if max(bottoms) > height + ON_EDGE:
        rings = _cut(rings, _Y, height, keep_above=False)
    return rings


def _cut(rings: list[np.ndarray], axis: int, limit: float, keep_above: bool) -> list[np.ndarray]:
    """Cut along the line on which the coordinate ``axis`` equals ``limit``."""
    whole = []
    arcs = []
    for ring in rings:
        inside = ring[:, axis] > limit + ON_EDGE if keep_above else ring[:, axis] < limit - ON_EDGE
        # The indices of the points that lie on another side than the one before.
        crossings = ((inside[1:] != inside[:-1]).nonzero()[0] + 1).tolist()
        if not crossings:
            if inside[0]:
                whole.append(ring)
            continue
        if len(crossings) % 2:  # The edge that closes the ring crosses too.
            crossings.append(len(ring))
        if inside[0]:  # Begin where the ring enters.
            crossings.append(crossings.pop(0) + len(ring))
        twice = np.concatenate([ring, ring])
        for enters, leaves in zip_strict(crossings[::2], crossings[1::2]):
            arcs.append(_arc(twice[enters - 1 : leaves + 1], axis, limit))
    return whole + _closed(arcs)


def _arc(points: np.ndarray, axis: int, limit: float) -> _Arc:
    """Only the first and the last of ``points`` lie outside. Pull them in to the cut."""
    start = _crossing(points[0].tolist(), points[1].tolist(), axis, limit)
    end = _crossing(points[-1].tolist(), points[-2].tolist(), axis, limit)
    points = points.copy()
    points[0] = (limit, start) if axis == _X else (start, limit)
    points[-1] = (limit, end) if axis == _X else (end, limit)
    return _Arc(points, start, end)


def _crossing(outer: list[float], inner: list[float], axis: int, limit: float) -> float:
    """Return where along the cut the edge between two points meets it."""
    share = max((limit - outer[axis]) / (inner[axis] - outer[axis]), 0)
    along = 1 - axis
    return outer[along] + share * (inner[along] - outer[along])


def _closed(arcs: list[_Arc]) -> list[np.ndarray]:
    """Along the cut, the shape lies between the first end and the first start, the second and the second, and so on."""
    if len(arcs) < 2:
        return [arc.points for arc in arcs]
    by_end = sorted(range(len(arcs)), key=lambda index: arcs[index].end)
    by_start = sorted(range(len(arcs)), key=lambda index: arcs[index].start)
    following = dict(zip_strict(by_end, by_start))
    rings = []
    for index in by_end:
        parts = []
        while index in following:
            parts.append(arcs[index].points)
            index = following.pop(index)
        if parts:
            rings.append(np.concatenate(parts))
    return rings
