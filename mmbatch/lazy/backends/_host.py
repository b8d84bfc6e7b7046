"""Render one lazy image on the host, now or when a collate asks: with the kernels, or else with OpenCV."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ..._utils import Pool
from ...structures import Deferred, DeferredPlanes
from ..plan import Blend, LazyImage, RenderOp, SourceImage, as_window, compile_image, compute, sources, uncomputed
from ._compiled import kernels_for
from ._opencv import Raster
from ._planar import KernelProgram

_scratch = Pool()


def render_array(image: LazyImage) -> np.ndarray:
    """Return a new ``(H, W, C)`` array."""
    return render_source(image).array


def render_source(image: LazyImage) -> SourceImage:
    """Return new pixels, as planes or interleaved, whichever is sooner made."""
    compute(image, pixels_of)
    ops = compile_image(image)
    like = next(sources(image))
    shape = (like.channels, *image.size)
    program = None if as_window(ops) else KernelProgram.of(ops, shape, like.dtype)
    if program is not None:
        planes = _scratch.array(shape, like.dtype)
        program.run(planes)
        return SourceImage.of_planes(planes)
    return SourceImage(_with_opencv(image, ops, like), own=True)


def render_planes(image: LazyImage, out: np.ndarray, program: KernelProgram | None = None) -> None:
    """Write ``(C, H, W)`` planes. ``program`` is the image's, if it has been made already."""
    if program is not None and out.flags.c_contiguous:
        program.run(out)
    else:
        compute(image, pixels_of)
        run_ops(image, compile_image(image), out)


def run_ops(lazy_image: LazyImage, ops: Sequence[RenderOp], out: np.ndarray) -> None:
    """As :func:`render_planes`, for an image that is compiled already."""
    program = KernelProgram.of(ops, out.shape, out.dtype) if out.flags.c_contiguous else None
    if program is not None:
        program.run(out)
    else:
        image = _view(ops)
        split(_with_opencv(lazy_image, ops, next(sources(lazy_image))) if image is None else image, out)


def split(image: np.ndarray, out: np.ndarray) -> None:
    """Copy an ``(H, W, C)`` image to ``(C, H, W)`` planes."""
    if image.dtype == out.dtype and image.dtype in (np.uint8, np.float32) and 1 < len(out) <= 4 and image.size:
        cv2.split(image, list(out))
    else:
        out[:] = image.transpose(2, 0, 1)


def pixels_of(image: LazyImage) -> Tensor:
    """Return an image as ``(C, H, W)``, for a computed node. A source isn't copied."""
    source = image if isinstance(image, SourceImage) else SourceImage(render_array(image))
    return source.pixels.float() if source.dtype == np.float32 else source.pixels


def _view(ops: Sequence[RenderOp]) -> np.ndarray | None:
    """Return the part of a source that the ops only copy."""
    window = as_window(ops)
    if window is None or window.mirrored or window.upside_down:
        return None
    return window.source.array[window.rows, window.columns]


def _with_opencv(lazy_image: LazyImage, ops: Sequence[RenderOp], like: SourceImage) -> np.ndarray:
    if isinstance(lazy_image, Blend):
        first, second = (_part(child, like) for child in lazy_image.children)
        return cv2.addWeighted(first, 1 - lazy_image.weight, second, lazy_image.weight, 0).reshape(first.shape)
    image = np.empty((*lazy_image.size, like.channels), like.dtype)
    Raster(lazy_image.size).render(ops, image)
    return image


def _part(lazy_image: LazyImage, like: SourceImage) -> np.ndarray:
    """Render one part of a blend. The parts of a blend are often finished images, which needn't be copied first."""
    ops = compile_image(lazy_image)
    image = _view(ops)
    return _with_opencv(lazy_image, ops, like) if image is None else image


class Unrendered(Deferred):
    """A lazy image in ``results``, which becomes an ``(H, W, C)`` array of uint8 or float32 if a step reads it."""

    def __init__(self, image: LazyImage, channels: int, dtype: np.dtype) -> None:
        self.image = image
        self.channels = channels
        self.dtype = dtype

    def make(self) -> np.ndarray:
        return render_array(self.image)


class UnrenderedPlanes(DeferredPlanes):
    """A packed lazy image, which becomes a ``(C, H, W)`` tensor in memory from ``pool``."""

    def __init__(self, image: Unrendered, pool: Pool) -> None:
        self._image = image
        self._pool = pool
        self.shape = (image.channels, *image.image.size)
        self.dtype = torch.uint8 if image.dtype == np.uint8 else torch.float32
        self._program = None
        # Compiling is faster now than between two renders.
        if image.dtype == np.uint8 and kernels_for(math.prod(self.shape)) and not uncomputed(image.image):
            self._program = KernelProgram.of(compile_image(image.image), self.shape, image.dtype)

    def write(self, out: np.ndarray) -> None:
        render_planes(self._image.image, out, self._program)

    def make(self) -> Tensor:
        planes = self._pool.array(self.shape, self._image.dtype)
        self.write(planes)
        return torch.from_numpy(planes)
