"""Render the patches of masks after moves: each once, by its nearest pixels, and only where it lands."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from .._versions import zip_strict
from ..plan import Fill, Move, Paint, Picture, Projection, Region, Source, Stroke, Warp, compile_picture
from ..render import MAX_SOURCE, Raster
from ..structures import EMPTY_PATCH, Box, Patch, Size
from ._boxes import box_corners

TIE = 1 / 256
"""Pixels. Samples are taken this far before the centres, so that one on the very edge of a mask always falls to the
same side."""

_SLACK = 0.01  # Pixels. More than TIE, so that a window has every pixel that may show its patch.


def resample(patches: Sequence[Patch], size: Size, moves: Sequence[Move]) -> list[Patch]:
    """Return the patches of one image of ``size``, which are uint8 or float32, as ``moves`` leave them."""
    strokes = _compile(Source(torch.empty(1, *size, device='meta')), moves)
    if not strokes:  # Nothing of the image shows.
        return [EMPTY_PATCH] * len(patches)
    if isinstance(strokes[0], Paint):
        return _projected(patches, strokes[0])
    return _bent(patches, size, moves)


def _compile(picture: Picture, moves: Sequence[Move]) -> list[Stroke]:
    for move in moves:
        picture = Warp(picture, move, None)
    return compile_picture(picture)


def _projected(patches: Sequence[Patch], paint: Paint) -> list[Patch]:
    """``paint`` would render the image. Its matrix leads from the output to the source."""
    region = paint.region
    source_from_output = Projection(paint.matrix, paint.source.size)
    output_from_source = Projection(source_from_output.inverse, (region.bottom, region.right))
    boxes = np.array([patch.box for patch in patches], np.float64)

    landed = output_from_source.boxes(boxes) + np.array([-_SLACK, -_SLACK, _SLACK, _SLACK])
    windows = np.ceil(landed - 0.5).astype(int)  # The pixels whose centres lie in each box.
    windows = np.maximum(windows, (region.left, region.top) * 2)
    windows = np.minimum(windows, (region.right, region.bottom) * 2)

    crossed = np.zeros(len(patches), bool)
    if region.edges:  # A canvas on the way has cut the image along a slant.
        corners = output_from_source.points(box_corners(boxes))
        edges = np.array(region.edges)
        crossed = (corners @ edges[:, :2].T + edges[:, 2] < 0).any(axis=(1, 2))

    moved = []
    for patch, window, is_crossed in zip_strict(patches, windows.tolist(), crossed.tolist()):
        patch = _sample(patch, source_from_output, window)
        moved.append(_cut(patch, region) if is_crossed and patch.pixels.size else patch)
    return moved


def _cut(patch: Patch, region: Region) -> Patch:
    """Clear what lies beyond the slanted edges of ``region``."""
    height, width = patch.pixels.shape
    edges = tuple((a, b, c + a * patch.left + b * patch.top) for a, b, c in region.edges)
    inside = np.zeros((height, width, 1), np.uint8)
    Raster((height, width)).render([Fill(0, Region(0, 0, width, height, edges), (1,))], inside)
    return patch._replace(pixels=patch.pixels * inside[..., 0])


def _sample(patch: Patch, source_from_output: Projection, window: Box) -> Patch:
    """Return the part of the moved patch that lies in ``window`` of the output."""
    left, top, right, bottom = window
    if not patch.pixels.size or left >= right or top >= bottom:
        return EMPTY_PATCH
    if source_from_output.upright:
        return _sample_upright(patch, source_from_output.matrix, window)
    patch_from_window = (
        _translation(-patch.left, -patch.top) @ source_from_output.matrix @ _translation(left - TIE, top - TIE)
    )
    return Patch(_warp(patch.pixels, patch_from_window, (bottom - top, right - left)), top, left)


def _sample_upright(patch: Patch, source_from_output: np.ndarray, window: Box) -> Patch:
    """Pick whole rows and columns, which is several times faster than a warp."""
    left, top, right, bottom = window
    (x_scale, _, x_shift), (_, y_scale, y_shift), _ = source_from_output.tolist()
    height, width = patch.pixels.shape
    left, columns = _shown(left, right, x_scale, x_shift - patch.left, width)
    top, rows = _shown(top, bottom, y_scale, y_shift - patch.top, height)
    if not (len(columns) and len(rows)):
        return EMPTY_PATCH
    if len(rows) < height:  # Columns are the dearer, so they are picked from the fewer rows.
        return Patch(_pick_columns(patch.pixels[rows], columns, x_scale), top, left)
    return Patch(_pick_columns(patch.pixels, columns, x_scale)[rows], top, left)


def _shown(start: int, stop: int, scale: float, shift: float, length: int) -> tuple[int, np.ndarray]:
    """Along one axis, return the first output pixel that shows a patch of ``length``, and which pixel each shows."""
    first = scale * (start + 0.5 - TIE) + shift
    places = np.arange(stop - start) * scale + first
    # The window's slack may reach past either end of the patch.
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
        rimmed = Source(np.pad(pixels, 1)[..., None])
        paint = Paint(0, Region(0, 0, width, height), rimmed, _translation(1, 1) @ source_from_output)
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


def _bent(patches: Sequence[Patch], size: Size, moves: Sequence[Move]) -> list[Patch]:
    """A grid may send a patch anywhere, so each is rendered on the whole canvas."""
    raster = Raster(moves[-1].size)  # It keeps where the grids send each pixel.
    moved = []
    for patch in patches:
        canvas = np.zeros(moves[-1].size, patch.pixels.dtype)
        if patch.pixels.size:
            place = Projection.scaling(size, left=patch.left, top=patch.top)
            strokes = _compile(Source(patch.pixels[..., None]), (place, *moves))
            raster.render(strokes, canvas[..., None], cv2.INTER_NEAREST)
        moved.append(Patch.of(canvas))
    return moved
