"""Bitmap masks under a plan. Each is resampled once, at the end, and only where it is set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ..plan import Move, Picture, Projection, Source, Warp, compile_picture
from ..render import Raster
from ..structures import LazyMasks, PackedMasks, Size


class _Row(NamedTuple):
    masks: PackedMasks
    position: int
    moves: tuple[Move, ...]


@dataclass(eq=False)
class Bitmaps(LazyMasks):
    """Masks for an image of ``image_size``, which are written out ``stride`` times smaller than it."""

    rows: list[_Row]
    image_size: Size
    stride: int
    dtype: np.dtype
    container: type

    @classmethod
    def of(cls, masks: PackedMasks, image_size: Size, stride: int) -> Bitmaps:
        moves = () if masks.size == image_size or not len(masks) else (Projection.resize(masks.size, image_size),)
        return cls(
            [_Row(masks, row, moves) for row in range(len(masks))], image_size, stride, masks.dtype, masks.container
        )

    @property
    def size(self) -> Size:  # type: ignore[override]
        return max(self.image_size[0] // self.stride, 1), max(self.image_size[1] // self.stride, 1)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, rows: np.ndarray) -> Bitmaps:
        return replace(self, rows=[self.rows[row] for row in rows.tolist()])

    @staticmethod
    def cat(parts: Sequence[Bitmaps]) -> Bitmaps:
        return replace(parts[0], rows=[row for part in parts for row in part.rows])

    def moved(self, move: Move, cut: bool) -> Bitmaps:
        rows = [_Row(masks, position, (*moves, move)) for masks, position, moves in self.rows]
        return replace(self, rows=rows, image_size=move.size)

    def on_canvas(self, size: Size) -> Bitmaps:
        """Say how large the image is. Masks with no rows aren't moved along with it."""
        return replace(self, image_size=size)

    def filled(self) -> np.ndarray:
        """Tell which masks came with a pixel set."""
        return np.array([row.masks.data[row.position].max(initial=0) != 0 for row in self.rows], bool)

    def span(self, boxes: np.ndarray) -> np.ndarray:
        """Tell which masks, as they came, reach all four sides of their box as nearly as their stride allows."""
        bounds = np.full((len(self), 4), np.nan)
        for row, out in zip(self.rows, bounds, strict=True):
            part, top, left = row.masks.crop(row.position)
            if part.size:
                x, y, width, height = cv2.boundingRect((part != 0).view(np.uint8))
                out[:] = left + x, top + y, left + x + width, top + y + height
        return ((bounds * self.stride - boxes) * (1, 1, -1, -1) <= self.stride + 1).all(axis=1)

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``(N, 4)`` bounds and ``(N,)`` areas, in the image's pixels."""
        bounds, areas = np.zeros((len(self), 4)), np.zeros(len(self))
        raster, mask = Raster(self.image_size), np.zeros(self.image_size, np.uint8)
        for index, row in enumerate(self.rows):
            _draw(row, raster, mask, as_flags=True)
            left, top, width, height = cv2.boundingRect(mask)
            window = mask[top : top + height, left : left + width]
            bounds[index], areas[index] = (left, top, left + width, top + height), np.count_nonzero(window)
            window.fill(0)
        return bounds, areas

    def write(self, out: np.ndarray) -> None:
        height, width = self.size
        shrink = () if self.stride == 1 else (Projection.scaling(self.size, 1 / self.stride, 1 / self.stride),)
        raster = Raster(self.size)
        for row, mask in zip(self.rows, out.view(np.uint8) if out.dtype == np.bool_ else out, strict=True):
            mask.fill(0)
            _draw(row._replace(moves=row.moves + shrink), raster, mask[:height, :width], out.dtype == np.bool_)


def _draw(row: _Row, raster: Raster, out: np.ndarray, as_flags: bool) -> None:
    part, top, left = row.masks.crop(row.position)
    if part.size == 0:
        return
    if as_flags or part.dtype == np.bool_:
        part = (part != 0).view(np.uint8)
    source = Source(torch.from_numpy(np.array(part[None], order='C')))
    picture: Picture = Warp(source, Projection.scaling(row.masks.size, left=left, top=top), None)
    for move in row.moves:
        picture = Warp(picture, move, None)
    canvas = out if out.dtype == source.array.dtype else np.zeros(out.shape, source.array.dtype)
    raster.draw(compile_picture(picture), canvas[..., None], cv2.INTER_NEAREST)
    if canvas is not out:
        out[:] = canvas
