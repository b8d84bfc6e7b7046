"""Cut the rings of polygons: at a canvas's edges, and where other polygons cover them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._utils import zip_strict
from ...structures import Size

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
    """Return the arc of ``points``. Only the first and the last lie outside, and are pulled in to the cut."""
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
    """Join arcs into rings.

    Along the cut, the shape lies between the first end and the first start, the second and the second, and so on.
    """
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


# mmdet, whose masks these are, requires shapely, of any version. The names used here are in 1.8 as well as in 2.


def uncovered(ring: np.ndarray, covers: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """Return a ring for each piece that ``covers`` leave of ``ring``, or None if they miss it."""
    if len(ring) < 3:
        return None
    whole = _shape(ring)
    left = whole
    for cover in covers:
        if len(cover) >= 3:
            left = left.difference(_shape(cover))
    if whole.area - left.area < ON_EDGE:
        return None
    return [_ring(polygon) for polygon in _polygons(left)]


def joined(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Make one ring of several, by seams of no width between their nearest points.

    mmyolo's ``Polygon2Mask`` reads the rings of a mask as one, and would fill the space between them.
    """
    whole = rings[0]
    for ring in rings[1:]:
        squared_distances = (whole**2).sum(axis=1)[:, None] - 2 * whole @ ring.T + (ring**2).sum(axis=1)
        here, there = divmod(int(squared_distances.argmin()), len(ring))
        whole = np.concatenate([whole[: here + 1], ring[there:], ring[: there + 1], whole[here:]])
    return whole


def _shape(ring: np.ndarray) -> Any:
    """Return the area within a ring, which may cross itself, as a valid shape."""
    from shapely.geometry import MultiPolygon, Polygon
    from shapely.validation import make_valid

    shape = make_valid(Polygon(ring))
    # A seam comes out as a line beside the areas, and GEOS fails on some differences with such a collection.
    return MultiPolygon(_polygons(shape)) if shape.geom_type == 'GeometryCollection' else shape


def _polygons(shape: Any) -> list[Any]:
    """Return those parts of any shape that have an area."""
    if hasattr(shape, 'geoms'):
        return [polygon for part in shape.geoms for polygon in _polygons(part)]
    return [shape] if shape.area else []


def _ring(polygon: Any) -> np.ndarray:
    """Return a polygon as one ring, in which its holes run the other way round."""
    from shapely.geometry.polygon import orient

    polygon = orient(polygon)
    return joined([np.array(line.coords)[:-1] for line in (polygon.exterior, *polygon.interiors)])
