"""Cut outlines at the edges of a canvas. A shape that falls apart gives a ring for each piece."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._versions import zip_strict
from ..structures import Size

ON_EDGE = 1e-6
"""Pixels. A point this near an edge lies on it, so that rounding leaves no sliver of what was cut off."""


class _Arc(NamedTuple):
    """A stretch of a ring on the side that stays, and where along the cut it starts and ends."""

    points: np.ndarray
    start: float
    end: float


def cut_rings(rings: list[np.ndarray], bounds: list[float], size: Size) -> list[np.ndarray]:
    """Return what the canvas shows of one shape that lies within ``bounds``. Its holes run the other way round."""
    for axis, extent in enumerate(size[::-1]):
        if bounds[axis] < -ON_EDGE:
            rings = _cut(rings, axis, 0, keep_above=True)
        if bounds[axis + 2] > extent + ON_EDGE:
            rings = _cut(rings, axis, extent, keep_above=False)
    return rings


def _cut(rings: list[np.ndarray], axis: int, limit: float, keep_above: bool) -> list[np.ndarray]:
    kept, arcs = [], []
    for ring in rings:
        inside = ring[:, axis] > limit + ON_EDGE if keep_above else ring[:, axis] < limit - ON_EDGE
        crossings = ((inside[1:] != inside[:-1]).nonzero()[0] + 1).tolist()
        if not crossings:
            if inside[0]:
                kept.append(ring)
            continue
        if len(crossings) % 2:
            crossings.append(len(ring))
        if inside[0]:
            crossings.append(crossings.pop(0) + len(ring))
        twice = np.concatenate([ring, ring])
        for enters, leaves in zip_strict(crossings[::2], crossings[1::2]):
            points = twice[enters - 1 : leaves + 1].copy()
            start, end = _crossing(points[:2], axis, limit), _crossing(points[:-3:-1], axis, limit)
            points[0], points[-1] = ((start, limit), (end, limit)) if axis else ((limit, start), (limit, end))
            arcs.append(_Arc(points, start, end))
    return kept + _joined(arcs)


def _crossing(edge: np.ndarray, axis: int, limit: float) -> float:
    outer, inner = edge.tolist()
    share = max((limit - outer[axis]) / (inner[axis] - outer[axis]), 0)
    return outer[1 - axis] + share * (inner[1 - axis] - outer[1 - axis])


def _joined(arcs: list[_Arc]) -> list[np.ndarray]:
    """Along the cut, the shape lies between the first end and the first start, the second and the second, and so on."""
    if len(arcs) < 2:
        return [arc.points for arc in arcs]
    by_end = sorted(range(len(arcs)), key=lambda index: arcs[index].end)
    by_start = sorted(range(len(arcs)), key=lambda index: arcs[index].start)
    following, rings = dict(zip_strict(by_end, by_start)), []
    while following:
        index, parts = next(iter(following)), []
        while index in following:
            parts.append(arcs[index].points)
            index = following.pop(index)
        rings.append(np.concatenate(parts))
    return rings
