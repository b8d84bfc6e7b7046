"""Polygon masks under a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..plan import Grid, Move
from ..structures import Size

_BENDABLE = 4.0  # Pixels. Edges are cut into pieces this long before a grid bends them.


@dataclass(eq=False)
class Polygons:
    """The rings of ``count`` masks: ring ``r`` has ``lengths[r]`` of the points, and belongs to mask ``owners[r]``."""

    points: np.ndarray
    lengths: np.ndarray
    owners: np.ndarray
    count: int
    container: type

    @classmethod
    def of(cls, masks: Any) -> Polygons:
        rings = [(owner, ring.reshape(-1, 2)) for owner, mask in enumerate(masks.masks) for ring in mask if len(ring)]
        return cls._from_rings(rings, len(masks), type(masks))

    @classmethod
    def _from_rings(cls, rings: Sequence[tuple[int, np.ndarray]], count: int, container: type) -> Polygons:
        points = np.concatenate([np.empty((0, 2)), *(ring for _, ring in rings)])
        lengths, owners = np.array([(len(ring), owner) for owner, ring in rings], int).reshape(-1, 2).T
        return cls(points, lengths, owners, count, container)

    def __len__(self) -> int:
        return self.count

    def _rings(self) -> list[tuple[int, np.ndarray]]:
        rows = zip(self.owners.tolist(), self.lengths.tolist(), self.lengths.cumsum().tolist(), strict=True)
        return [(owner, self.points[stop - length : stop]) for owner, length, stop in rows]

    def _ring_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        starts = self.lengths.cumsum() - self.lengths
        return np.minimum.reduceat(self.points, starts), np.maximum.reduceat(self.points, starts)

    def select(self, rows: np.ndarray) -> Polygons:
        """Keep ``rows``, which are distinct."""
        renumbered = np.full(self.count, -1)
        renumbered[rows] = np.arange(len(rows))
        owners = renumbered[self.owners]
        kept = owners >= 0
        return Polygons(
            self.points[kept.repeat(self.lengths)], self.lengths[kept], owners[kept], len(rows), self.container
        )

    @staticmethod
    def cat(parts: Sequence[Polygons]) -> Polygons:
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        return Polygons(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.owners + start for part, start in zip(parts, starts, strict=False)]),
            starts[-1],
            parts[0].container,
        )

    def moved(self, move: Move, cut: bool) -> Polygons:
        """Move the points. With ``cut``, remove what falls outside the canvas."""
        if isinstance(move, Grid):
            fine = self._from_rings(
                [(owner, _subdivided(ring)) for owner, ring in self._rings()], self.count, self.container
            )
            bent = replace(fine, points=move.points(fine.points))._rings()
            rings = [(owner, ring[found]) for owner, ring in bent if (found := move.found(ring)).sum() >= 3]
            moved = self._from_rings(rings, self.count, self.container)
        else:
            moved = replace(self, points=move.points(self.points))
        return moved._cut(move.size) if cut else moved

    def _cut(self, size: Size) -> Polygons:
        low, high = self._ring_bounds()
        whole = np.all((low >= 0) & (high <= size[::-1]), axis=1)
        if whole.all():
            return self
        seen = np.all((high > 0) & (low < size[::-1]), axis=1)
        rings = [
            (owner, piece)
            for (owner, ring), is_whole, is_seen in zip(self._rings(), whole, seen, strict=True)
            if is_seen
            for piece in ([ring] if is_whole else _intersect(ring, size))
        ]
        return self._from_rings(rings, self.count, self.container)

    def filled(self) -> np.ndarray:
        """Tell which masks have a ring with some width and height."""
        low, high = self._ring_bounds()
        return np.bincount(self.owners, (high > low).all(axis=1), self.count) > 0

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``(N, 4)`` bounds and ``(N,)`` areas. Both are zero for a mask with no ring."""
        low, high = np.full((self.count, 2), np.inf), np.full((self.count, 2), -np.inf)
        ring_low, ring_high = self._ring_bounds()
        np.minimum.at(low, self.owners, ring_low)
        np.maximum.at(high, self.owners, ring_high)
        stops = self.lengths.cumsum()
        following = np.arange(1, len(self.points) + 1)
        following[stops - 1] = stops - self.lengths
        x, y = self.points.T
        areas = np.abs(np.add.reduceat(x * y[following] - y * x[following], stops - self.lengths)) / 2
        return np.nan_to_num(np.concatenate([low, high], axis=1), posinf=0, neginf=0), np.bincount(
            self.owners, areas, self.count
        )

    def restore(self, size: Size) -> Any:
        masks: list[list[np.ndarray]] = [[] for _ in range(self.count)]
        for owner, ring in self._rings():
            masks[owner].append(ring.flatten())
        # PolygonMasks needs a ring for every mask, so mmdet too marks an empty one like this.
        return self.container([mask or [np.zeros(6)] for mask in masks], *size)


def _subdivided(ring: np.ndarray) -> np.ndarray:
    edges = np.roll(ring, -1, axis=0) - ring
    pieces = np.clip(np.ceil(np.hypot(*edges.T) / _BENDABLE), 1, 1024).astype(int)
    along = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
    return ring.repeat(pieces, axis=0) + (edges / pieces[:, None]).repeat(pieces, axis=0) * along[:, None]


def _intersect(ring: np.ndarray, size: Size) -> list[np.ndarray]:
    import shapely  # mmdet, whose masks these are, requires it.

    if len(ring) < 3:
        return []
    shape = shapely.polygons(ring)
    inside = shapely.intersection(
        shape if shape.is_valid else shapely.make_valid(shape), shapely.box(0, 0, size[1], size[0])
    )
    pieces = []
    for part in [inside] if inside.geom_type == 'Polygon' else shapely.get_parts(shapely.get_parts(inside)):
        if part.geom_type == 'Polygon' and not part.is_empty:
            outer, *holes = (shapely.get_coordinates(border) for border in (part.exterior, *part.interiors))
            # A hole joins its ring by a seam of no width, as in COCO's own annotations.
            pieces.append(np.concatenate([outer, *(p for hole in holes for p in (hole, outer[:1]))])[:-1])
    return pieces
