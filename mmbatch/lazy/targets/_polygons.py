"""Polygon masks that follow a lazy image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Tuple

import cv2
import numpy as np

from ..._utils import zip_strict
from ...structures import MaskCrop, Size
from ..plan import Grid, Warp
from ._boxes import overlapping_pairs
from ._rings import ON_EDGE, cut_rings, joined, uncovered

_LONGEST_PIECE = 4.0  # Pixels. Edges are cut into pieces this long before a grid bends them.
_MOST_PIECES = 1024  # The most pieces of one edge.


_Ring = Tuple[int, np.ndarray]
"""The index of a mask, and the ``(P, 2)`` points of one of its rings."""


@dataclass(eq=False)
class Polygons:
    """The column of polygon masks. ``_masks.py`` says what its methods do.

    The points of all rings lie in one array: ring ``r`` has the next ``lengths[r]``, and belongs to mask ``owners[r]``.
    """

    points: np.ndarray
    lengths: np.ndarray
    owners: np.ndarray
    single: np.ndarray
    """Which masks came as one ring, and so leave as one, however they fall apart."""
    container: type | None
    """None for the outlines of bitmaps, where a ring may be a hole in another. Otherwise each ring adds to its mask."""

    stride: ClassVar[int] = 1

    @classmethod
    def of(cls, masks: Any) -> Polygons:
        """Take ``PolygonMasks``."""
        rings = [(owner, ring.reshape(-1, 2)) for owner, mask in enumerate(masks.masks) for ring in mask if len(ring)]
        single = np.array([len(mask) == 1 for mask in masks.masks], bool)
        return cls._from_rings(rings, single, type(masks))

    @classmethod
    def traced(cls, outlines: Sequence[Sequence[np.ndarray]]) -> Polygons:
        """Take the rings around each of some bitmaps."""
        rings = [(owner, ring) for owner, outline in enumerate(outlines) for ring in outline]
        return cls._from_rings(rings, np.zeros(len(outlines), bool), None)

    @classmethod
    def _from_rings(cls, rings: Sequence[_Ring], single: np.ndarray, container: type | None) -> Polygons:
        points = np.concatenate([np.empty((0, 2)), *[ring for _, ring in rings]])
        lengths = np.array([len(ring) for _, ring in rings], int)
        owners = np.array([owner for owner, _ in rings], int)
        return cls(points, lengths, owners, single, container)

    def _with_rings(self, rings: Sequence[_Ring]) -> Polygons:
        return self._from_rings(rings, self.single, self.container)

    def _with_points(self, points: np.ndarray) -> Polygons:
        return Polygons(points, self.lengths, self.owners, self.single, self.container)

    @property
    def nbytes(self) -> int:
        return self.points.nbytes

    def __len__(self) -> int:
        return len(self.single)

    def _rings(self) -> list[_Ring]:
        rings = []
        start = 0
        for owner, length in zip_strict(self.owners.tolist(), self.lengths.tolist()):
            rings.append((owner, self.points[start : start + length]))
            start += length
        return rings

    def rings(self) -> list[list[np.ndarray]]:
        """Return the ``(P, 2)`` rings of each mask."""
        masks: list[list[np.ndarray]] = [[] for _ in range(len(self))]
        for owner, ring in self._rings():
            masks[owner].append(ring)
        return masks

    def _ring_bounds(self) -> np.ndarray:
        """Return the ``(R, 4)`` box around each ring."""
        starts = self.lengths.cumsum() - self.lengths
        low = np.minimum.reduceat(self.points, starts)
        high = np.maximum.reduceat(self.points, starts)
        return np.concatenate([low, high], axis=1)

    def select(self, rows: np.ndarray) -> Polygons:
        renumbered = np.full(len(self), -1)
        renumbered[rows] = np.arange(len(rows))
        owners = renumbered[self.owners]
        kept = owners >= 0
        points = self.points.compress(kept.repeat(self.lengths), axis=0)
        return Polygons(points, self.lengths[kept], owners[kept], self.single[rows], self.container)

    @staticmethod
    def cat(parts: Sequence[Polygons]) -> Polygons:
        owners = []
        start = 0
        for part in parts:
            owners.append(part.owners + start)
            start += len(part)
        return Polygons(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate(owners),
            np.concatenate([part.single for part in parts]),
            parts[0].container,
        )

    def warped(self, warp: Warp, cut: bool) -> Polygons:
        warped = self._remapped(warp) if isinstance(warp, Grid) else self._with_points(warp.points(self.points))
        return warped._cut(warp.size) if cut else warped

    def _remapped(self, grid: Grid) -> Polygons:
        fine = self._with_rings([(owner, _subdivided(ring)) for owner, ring in self._rings()])
        rings = []
        for owner, ring in fine._with_points(grid.points(fine.points))._rings():
            found = ring[grid.found(ring)]
            if len(found) >= 3:
                rings.append((owner, found))
        return self._with_rings(rings)

    def _cut(self, size: Size) -> Polygons:
        """Remove what lies outside a canvas of ``size``."""
        height, width = size
        bounds = self._ring_bounds().tolist()
        inside = [
            left >= -ON_EDGE and top >= -ON_EDGE and right <= width + ON_EDGE and bottom <= height + ON_EDGE
            for left, top, right, bottom in bounds
        ]
        if all(inside):
            return self
        rings: list[_Ring] = []
        crossing: dict[tuple[int, int], list[int]] = {}
        before = self._rings()
        for index, (owner, ring) in enumerate(before):
            left, top, right, bottom = bounds[index]
            if inside[index]:
                rings.append((owner, ring))
            elif min(right, bottom, width - left, height - top) > ON_EDGE and len(ring) > 2:
                # A hole has to be cut together with the ring around it, so an outline's rings are one shape.
                shape = 0 if self.container is None else index
                crossing.setdefault((owner, shape), []).append(index)
        for (owner, _), indices in crossing.items():
            pieces = cut_rings([before[index][1] for index in indices], [bounds[index] for index in indices], size)
            rings += [(owner, piece) for piece in pieces]
        return self._with_rings(rings)

    def whole(self, boxes: np.ndarray | None) -> np.ndarray:
        return ~self.blank()

    def blank(self) -> np.ndarray:
        bounds = self._ring_bounds()
        has_area = (bounds[:, 2] > bounds[:, 0]) & (bounds[:, 3] > bounds[:, 1])
        return np.bincount(self.owners, has_area, len(self)) == 0

    def bounds(self) -> np.ndarray:
        of_rings = self._ring_bounds()
        bounds = np.zeros((len(self), 4))
        bounds[self.owners] = of_rings
        np.minimum.at(bounds[:, :2], self.owners, of_rings[:, :2])
        np.maximum.at(bounds[:, 2:], self.owners, of_rings[:, 2:])
        return bounds

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        return self.bounds(), self.areas()

    def areas(self) -> np.ndarray:
        stops = self.lengths.cumsum()
        starts = stops - self.lengths
        following = np.arange(1, len(self.points) + 1)
        following[stops - 1] = starts
        x, y = self.points.T
        of_rings = np.add.reduceat(x * y[following] - y * x[following], starts) / 2
        if self.container is not None:  # In an outline, the sign tells a hole.
            of_rings = np.abs(of_rings)
        return np.abs(np.bincount(self.owners, of_rings, len(self)))

    def fitted(self, which: np.ndarray) -> Polygons:
        return self

    def rendered(self) -> Polygons:
        return self

    def detached(self) -> Polygons:
        return self

    def crops(self, size: Size) -> list[MaskCrop]:
        height, width = size
        whole_pixels = self._with_points(np.floor(self.points).astype(np.int32))
        windows = (whole_pixels._ring_bounds() + np.array([0, 0, 1, 1])).clip(0, (width, height, width, height))
        crops = []
        for (_, ring), (left, top, right, bottom) in zip_strict(whole_pixels._rings(), windows.tolist()):
            if left < right and top < bottom:
                pixels = np.zeros((bottom - top, right - left), np.uint8)
                cv2.fillPoly(pixels, [ring], (1,), offset=(-left, -top))
                crops.append(MaskCrop(pixels, top, left))
        return crops

    def without(self, cover: Polygons) -> tuple[Polygons, np.ndarray]:
        covers = [ring for _, ring in cover._rings()]
        near: dict[int, list[np.ndarray]] = {}
        for index, other in overlapping_pairs(self._ring_bounds(), cover._ring_bounds()).tolist():
            near.setdefault(index, []).append(covers[other])
        rings: list[_Ring] = []
        touched = np.zeros(len(self), bool)
        for index, (owner, ring) in enumerate(self._rings()):
            pieces = uncovered(ring, near[index]) if index in near else None
            if pieces is None:
                rings.append((owner, ring))
            else:
                rings += [(owner, piece) for piece in pieces]
                touched[owner] = True
        return self._with_rings(rings) if touched.any() else self, touched

    def restore(self, size: Size) -> Any:
        assert self.container is not None, 'outlines never leave their bitmaps'
        masks = []
        for rings, single in zip_strict(self.rings(), self.single.tolist()):
            if single and len(rings) > 1:
                rings = [joined(rings)]
            # PolygonMasks needs a ring for every mask, so mmdet too marks an empty one like this.
            masks.append([ring.flatten() for ring in rings] or [np.zeros(6)])
        return self.container(masks, *size)


def _subdivided(ring: np.ndarray) -> np.ndarray:
    """Add points along the edges, so that no piece is longer than ``_LONGEST_PIECE``."""
    edges = np.roll(ring, -1, axis=0) - ring
    counts = np.ceil(np.hypot(*edges.T) / _LONGEST_PIECE).clip(1, _MOST_PIECES).astype(int)
    starts = ring.repeat(counts, axis=0)
    pieces = (edges / counts[:, None]).repeat(counts, axis=0)
    along = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return starts + pieces * along[:, None]
