"""Render warped bitmap masks: each once, by its nearest pixels, and only where it lands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ..._utils import zip_strict
from ...structures import EMPTY_CROP, Box, MaskCrop, Size
from ..backends import MAX_SOURCE, Raster
from ..plan import (
    Fill,
    LazyImage,
    Matrix,
    Paint,
    Projection,
    Region,
    RenderOp,
    SourceImage,
    Warp,
    Warped,
    as_matrix,
    compile_image,
)
from ._boxes import box_corners

TIE = 1 / 256
"""Pixels. Samples are taken this far before the centres, so that one on the very edge of a mask always falls to the
same side."""

_SLACK = 0.01  # Pixels. More than TIE, so that a window has every pixel that may show its crop.


def resample(crops: Sequence[MaskCrop], size: Size, warps: Sequence[Warp]) -> list[MaskCrop]:
    """Return the crops of one image of ``size``, which are uint8 or float32, as ``warps`` leave them."""
    ops = _compile(SourceImage(torch.empty(1, *size, device='meta')), warps)
    if not ops:  # Nothing of the image shows.
        return [EMPTY_CROP] * len(crops)
    if isinstance(ops[0], Paint):
        return _projected(crops, ops[0])
    return _remapped(crops, size, warps)


def _compile(image: LazyImage, warps: Sequence[Warp]) -> list[RenderOp]:
    for warp in warps:
        image = Warped(image, warp, None)
    return compile_image(image)


def _projected(crops: Sequence[MaskCrop], paint: Paint) -> list[MaskCrop]:
    """Warp the crops as their image is warped.

    ``paint`` would render the image. Its matrix leads from the output to the source.
    """
    region = paint.region
    source_from_output = Projection(paint.matrix, paint.source.size)
    output_from_source = Projection(source_from_output.inverse, (region.bottom, region.right))
    boxes = np.array([crop.box for crop in crops], np.float64)

    landed = output_from_source.boxes(boxes) + np.array([-_SLACK, -_SLACK, _SLACK, _SLACK])
    windows = np.ceil(landed - 0.5).astype(int)  # The pixels whose centres lie in each box.
    windows = np.maximum(windows, (region.left, region.top) * 2)
    windows = np.minimum(windows, (region.right, region.bottom) * 2)

    crossed = np.zeros(len(crops), bool)
    if region.edges:  # A canvas on the way has cut the image along a slant.
        corners = output_from_source.points(box_corners(boxes))
        edges = np.array(region.edges)
        crossed = (corners @ edges[:, :2].T + edges[:, 2] < 0).any(axis=(1, 2))

    warped = []
    for crop, window, is_crossed in zip_strict(crops, windows.tolist(), crossed.tolist()):
        crop = _sample(crop, source_from_output, window)
        warped.append(_cut(crop, region) if is_crossed and crop.pixels.size else crop)
    return warped


def _cut(crop: MaskCrop, region: Region) -> MaskCrop:
    """Clear what lies beyond the slanted edges of ``region``."""
    height, width = crop.pixels.shape
    edges = tuple((a, b, c + a * crop.left + b * crop.top) for a, b, c in region.edges)
    inside = np.zeros((height, width, 1), np.uint8)
    Raster((height, width)).render([Fill(0, Region(0, 0, width, height, edges), (1,))], inside)
    return crop._replace(pixels=crop.pixels * inside[..., 0])


def _sample(crop: MaskCrop, source_from_output: Projection, window: Box) -> MaskCrop:
    """Return the part of the warped crop that lies in ``window`` of the output."""
    left, top, right, bottom = window
    if not crop.pixels.size or left >= right or top >= bottom:
        return EMPTY_CROP
    if source_from_output.upright:
        return _sample_upright(crop, source_from_output.rows, window)
    crop_from_window = (
        _translation(-crop.left, -crop.top) @ source_from_output.matrix @ _translation(left - TIE, top - TIE)
    )
    return MaskCrop(_warp(crop.pixels, crop_from_window, (bottom - top, right - left)), top, left)


def _sample_upright(crop: MaskCrop, source_from_output: Matrix, window: Box) -> MaskCrop:
    """Pick whole rows and columns, which is several times faster than a warp."""
    left, top, right, bottom = window
    (x_scale, _, x_shift), (_, y_scale, y_shift), _ = source_from_output
    height, width = crop.pixels.shape
    left, columns = _shown(left, right, x_scale, x_shift - crop.left, width)
    top, rows = _shown(top, bottom, y_scale, y_shift - crop.top, height)
    if not (len(columns) and len(rows)):
        return EMPTY_CROP
    if len(rows) < height:  # Columns are the dearer, so they are picked from the fewer rows.
        return MaskCrop(_pick_columns(crop.pixels[rows], columns, x_scale), top, left)
    return MaskCrop(_pick_columns(crop.pixels, columns, x_scale)[rows], top, left)


def _shown(start: int, stop: int, scale: float, shift: float, length: int) -> tuple[int, np.ndarray]:
    """Along one axis, return the first output pixel that shows a crop of ``length``, and which pixel each shows."""
    first = scale * (start + 0.5 - TIE) + shift
    places = np.arange(stop - start) * scale + first
    # The window's slack may reach past either end of the crop.
    while len(places) and not 0 <= places[0] < length:
        places = places[1:]
        start += 1
    while len(places) and not 0 <= places[-1] < length:
        places = places[:-1]
    return start, places.astype(np.intp)


def _pick_columns(pixels: np.ndarray, columns: np.ndarray, scale: float) -> np.ndarray:
    if scale == 1:
        return pixels[:, columns[0] : columns[-1] + 1]
    if scale == -1:
        return cv2.flip(pixels[:, columns[-1] : columns[0] + 1], 1)
    return cv2.transpose(cv2.transpose(pixels)[columns])  # numpy would copy each pixel on its own.


def _warp(pixels: np.ndarray, source_from_output: np.ndarray, size: Size) -> np.ndarray:
    height, width = size
    if max(pixels.shape) > MAX_SOURCE:
        # The raster renders it in parts. It repeats the outermost pixels, so those must be empty.
        rimmed = SourceImage(np.pad(pixels, 1)[..., None])
        paint = Paint(0, Region(0, 0, width, height), rimmed, as_matrix(_translation(1, 1) @ source_from_output))
        out = np.empty((height, width, 1), pixels.dtype)
        Raster(size).render([paint], out, cv2.INTER_NEAREST)
        return out[..., 0]
    # OpenCV puts pixel centres at whole numbers.
    matrix = _translation(-0.5, -0.5) @ source_from_output @ _translation(0.5, 0.5)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    if matrix[2].tolist() == [0, 0, 1]:
        return cv2.warpAffine(pixels, matrix[:2], (width, height), flags=flags)
    return cv2.warpPerspective(pixels, matrix, (width, height), flags=flags)


def _translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _remapped(crops: Sequence[MaskCrop], size: Size, warps: Sequence[Warp]) -> list[MaskCrop]:
    """Take the crops through warps that include a grid.

    A grid may send a crop anywhere, so each is rendered on the whole canvas.
    """
    raster = Raster(warps[-1].size)  # It keeps where the grids send each pixel.
    warped = []
    for crop in crops:
        canvas = np.zeros(warps[-1].size, crop.pixels.dtype)
        if crop.pixels.size:
            place = Projection.scaling(size, left=crop.left, top=crop.top)
            ops = _compile(SourceImage(crop.pixels[..., None]), (place, *warps))
            raster.render(ops, canvas[..., None], cv2.INTER_NEAREST)
        warped.append(MaskCrop.of(canvas))
    return warped


class Extent(NamedTuple):
    """A box of at least one pixel, and the pixels in which the outline touches its left, top, right and bottom."""

    box: Box
    tips: tuple[tuple[int, int], ...]
    """``(x, y)`` on the canvas."""

    @classmethod
    def of(cls, points: np.ndarray, size: Size) -> Extent | None:
        """Take the ``(P, 2)`` points of an outline that has been cut to a canvas of ``size``.

        Return None if they all lie within half a pixel of one edge of the canvas, where no pixel has its centre.
        """
        outermost = points[[*points.argmin(axis=0), *points.argmax(axis=0)]].tolist()
        leftmost, topmost, rightmost, bottommost = outermost
        x_min, _ = leftmost
        _, y_min = topmost
        x_max, _ = rightmost
        _, y_max = bottommost
        height, width = size
        if x_max < 0.5 or y_max < 0.5 or x_min > width - 0.5 or y_min > height - 0.5:
            return None
        left, right = _pixels_between(x_min, x_max)
        top, bottom = _pixels_between(y_min, y_max)
        tips = (
            (left, _pixel_at(leftmost[1], top, bottom)),
            (_pixel_at(topmost[0], left, right), top),
            (right - 1, _pixel_at(rightmost[1], top, bottom)),
            (_pixel_at(bottommost[0], left, right), bottom - 1),
        )
        return cls((left, top, right, bottom), tips)

    def fit(self, crop: MaskCrop, value: float) -> MaskCrop:
        """Return ``crop`` with just these bounds. On each side that sampling left empty, the tip gets ``value``."""
        crop = crop.trimmed()
        if crop.box == self.box:
            return crop
        left, top, right, bottom = self.box
        pixels = np.zeros((bottom - top, right - left), np.result_type(crop.pixels, value))
        fitted = MaskCrop(pixels, top, left)
        inside = crop.within(self.box)
        if inside.size:
            fitted.within(crop.box)[:] = inside
        sides = pixels[:, 0], pixels[0], pixels[:, -1], pixels[-1]
        for side, (x, y) in zip(sides, self.tips):
            if not side.any():
                pixels[y - top, x - left] = value
        return fitted


def _pixels_between(low: float, high: float) -> tuple[int, int]:
    """Return the start and stop of the pixels whose centres lie in a range, or else of the one at its middle."""
    start = math.ceil(low - 0.5 + TIE)
    stop = math.ceil(high - 0.5 + TIE)
    if start < stop:
        return start, stop
    middle = int((low + high) / 2)
    return middle, middle + 1


def _pixel_at(place: float, start: int, stop: int) -> int:
    return min(max(int(place), start), stop - 1)
