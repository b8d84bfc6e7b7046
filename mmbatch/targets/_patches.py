"""The part of a bitmap mask that is set: how it is traced, and how it is drawn after moves."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch

from .._versions import zip_strict
from ..plan import Fill, Move, Paint, Picture, Projection, Region, Source, Stroke, Warp, compile_picture
from ..render import MAX_SOURCE, Raster
from ..structures import PackedMasks, Size

_TIE = 1 / 256  # Pixels. A sample on the very edge of a mask falls to one side, wherever the patch starts.


class Extent(NamedTuple):
    """The whole pixels that an outline spans, at least one, and how far along each of the four sides it touches."""

    box: tuple[int, ...]
    tips: tuple[int, ...]

    @classmethod
    def of(cls, points: np.ndarray, size: Size) -> Extent | None:
        """Return None for what a cut has left of a shape short of the first pixel's centre."""
        ends = points[[*points.argmin(axis=0), *points.argmax(axis=0)]].tolist()
        if min(ends[2][0], ends[3][1], size[1] - ends[0][0], size[0] - ends[1][1]) < 0.5:
            return None
        (left, right), (top, bottom) = _whole(ends[0][0], ends[2][0]), _whole(ends[1][1], ends[3][1])
        starts, stops = (top, left) * 2, (bottom, right) * 2
        places = ends[0][1], ends[1][0], ends[2][1], ends[3][0]
        tips = [
            min(max(int(place), start), stop - 1) - start for place, start, stop in zip_strict(places, starts, stops)
        ]
        return cls((left, top, right, bottom), tuple(tips))


def _whole(low: float, high: float) -> tuple[int, int]:
    start, stop, middle = math.ceil(low - 0.5 + _TIE), math.ceil(high - 0.5 + _TIE), int((low + high) / 2)
    return (start, stop) if start < stop else (middle, middle + 1)


@dataclass(eq=False)
class Patch:
    """A mask that is zero outside ``pixels``, whose corner is at ``top`` and ``left``."""

    pixels: np.ndarray
    top: int = 0
    left: int = 0

    @classmethod
    def of(cls, masks: PackedMasks, index: int) -> Patch:
        if masks.packed or masks.data.dtype not in (np.uint8, np.bool_):
            return cls(*masks.crop(index)).trimmed()
        return cls(masks.data[index].view(np.uint8)).trimmed()

    def trimmed(self) -> Patch:
        """Return a copy without empty margins, in a dtype that OpenCV can warp."""
        is_bytes = self.pixels.dtype == np.uint8
        x, y, width, height = cv2.boundingRect(self._flags()) if self.pixels.size else (0, 0, 0, 0)
        pixels = self.pixels[y : y + height, x : x + width].astype(np.uint8 if is_bytes else np.float32, order='C')
        return Patch(pixels, self.top + y, self.left + x)

    def _flags(self) -> np.ndarray:
        return self.pixels if self.pixels.dtype == np.uint8 else (self.pixels != 0).view(np.uint8)

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]

    def reaching(self, extent: Extent, value: float) -> Patch:
        """Return the mask with the bounds of ``extent``: where sampling fell short, its outermost point is set."""
        found = self.trimmed()
        if found.box == extent.box:
            return found
        left, top, right, bottom = extent.box
        pixels = np.zeros((bottom - top, right - left), found.pixels.dtype)
        part = found.pixels[max(top - found.top, 0) :, max(left - found.left, 0) :]
        place = pixels[max(found.top - top, 0) :, max(found.left - left, 0) :][: part.shape[0], : part.shape[1]]
        place[:] = part[: place.shape[0], : place.shape[1]]
        for side, along in zip_strict((pixels[:, 0], pixels[0], pixels[:, -1], pixels[-1]), extent.tips):
            if not side.any():
                side[along] = value
        return Patch(pixels, top, left)

    @cached_property
    def outline(self) -> list[np.ndarray]:
        """Rings along the edges of the pixels that are set. Those of holes run the other way round."""
        if not self.pixels.size:
            return []
        # OpenCV joins the centres of the outermost pixels. At twice the size, each of those has a corner to itself.
        doubled = cv2.resize(self._flags(), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        offset = 2 * self.left + 1, 2 * self.top + 1
        rings, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
        return [ring[:, 0] // 2 for ring in rings]


def draw_patches(patches: Sequence[Patch], size: Size, moves: Sequence[Move]) -> Iterator[Patch]:
    """Resample the masks of one image of ``size``, each once and only where it lands."""
    strokes = _compile(Source(torch.empty(1, *size, device='meta')), moves)
    if not strokes:
        return (Patch(patch.pixels[:0, :0]) for patch in patches)
    return _projected(patches, strokes[0]) if isinstance(strokes[0], Paint) else _bent(patches, size, moves)


def _compile(picture: Picture, moves: Sequence[Move]) -> list[Stroke]:
    for move in moves:
        picture = Warp(picture, move, None)
    return compile_picture(picture)


def _projected(patches: Sequence[Patch], stroke: Paint) -> Iterator[Patch]:
    region, forward = (
        stroke.region,
        Projection(Projection(stroke.matrix, stroke.source.size).inverse, stroke.source.size),
    )
    boxes = np.array([patch.box for patch in patches], np.float64)
    landings = np.ceil(forward.boxes(boxes) - (0.51, 0.51, 0.49, 0.49))
    windows = landings.clip(region[:2] * 2, region[2:4] * 2).astype(int).tolist()
    crossed = [False] * len(patches)
    if region.edges:
        corners, edges = forward.points(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]), np.array(region.edges)
        crossed = (corners @ edges[:, :2].T + edges[:, 2] < 0).any(axis=(1, 2)).tolist()
    for patch, (left, top, right, bottom), is_crossed in zip_strict(patches, windows, crossed):
        height, width = size = bottom - top, right - left
        if not (patch.pixels.size and height and width):
            yield Patch(patch.pixels[:0, :0])
            continue
        matrix = _translation(-patch.left, -patch.top) @ stroke.matrix @ _translation(left, top)
        pixels = _sample(patch.pixels, matrix, size)
        if is_crossed:
            inside = np.zeros((*size, 1), np.uint8)
            own_edges = tuple((a, b, c + a * left + b * top) for a, b, c in region.edges)
            Raster(size).render([Fill(0, Region(0, 0, width, height, own_edges), (1,))], inside)
            pixels = pixels * inside[..., 0]
        yield Patch(pixels, top, left)


def _translation(x: float, y: float) -> np.ndarray:
    return Projection.scaling((0, 0), left=x, top=y).matrix


def _sample(pixels: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
    """Return an image of ``size`` whose point ``p`` shows the pixel at ``matrix @ p``."""
    (a, b, x), (c, d, y), depth = matrix.tolist()
    affine = depth == [0, 0, 1]
    if affine and b == c == 0 and abs(a) == abs(d) == 1 and x % 1 == y % 1 == 0:
        left, top = int(x) - size[1] * (a < 0), int(y) - size[0] * (d < 0)
        part = pixels[top : top + size[0], left : left + size[1]][:: int(d)]
        return part if a > 0 else cv2.flip(part, 1)
    if max(pixels.shape) > MAX_SOURCE:  # The raster draws it in parts. It repeats the rim, so that must be empty.
        out, rimmed = np.empty((*size, 1), pixels.dtype), Source(np.pad(pixels, 1)[..., None])
        paint = Paint(
            0, Region(0, 0, size[1], size[0]), rimmed, _translation(1, 1) @ matrix @ _translation(-_TIE, -_TIE)
        )
        Raster(size).render([paint], out, cv2.INTER_NEAREST)
        return out[..., 0]
    # OpenCV puts pixel centres at whole numbers.
    matrix = _translation(-0.5, -0.5) @ matrix @ _translation(0.5 - _TIE, 0.5 - _TIE)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    if affine:
        return cv2.warpAffine(pixels, matrix[:2], size[::-1], flags=flags)
    return cv2.warpPerspective(pixels, matrix, size[::-1], flags=flags)


def _bent(patches: Sequence[Patch], size: Size, moves: Sequence[Move]) -> Iterator[Patch]:
    raster = Raster(moves[-1].size)  # It keeps where the grids send each pixel.
    for patch in patches:
        canvas = np.zeros(moves[-1].size, patch.pixels.dtype)
        if patch.pixels.size:
            place = Projection.scaling(size, left=patch.left, top=patch.top)
            strokes = _compile(Source(torch.from_numpy(patch.pixels[None])), (place, *moves))
            raster.render(strokes, canvas[..., None], cv2.INTER_NEAREST)
        yield Patch(canvas).trimmed()
