"""Render one picture on the host, in the dtype of its sources: with the compiled kernels, or else with OpenCV."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from torch import Tensor

from ..plan import Blend, Picture, Source, Stroke, as_window, compile_picture, compute, sources
from ..transport import Pool
from ._compiled import kernels_for
from ._planar import kernels_can_run, run_kernels
from ._raster import MAX_SOURCE, Raster

_scratch = Pool()


def render_array(picture: Picture) -> np.ndarray:
    """Return a new ``(H, W, C)`` array."""
    return render_source(picture).array


def render_source(picture: Picture) -> Source:
    """Return new pixels, as planes or interleaved, whichever is sooner made."""
    compute(picture, pixels_of)
    strokes = compile_picture(picture)
    like = next(sources(picture))
    if like.dtype == np.uint8 and like.channels == 3 and not as_window(strokes):
        planes = _scratch.array((3, *picture.size), like.dtype)
        if _compiled(strokes, planes):
            return Source.of_planes(planes)
    return Source(_with_opencv(picture, strokes, like), own=True)


def render_planes(picture: Picture, out: np.ndarray) -> None:
    """Write contiguous ``(C, H, W)`` planes."""
    compute(picture, pixels_of)
    run_strokes(picture, compile_picture(picture), out)


def run_strokes(picture: Picture, strokes: Sequence[Stroke], out: np.ndarray) -> None:
    """As :func:`render_planes`, for a picture that is compiled already."""
    if not _compiled(strokes, out):
        image = _view(strokes)
        split(_with_opencv(picture, strokes, next(sources(picture))) if image is None else image, out)


def split(image: np.ndarray, out: np.ndarray) -> None:
    """Copy an ``(H, W, C)`` image to ``(C, H, W)`` planes."""
    if image.dtype == out.dtype and image.dtype in (np.uint8, np.float32) and 1 < len(out) <= 4 and image.size:
        cv2.split(image, list(out))
    else:
        out[:] = image.transpose(2, 0, 1)


def pixels_of(picture: Picture) -> Tensor:
    """Return a picture as ``(C, H, W)``, for a computed node. A source isn't copied."""
    source = picture if isinstance(picture, Source) else Source(render_array(picture))
    return source.pixels.float() if source.dtype == np.float32 else source.pixels


def _compiled(strokes: Sequence[Stroke], out: np.ndarray) -> bool:
    """Render with the kernels, if they are there and can."""
    fits = len(out) == 3 and out.dtype == np.uint8 and out.flags.c_contiguous and max(out.shape) <= MAX_SOURCE
    kernels = kernels_for(out.size) if fits and kernels_can_run(strokes) else None
    if kernels is not None:
        run_kernels(strokes, out, kernels)
    return kernels is not None


def _view(strokes: Sequence[Stroke]) -> np.ndarray | None:
    """Return the part of a source that the strokes only copy."""
    window = as_window(strokes)
    if window is None or window.mirrored or window.upside_down:
        return None
    return window.source.array[window.rows, window.columns]


def _with_opencv(picture: Picture, strokes: Sequence[Stroke], like: Source) -> np.ndarray:
    if isinstance(picture, Blend):
        first, second = (_part(child, like) for child in picture.children)
        return cv2.addWeighted(first, 1 - picture.weight, second, picture.weight, 0).reshape(first.shape)
    image = np.empty((*picture.size, like.channels), like.dtype)
    Raster(picture.size).render(strokes, image)
    return image


def _part(picture: Picture, like: Source) -> np.ndarray:
    """The parts of a blend are often finished images, which needn't be copied first."""
    strokes = compile_picture(picture)
    image = _view(strokes)
    return _with_opencv(picture, strokes, like) if image is None else image
