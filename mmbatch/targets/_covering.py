"""Take pasted polygons out of those beneath."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._cutting import ON_EDGE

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
