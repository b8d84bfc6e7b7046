"""Bitmap masks that follow a lazy image. Each is resampled once, at the end, and only where it is set.

Until then they are measured by their outlines, which are warped as polygons: sampling breaks up a thin mask, and a box
around the pieces would be short. A mask that has been ``fitted`` is rendered out to the bounds of its outline.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from ..._utils import zip_strict
from ...structures import CroppedMasks, MaskCrop, Size
from ..plan import Grid, Projection, Warp
from ._polygons import Polygons
from ._resampling import Extent, resample

T = TypeVar('T')


@dataclass(eq=False)
class _Shape:
    """A trimmed crop in a dtype that OpenCV can warp. It is traced once, however many mosaics show it."""

    crop: MaskCrop
    finer_outline: list[np.ndarray] | None = None
    """For a crop that was shrunk, the outline of the one that it was made from."""

    @classmethod
    def of(cls, crop: MaskCrop) -> _Shape:
        if crop.pixels.dtype != np.uint8:
            crop = crop._replace(pixels=crop.pixels.astype(np.float32))
        return cls(crop.trimmed())

    @cached_property
    def outline(self) -> list[np.ndarray]:
        return _trace(self.crop) if self.finer_outline is None else self.finer_outline


def _trace(crop: MaskCrop) -> list[np.ndarray]:
    """Return rings along the edges of the pixels that are set. Those of holes run the other way round."""
    if not crop.pixels.size:
        return []
    # OpenCV joins the centres of the outermost pixels. At twice the size, each of those has a corner to itself.
    columns = cv2.transpose(crop.flags).repeat(2, axis=0)
    doubled = cv2.transpose(columns).repeat(2, axis=0)
    offset = 2 * crop.left + 1, 2 * crop.top + 1
    rings, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    return [ring[:, 0] // 2 for ring in rings]


class _Measure(NamedTuple):
    extent: Extent | None
    """None if nothing is left of the mask."""
    area: float

    @classmethod
    def of_pixels(cls, crop: MaskCrop) -> _Measure:
        extent = Extent(crop.box, ()) if crop.pixels.size else None
        return cls(extent, int(np.count_nonzero(crop.pixels)))


class _Path(NamedTuple):
    """The size at which masks came, and their warps since. All the masks of one image share theirs."""

    size: Size
    warps: tuple[Warp, ...] = ()

    def then(self, warp: Warp) -> _Path:
        return _Path(self.size, (*self.warps, warp))

    def render(self, shapes: Sequence[_Shape]) -> list[MaskCrop]:
        crops = [shape.crop for shape in shapes]
        return resample(crops, self.size, self.warps) if self.warps else crops

    def outlines(self, shapes: Sequence[_Shape]) -> Polygons:
        if any(isinstance(warp, Grid) and warp.folds for warp in self.warps):  # No outline can follow a fold.
            return Polygons.traced([_trace(crop) for crop in self.render(shapes)])
        outlines = Polygons.traced([shape.outline for shape in shapes])
        for warp in self.warps:
            outlines = outlines.warped(warp, cut=True)
        return outlines

    def shrink(self, shapes: Sequence[_Shape]) -> list[_Shape]:
        """Return the shapes with the warps carried out. They keep their outlines, and so their boxes."""
        outlines = self.outlines(shapes).rings()
        return [_Shape(crop.trimmed(), outline) for crop, outline in zip_strict(self.render(shapes), outlines)]

    def measure(self, shapes: Sequence[_Shape]) -> list[_Measure]:
        if not self.warps and all(shape.finer_outline is None for shape in shapes):
            return [_Measure.of_pixels(shape.crop) for shape in shapes]
        canvas = self.warps[-1].size if self.warps else self.size
        outlines = self.outlines(shapes)
        extents = [Extent.of(np.concatenate(rings), canvas) if rings else None for rings in outlines.rings()]
        areas = outlines.areas().round(6).tolist()
        return [_Measure(extent, area) for extent, area in zip_strict(extents, areas)]


class _Row(NamedTuple):
    shape: _Shape
    path: _Path
    fit: _Measure | None = None
    """What it measured when it was fitted, if it hasn't been warped since."""


def _by_path(method: Callable[[_Path, list[_Shape]], list[T]], rows: Sequence[_Row]) -> list[T]:
    """Call a method of each path on all its shapes at once. Return the result for each row."""
    groups: dict[_Path, list[_Shape]] = {}
    for row in rows:
        groups.setdefault(row.path, []).append(row.shape)
    results = {path: iter(method(path, shapes)) for path, shapes in groups.items()}
    return [next(results[row.path]) for row in rows]


def _measure(rows: Sequence[_Row]) -> list[_Measure]:
    unfitted = iter(_by_path(_Path.measure, [row for row in rows if row.fit is None]))
    return [row.fit or next(unfitted) for row in rows]


def _render(rows: Sequence[_Row]) -> list[MaskCrop]:
    crops = _by_path(_Path.render, rows)
    for index, row in enumerate(rows):
        if row.fit and row.fit.extent:
            value = row.shape.crop.pixels.max(initial=1)
            crops[index] = row.fit.extent.fit(crops[index], value)
    return crops


def _bounds(measures: Sequence[_Measure]) -> np.ndarray:
    boxes = [extent.box if extent else (0, 0, 0, 0) for extent, _ in measures]
    return np.array(boxes, float).reshape(-1, 4)


@dataclass(frozen=True, eq=False)
class Bitmaps:
    """The column of bitmap masks for an image of ``image_size``. ``_masks.py`` says what its methods do."""

    rows: list[_Row]
    image_size: Size
    stride: int
    """The masks came this many times smaller than their image, and leave so."""
    hidden: bool
    """Whether each lacks what other objects cover, as in an overlap mask."""
    form: CroppedMasks
    """The masks as they came, without their rows."""

    @classmethod
    def of(cls, masks: CroppedMasks, image_size: Size, stride: int, hidden: bool) -> Bitmaps:
        path = _Path(masks.size)
        if masks.size != image_size and len(masks):
            path = path.then(Projection.resize(masks.size, image_size))
        rows = [_Row(_Shape.of(crop), path) for crop in masks.crops]
        return cls(rows, image_size, stride, hidden, replace(masks, crops=()))

    def _with(self, rows: list[_Row]) -> Bitmaps:
        return Bitmaps(rows, self.image_size, self.stride, self.hidden, self.form)

    def _with_crops(self, crops: Sequence[MaskCrop]) -> Bitmaps:
        here = _Path(self.image_size)
        return self._with([_Row(_Shape.of(crop), here) for crop in crops])

    @property
    def nbytes(self) -> int:
        return sum(row.shape.crop.pixels.nbytes for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, rows: np.ndarray) -> Bitmaps:
        return self._with([self.rows[row] for row in rows.tolist()])

    @staticmethod
    def cat(parts: Sequence[Bitmaps]) -> Bitmaps:
        return parts[0]._with([row for part in parts for row in part.rows])

    def warped(self, warp: Warp, cut: bool) -> Bitmaps:
        paths = {path: path.then(warp) for path in {row.path for row in self.rows}}
        rows = [_Row(row.shape, paths[row.path]) for row in self.rows]
        return Bitmaps(rows, warp.size, self.stride, self.hidden, self.form)

    def _filled(self) -> np.ndarray:
        return np.array([row.shape.crop.pixels.size > 0 for row in self.rows], bool)

    @property
    def _partial(self) -> bool:
        """Whether a mask may lack some of its object."""
        return self.hidden or self.stride > 1

    def whole(self, boxes: np.ndarray | None) -> np.ndarray:
        if not self._partial or boxes is None or boxes.shape[1] != 4:
            return self._filled()
        height, width = self.image_size
        boxes = boxes.clip(0, (width, height, width, height))
        bounds = np.array([row.shape.crop.box for row in self.rows]).reshape(-1, 4) * self.stride
        gaps = np.hstack([bounds[:, :2] - boxes[:, :2], boxes[:, 2:] - bounds[:, 2:]])
        return self._filled() & (gaps <= self.stride + 1).all(axis=1)

    def blank(self) -> np.ndarray:
        return np.zeros(len(self), bool) if self._partial else ~self._filled()

    def bounds(self) -> np.ndarray:
        return _bounds(_measure(self.rows))

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        measures = _measure(self.rows)
        bounds = _bounds(measures)
        areas = np.array([measure.area for measure in measures], float)
        # Sampling may miss a sliver altogether, so only its pixels can say whether the model gets an empty mask.
        half_perimeters = (bounds[:, 2:] - bounds[:, :2]).sum(axis=1)
        (slivers,) = ((areas > 0) & (areas < half_perimeters)).nonzero()
        areas[slivers] = [np.count_nonzero(crop.pixels) for crop in _render(self.select(slivers).rows)]
        return bounds, areas

    def fitted(self, which: np.ndarray) -> Bitmaps:
        (indices,) = which.nonzero()
        rows = list(self.rows)
        for index, measure in zip_strict(indices.tolist(), _measure(self.select(indices).rows)):
            rows[index] = rows[index]._replace(fit=measure)
        return self._with(rows)

    def rendered(self) -> Bitmaps:
        return self._with_crops(_render(self.rows))

    def detached(self) -> Bitmaps:
        pixels = math.prod(self.image_size)
        large = [index for index, row in enumerate(self.rows) if math.prod(row.path.size) > pixels]
        shrunk = _by_path(_Path.shrink, [self.rows[index] for index in large])
        here = _Path(self.image_size)
        rows = list(self.rows)
        for index, shape in zip_strict(large, shrunk):
            rows[index] = _Row(shape, here)
        return self._with(rows)

    def crops(self, size: Size) -> list[MaskCrop]:
        return _render(self.rows)

    def without(self, cover: Bitmaps) -> tuple[Bitmaps, np.ndarray]:
        covered = MaskCrop.union(_render(cover.rows), self.image_size)
        crops = _render(self.rows)
        touched = np.zeros(len(self), bool)
        for index, crop in enumerate(crops):
            pixels = crop.pixels * (covered.within(crop.box) == 0)
            touched[index] = np.count_nonzero(pixels) < np.count_nonzero(crop.pixels)
            crops[index] = crop._replace(pixels=pixels)
        return self._with_crops(crops), touched

    def restore(self, size: Size) -> CroppedMasks:
        height, width = size
        small = max(height // self.stride, 1), max(width // self.stride, 1)
        masks = self
        if self.stride > 1:
            masks = self.warped(Projection.scaling(small, 1 / self.stride, 1 / self.stride), cut=True)
        return replace(self.form, crops=_render(masks.rows), size=small)
