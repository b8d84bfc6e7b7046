"""Polygon masks under a plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from .._versions import zip_strict
from ..plan import Grid, Move, Stencil
from ..structures import Size
from ._cutting import ON_EDGE, cut_rings

_BENDABLE = 4.0  # Pixels. Edges are cut into pieces this long before a grid bends them.


@dataclass(eq=False)
class Polygons:
    """The rings of masks: ring ``r`` has ``lengths[r]`` of the points, and belongs to mask ``owners[r]``."""

    points: np.ndarray
    lengths: np.ndarray
    owners: np.ndarray
    single: np.ndarray
    """Which masks came as one ring, and so leave as one, however they fall apart."""
    container: type | None
    """None for the outlines of bitmaps, where a ring may be a hole in another. Otherwise each ring adds to its mask."""

    @classmethod
    def of(cls, masks: Any) -> Polygons:
        rings = [(owner, ring.reshape(-1, 2)) for owner, mask in enumerate(masks.masks) for ring in mask if len(ring)]
        return cls._from_rings(rings, np.array([len(mask) == 1 for mask in masks.masks], bool), type(masks))

    @classmethod
    def traced(cls, outlines: Sequence[Sequence[np.ndarray]]) -> Polygons:
        rings = [(owner, ring) for owner, outline in enumerate(outlines) for ring in outline]
        return cls._from_rings(rings, np.zeros(len(outlines), bool), None)

    @classmethod
    def _from_rings(
        cls, rings: Sequence[tuple[int, np.ndarray]], single: np.ndarray, container: type | None
    ) -> Polygons:
        points = np.concatenate([np.empty((0, 2)), *[ring for _, ring in rings]])
        lengths, owners = np.array([len(ring) for _, ring in rings], int), np.array([owner for owner, _ in rings], int)
        return cls(points, lengths, owners, single, container)

    @property
    def nbytes(self) -> int:
        return self.points.nbytes

    def __len__(self) -> int:
        return len(self.single)

    def _rings(self) -> list[tuple[int, np.ndarray]]:
        rows = zip_strict(self.owners.tolist(), self.lengths.tolist(), self.lengths.cumsum().tolist())
        return [(owner, self.points[stop - length : stop]) for owner, length, stop in rows]

    def rings(self) -> list[list[np.ndarray]]:
        """Return the ``(P, 2)`` rings of each mask."""
        masks: list[list[np.ndarray]] = [[] for _ in range(len(self))]
        for owner, ring in self._rings():
            masks[owner].append(ring)
        return masks

    def _ring_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        starts = self.lengths.cumsum() - self.lengths
        return np.minimum.reduceat(self.points, starts), np.maximum.reduceat(self.points, starts)

    def select(self, rows: np.ndarray) -> Polygons:
        """Keep ``rows``, which are distinct."""
        renumbered = np.full(len(self), -1)
        renumbered[rows] = np.arange(len(rows))
        owners = renumbered[self.owners]
        kept = owners >= 0
        points = self.points.compress(kept.repeat(self.lengths), axis=0)
        return Polygons(points, self.lengths[kept], owners[kept], self.single[rows], self.container)

    @staticmethod
    def cat(parts: Sequence[Polygons]) -> Polygons:
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        return Polygons(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.owners + start for part, start in zip(parts, starts)]),
            np.concatenate([part.single for part in parts]),
            parts[0].container,
        )

    def moved(self, move: Move, cut: bool) -> Polygons:
        """Move the points. With ``cut``, remove what falls outside the canvas."""
        if isinstance(move, Grid):
            fine = self._from_rings(
                [(owner, _subdivided(ring)) for owner, ring in self._rings()], self.single, self.container
            )
            bent = replace(fine, points=move.points(fine.points))._rings()
            rings = [(owner, ring[found]) for owner, ring in bent if (found := move.found(ring)).sum() >= 3]
            moved = self._from_rings(rings, self.single, self.container)
        else:
            moved = Polygons(move.points(self.points), self.lengths, self.owners, self.single, self.container)
        return moved._cut(move.size) if cut else moved

    def _cut(self, size: Size) -> Polygons:
        height, width = size
        bounds = np.concatenate(self._ring_bounds(), axis=1)
        if (bounds * (-1, -1, 1, 1) - (0, 0, width, height)).max(initial=0) <= ON_EDGE:
            return self
        rings: list[tuple[int, np.ndarray]] = []
        crossing: dict[tuple[int, int], tuple[list[np.ndarray], list[float]]] = {}
        for index, ((owner, ring), box) in enumerate(zip_strict(self._rings(), bounds.tolist())):
            left, top, right, bottom = box
            if min(left, top, width - right, height - bottom) >= -ON_EDGE:
                rings.append((owner, ring))
            elif min(right, bottom, width - left, height - top) > ON_EDGE and len(ring) > 2:
                # A hole has to be cut together with the ring around it.
                shape, reach = crossing.setdefault((owner, index if self.container else 0), ([], box))
                shape.append(ring)
                reach[:] = *map(min, reach[:2], box[:2]), *map(max, reach[2:], box[2:])
        rings += [(owner, piece) for (owner, _), shape in crossing.items() for piece in cut_rings(*shape, size)]
        return self._from_rings(rings, self.single, self.container)

    def stencils(self, size: Size) -> list[Stencil]:
        """Fill each ring, as far as it lies in an image of ``size``."""
        stencils = []
        for _, ring in self._rings():
            points = np.floor(ring).astype(np.int32)
            (left, top), (right, bottom) = np.clip([points.min(axis=0), points.max(axis=0) + 1], 0, size[::-1]).tolist()
            if left < right and top < bottom:
                pixels = np.zeros((bottom - top, right - left), np.uint8)
                stencils.append(Stencil(cv2.fillPoly(pixels, [points], (1,), offset=(-left, -top)), top, left))
        return stencils

    def without(self, cover: Polygons) -> tuple[Polygons, np.ndarray]:
        """Return what ``cover`` leaves of the masks, and which of them lost something."""
        (low, high), (cover_low, cover_high) = self._ring_bounds(), cover._ring_bounds()
        near: Any = ((low[:, None] < cover_high) & (high[:, None] > cover_low)).all(axis=2)
        rings, covers, touched = [], [ring for _, ring in cover._rings()], np.zeros(len(self), bool)
        for (owner, ring), meets, any_near in zip_strict(self._rings(), near, near.any(axis=1).tolist()):
            left = _difference(ring, [covers[index] for index in meets.nonzero()[0]]) if any_near else None
            touched[owner] |= left is not None
            rings += [(owner, piece) for piece in ([ring] if left is None else left)]
        return self._from_rings(rings, self.single, self.container) if touched.any() else self, touched

    def filled(self) -> np.ndarray:
        """Tell which masks have a ring with some width and height."""
        low, high = self._ring_bounds()
        return np.bincount(self.owners, (high > low).all(axis=1), len(self)) > 0

    def bounds(self) -> np.ndarray:
        """Return the ``(N, 4)`` bounds, which are zero for a mask with no ring."""
        bounds, (low, high) = np.zeros((len(self), 4)), self._ring_bounds()
        bounds[self.owners] = np.concatenate([low, high], axis=1)
        np.minimum.at(bounds[:, :2], self.owners, low)
        np.maximum.at(bounds[:, 2:], self.owners, high)
        return bounds

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``(N, 4)`` bounds and ``(N,)`` areas."""
        return self.bounds(), self.areas()

    def areas(self) -> np.ndarray:
        stops = self.lengths.cumsum()
        following = np.arange(1, len(self.points) + 1)
        following[stops - 1] = stops - self.lengths
        x, y = self.points.T
        areas = np.add.reduceat(x * y[following] - y * x[following], stops - self.lengths) / 2
        return np.abs(np.bincount(self.owners, np.abs(areas) if self.container else areas, len(self)))

    def restore(self, size: Size) -> Any:
        assert self.container is not None, 'outlines never leave their bitmaps'
        masks = [_joined(mask) if single else mask for mask, single in zip_strict(self.rings(), self.single)]
        # PolygonMasks needs a ring for every mask, so mmdet too marks an empty one like this.
        return self.container([[ring.flatten() for ring in mask] or [np.zeros(6)] for mask in masks], *size)


def _difference(ring: np.ndarray, covers: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """Return the pieces that ``covers`` leave of a ring, or None if they miss it."""
    import shapely  # mmdet, whose masks these are, requires it.

    if len(ring) < 3:
        return None
    valid = shapely.make_valid([shapely.polygons(points) for points in (ring, *covers) if len(points) > 2])
    # A seam comes out as a line beside the areas, and GEOS fails on some differences with such a collection.
    whole, *shapes = (
        shapely.MultiPolygon(_areas(shape)) if shape.geom_type == 'GeometryCollection' else shape for shape in valid
    )
    left = functools.reduce(shapely.difference, shapes, whole)
    if whole.area - left.area < ON_EDGE:
        return None
    parts = [shapely.geometry.polygon.orient(part) for part in _areas(left)]
    return [_joined([shapely.get_coordinates(line)[:-1] for line in shapely.get_rings(part)])[0] for part in parts]


def _areas(shape: Any) -> list[Any]:
    """Return the polygons of any of shapely's shapes."""
    import shapely

    return [part for part in shapely.get_parts(shapely.get_parts(shape)) if part.area]


def _joined(pieces: list[np.ndarray]) -> list[np.ndarray]:
    """Make one ring of several, by seams of no width between the nearest points, as mmyolo's loader does.

    Its ``Polygon2Mask`` reads the rings of a mask as one, and would fill the space between them.
    """
    if len(pieces) < 2:
        return pieces
    whole = pieces[0]
    for ring in pieces[1:]:
        distances = (whole**2).sum(axis=1)[:, None] - 2 * whole @ ring.T + (ring**2).sum(axis=1)
        here, there = divmod(int(distances.argmin()), len(ring))
        whole = np.concatenate([whole[: here + 1], ring[there:], ring[: there + 1], whole[here:]])
    return [whole]


def _subdivided(ring: np.ndarray) -> np.ndarray:
    edges = np.roll(ring, -1, axis=0) - ring
    pieces = np.clip(np.ceil(np.hypot(*edges.T) / _BENDABLE), 1, 1024).astype(int)
    along = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
    return ring.repeat(pieces, axis=0) + (edges / pieces[:, None]).repeat(pieces, axis=0) * along[:, None]
