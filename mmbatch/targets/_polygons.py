"""Polygon masks under a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..plan import Grid, Move
from ..structures import Size
from ._cutting import ON_EDGE, cut_rings

_BENDABLE = 4.0  # Pixels. Edges are cut into pieces this long before a grid bends them.


@dataclass(eq=False)
class Polygons:
    """The rings of ``count`` masks: ring ``r`` has ``lengths[r]`` of the points, and belongs to mask ``owners[r]``."""

    points: np.ndarray
    lengths: np.ndarray
    owners: np.ndarray
    count: int
    container: type | None
    """None for the outlines of bitmaps, where a ring may be a hole in another. Otherwise each ring adds to its mask."""

    @classmethod
    def of(cls, masks: Any) -> Polygons:
        rings = [(owner, ring.reshape(-1, 2)) for owner, mask in enumerate(masks.masks) for ring in mask if len(ring)]
        return cls._from_rings(rings, len(masks), type(masks))

    @classmethod
    def traced(cls, outlines: Sequence[Sequence[np.ndarray]]) -> Polygons:
        rings = [(owner, ring) for owner, outline in enumerate(outlines) for ring in outline]
        return cls._from_rings(rings, len(outlines), None)

    @classmethod
    def _from_rings(cls, rings: Sequence[tuple[int, np.ndarray]], count: int, container: type | None) -> Polygons:
        points = np.concatenate([np.empty((0, 2)), *[ring for _, ring in rings]])
        lengths, owners = np.array([len(ring) for _, ring in rings], int), np.array([owner for owner, _ in rings], int)
        return cls(points, lengths, owners, count, container)

    @property
    def nbytes(self) -> int:
        return self.points.nbytes

    def __len__(self) -> int:
        return self.count

    def _rings(self) -> list[tuple[int, np.ndarray]]:
        rows = zip(self.owners.tolist(), self.lengths.tolist(), self.lengths.cumsum().tolist(), strict=True)
        return [(owner, self.points[stop - length : stop]) for owner, length, stop in rows]

    def rings(self) -> list[list[np.ndarray]]:
        """Return the ``(P, 2)`` rings of each mask."""
        masks: list[list[np.ndarray]] = [[] for _ in range(self.count)]
        for owner, ring in self._rings():
            masks[owner].append(ring)
        return masks

    def _ring_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        starts = self.lengths.cumsum() - self.lengths
        return np.minimum.reduceat(self.points, starts), np.maximum.reduceat(self.points, starts)

    def select(self, rows: np.ndarray) -> Polygons:
        """Keep ``rows``, which are distinct."""
        renumbered = np.full(self.count, -1)
        renumbered[rows] = np.arange(len(rows))
        owners = renumbered[self.owners]
        kept = owners >= 0
        points = self.points.compress(kept.repeat(self.lengths), axis=0)
        return Polygons(points, self.lengths[kept], owners[kept], len(rows), self.container)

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
            moved = Polygons(move.points(self.points), self.lengths, self.owners, self.count, self.container)
        return moved._cut(move.size) if cut else moved

    def _cut(self, size: Size) -> Polygons:
        height, width = size
        bounds = np.concatenate(self._ring_bounds(), axis=1)
        if (bounds * (-1, -1, 1, 1) - (0, 0, width, height)).max(initial=0) <= ON_EDGE:
            return self
        rings: list[tuple[int, np.ndarray]] = []
        crossing: dict[tuple[int, int], tuple[list[np.ndarray], list[float]]] = {}
        for index, ((owner, ring), box) in enumerate(zip(self._rings(), bounds.tolist(), strict=True)):
            left, top, right, bottom = box
            if min(left, top, width - right, height - bottom) >= -ON_EDGE:
                rings.append((owner, ring))
            elif min(right, bottom, width - left, height - top) > ON_EDGE and len(ring) > 2:
                # A hole has to be cut together with the ring around it.
                shape, reach = crossing.setdefault((owner, index if self.container else 0), ([], box))
                shape.append(ring)
                reach[:] = *map(min, reach[:2], box[:2]), *map(max, reach[2:], box[2:])
        rings += [(owner, piece) for (owner, _), shape in crossing.items() for piece in cut_rings(*shape, size)]
        if self.container is not None:
            rings = _of_one_length(rings, {owner for owner, _ in crossing})
        return self._from_rings(rings, self.count, self.container)

    def filled(self) -> np.ndarray:
        """Tell which masks have a ring with some width and height."""
        low, high = self._ring_bounds()
        return np.bincount(self.owners, (high > low).all(axis=1), self.count) > 0

    def bounds(self) -> np.ndarray:
        """Return the ``(N, 4)`` bounds, which are zero for a mask with no ring."""
        bounds, (low, high) = np.zeros((self.count, 4)), self._ring_bounds()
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
        return np.abs(np.bincount(self.owners, np.abs(areas) if self.container else areas, self.count))

    def restore(self, size: Size) -> Any:
        assert self.container is not None, 'outlines never leave their bitmaps'
        # PolygonMasks needs a ring for every mask, so mmdet too marks an empty one like this.
        return self.container([[ring.flatten() for ring in mask] or [np.zeros(6)] for mask in self.rings()], *size)


def _of_one_length(rings: list[tuple[int, np.ndarray]], owners: set[int]) -> list[tuple[int, np.ndarray]]:
    """Repeat last points until the rings of each of ``owners`` are equally long: mmyolo's Polygon2Mask stacks them."""
    longest: dict[int, int] = {}
    for owner, ring in rings:
        if owner in owners:
            longest[owner] = max(longest.get(owner, 0), len(ring))
    return [
        (owner, ring.take(range(longest[owner]), 0, mode='clip') if len(ring) < longest.get(owner, 0) else ring)
        for owner, ring in rings
    ]


def _subdivided(ring: np.ndarray) -> np.ndarray:
    edges = np.roll(ring, -1, axis=0) - ring
    pieces = np.clip(np.ceil(np.hypot(*edges.T) / _BENDABLE), 1, 1024).astype(int)
    along = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
    return ring.repeat(pieces, axis=0) + (edges / pieces[:, None]).repeat(pieces, axis=0) * along[:, None]
