"""Bitmap masks under a plan. Each is resampled once, at the end, and only where it is set.

Until then they are measured by their outlines, which move as polygons do: sampling breaks up a thin mask, and a box
that was fitted to the pieces would be short. Once a box is fitted, its mask is drawn out to it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._versions import zip_strict
from ..plan import Grid, Move, Projection, Stencil
from ..structures import LazyMasks, PackedMasks, Size
from ._patches import Extent, Patch, draw_patches
from ._polygons import Polygons
from ._unread_masks import unread


class _Path(NamedTuple):
    """The size at which masks came, and their moves since. All the masks of one image share theirs."""

    size: Size
    moves: tuple[Move, ...] = ()

    def then(self, move: Move) -> _Path:
        return _Path(self.size, (*self.moves, move))

    def draw(self, patches: Sequence[Patch]) -> Iterable[Patch]:
        return draw_patches(patches, *self) if self.moves else patches

    def outlines(self, patches: Sequence[Patch]) -> Polygons:
        moves = self.moves
        if any(isinstance(move, Grid) and move.folds for move in moves):  # No outline can follow a fold.
            patches, moves = list(self.draw(patches)), ()
        outlines = Polygons.traced([patch.outline for patch in patches])
        for move in moves:
            outlines = outlines.moved(move, cut=True)
        return outlines


@dataclass(eq=False)
class _Row:
    patch: Patch
    path: _Path
    area: float | None = None
    """Within its outline, once that has been measured. There is an ``extent`` then, unless nothing is left."""
    extent: Extent | None = None
    fitted: bool = False

    @classmethod
    def counted(cls, patch: Patch, size: Size) -> _Row:
        """Return the row of a trimmed patch that lies where it will show, and so needs no outline to be measured."""
        extent = Extent(patch.box, (0, 0, 0, 0)) if patch.pixels.size else None
        return cls(patch, _Path(size), int(np.count_nonzero(patch.pixels)), extent)


def _by_path(rows: Iterable[_Row]) -> Iterator[tuple[_Path, list[_Row], list[Patch]]]:
    groups: dict[_Path, list[_Row]] = {}
    for row in rows:
        groups.setdefault(row.path, []).append(row)
    return ((path, group, [row.patch for row in group]) for path, group in groups.items())


def _drawn(rows: Iterable[_Row]) -> Iterator[tuple[_Row, Patch]]:
    for path, group, patches in _by_path(rows):
        for row, patch in zip_strict(group, path.draw(patches)):
            yield (
                row,
                patch.reaching(row.extent, row.patch.pixels.max(initial=1)) if row.fitted and row.extent else patch,
            )


@dataclass(eq=False)
class Bitmaps(LazyMasks):
    """Masks for an image of ``image_size``, which are written out ``stride`` times smaller than it."""

    rows: list[_Row]
    image_size: Size
    stride: int
    dtype: np.dtype
    container: type
    came_unread: bool = False

    @classmethod
    def of(cls, masks: PackedMasks, image_size: Size, stride: int) -> Bitmaps:
        path = _Path(masks.size)
        if masks.size != image_size and len(masks):
            path = path.then(Projection.resize(masks.size, image_size))
        rows = [_Row(Patch.of(masks, index), path) for index in range(len(masks))]
        return cls(rows, image_size, stride, masks.dtype, masks.container)

    @property
    def size(self) -> Size:  # type: ignore[override]
        return max(self.image_size[0] // self.stride, 1), max(self.image_size[1] // self.stride, 1)

    @property
    def nbytes(self) -> int:
        return sum(row.patch.pixels.nbytes for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, rows: np.ndarray) -> Bitmaps:
        return replace(self, rows=[self.rows[row] for row in rows.tolist()])

    @staticmethod
    def cat(parts: Sequence[Bitmaps]) -> Bitmaps:
        return replace(parts[0], rows=[row for part in parts for row in part.rows])

    def moved(self, move: Move, cut: bool) -> Bitmaps:
        paths = {path: path.then(move) for path in {row.path for row in self.rows}}
        return replace(self, rows=[_Row(row.patch, paths[row.path]) for row in self.rows], image_size=move.size)

    def on_canvas(self, size: Size) -> Bitmaps:
        """Say how large the image is. Masks with no rows aren't moved along with it."""
        return replace(self, image_size=size)

    def detached(self) -> Bitmaps:
        """Draw the masks that came from a larger image. They keep their outlines, and so their boxes."""
        large = (row for row in self.rows if math.prod(row.path.size) > math.prod(self.image_size))
        here, drawn = _Path(self.image_size), {}
        for path, group, patches in _by_path(large):
            for row, patch, outline in zip_strict(group, path.draw(patches), path.outlines(patches).rings()):
                drawn[row] = _Row(patch.trimmed(), here)
                drawn[row].patch.outline = outline
        return replace(self, rows=[drawn.get(row, row) for row in self.rows])

    def drawn(self) -> Bitmaps:
        """Return the masks with their moves carried out."""
        rows = {row: _Row.counted(patch.trimmed(), self.image_size) for row, patch in _drawn(self.rows)}
        return replace(self, rows=[rows[row] for row in self.rows])

    def stencils(self, size: Size) -> list[Stencil]:
        """Return masks that are already ``drawn`` as stencils."""
        return [Stencil((row.patch.pixels != 0).view(np.uint8), row.patch.top, row.patch.left) for row in self.rows]

    def without(self, cover: Bitmaps) -> tuple[Bitmaps, np.ndarray]:
        """Return what a ``drawn`` cover leaves of the masks, and which of them lost something."""
        rows, stencils, touched = self.drawn().rows, cover.stencils(self.image_size), np.zeros(len(self), bool)
        for index, row in enumerate(rows):
            left = Stencil(row.patch.pixels.copy(), row.patch.top, row.patch.left)
            for stencil in stencils:
                if (part := left.within(stencil.box)).size:
                    part *= stencil.within(left.box) == 0
            if np.count_nonzero(left.pixels) != row.area:
                rows[index], touched[index] = _Row.counted(Patch(*left).trimmed(), self.image_size), True
        return replace(self, rows=rows), touched

    def filled(self) -> np.ndarray:
        """Tell which masks came with a pixel set."""
        return np.array([row.patch.pixels.size > 0 for row in self.rows], bool)

    def span(self, boxes: np.ndarray) -> np.ndarray:
        """Tell which masks, as they came, reach all four sides of their box as nearly as their stride allows."""
        bounds = np.array([row.patch.box for row in self.rows]).reshape(-1, 4)
        return self.filled() & ((bounds * self.stride - boxes) * (1, 1, -1, -1) <= self.stride + 1).all(axis=1)

    def _measured(self) -> np.ndarray:
        for path, group, patches in _by_path(row for row in self.rows if row.area is None):
            outlines = path.outlines(patches)
            for row, rings, area in zip_strict(group, outlines.rings(), outlines.areas().round(6).tolist()):
                row.area, row.extent = area, Extent.of(np.concatenate(rings), self.image_size) if rings else None
        return np.array([row.extent.box if row.extent else (0, 0, 0, 0) for row in self.rows], float).reshape(-1, 4)

    def bounds(self) -> np.ndarray:
        """Return the ``(N, 4)`` bounds that the masks will be drawn with, in the image's pixels."""
        for row in self.rows:
            row.fitted = True
        return self._measured()

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``(N, 4)`` bounds and ``(N,)`` areas, in the image's pixels."""
        bounds = self._measured()
        areas = np.array([row.area for row in self.rows], float)
        # Sampling may miss a sliver altogether, so only its pixels can say whether the model gets an empty mask.
        thin = (areas > 0) & (areas < (bounds[:, 2:] - bounds[:, :2]).sum(axis=1))
        slivers = {self.rows[index]: index for index in thin.nonzero()[0]}
        for row, patch in _drawn(slivers):
            areas[slivers[row]] = np.count_nonzero(patch.pixels)
        return bounds, areas

    def crops(self) -> Iterator[tuple[int, np.ndarray, int, int]]:
        """Draw each mask: yield its index, and the part outside which it is zero with its top and left."""
        shrink = Projection.scaling(self.size, 1 / self.stride, 1 / self.stride)
        masks = self if self.stride == 1 else self.moved(shrink, cut=True)
        places: dict[_Row, list[int]] = {}  # A mosaic may show one image twice.
        for index, row in enumerate(masks.rows):
            places.setdefault(row, []).append(index)
        for row, patch in _drawn(places):
            for index in places[row]:
                yield index, patch.pixels, patch.top, patch.left

    def restore(self) -> Any:
        if self.came_unread and all(row.patch.pixels.max(initial=0) <= 1 for row in self.rows):
            crops = {index: (pixels, top, left) for index, pixels, top, left in self.crops()}
            return unread([crops[index] for index in range(len(self))], self.size, self.container)
        return super().restore()

    def write(self, out: np.ndarray) -> None:
        for index, pixels, top, left in self.crops():
            out[index].fill(0)
            out[index, top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
