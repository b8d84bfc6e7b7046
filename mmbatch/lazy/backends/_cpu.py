"""Render a batch on the CPU: in the sources' dtype, and then in one pass to normalised floats."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ..._utils import zip_strict
from ...structures import as_array
from ..plan import Blend, LazyImage, RenderOp, Shared, SourceImage, as_window, compile_image, compute, sources
from ._compiled import kernels_for
from ._host import pixels_of, run_ops
from ._normalization import Normalization

Planes = Any
"""A ``(C, H, W)`` array, or a sequence of its channels."""

_OPENCV_READS = (np.dtype(np.uint8), np.dtype(np.float32))


class _FloatConversion:
    """Writes finished pixels as normalised floats."""

    def __init__(self, normalization: Normalization, values_of_image: int) -> None:
        self._pad_value = normalization.pad_value
        self._channels = list(zip_strict(normalization.order, normalization.mean, normalization.std))
        # One pass multiplies instead of dividing, which is within 1e-5 while results stay below 32.
        self._may_multiply = [
            max(abs(mean), 255) < 16 * abs(std) or (mean, std) == (0, 1) for _, mean, std in self._channels
        ]
        self._kernels = kernels_for(values_of_image) if all(self._may_multiply) else None

    def write(self, first: Planes, second: Planes, out: np.ndarray) -> None:
        """Write the mean of two images, which may be the same, into the top left of ``(C, H, W)``, and pad the rest."""
        if first is second and self._with_kernel(first, out):
            return
        height, width = size = first[0].shape
        if out.shape[1:] != size:
            out[:, height:] = self._pad_value
            out[:, :height, width:] = self._pad_value
            out = out[:, :height, :width]
        is_interleaved = out.strides[0] == out.itemsize and len(out) > 1 and size != (1, 1)
        if not is_interleaved:
            self._write_planes(first, second, out)
            return
        planes = np.empty(out.shape, np.float32)
        self._write_planes(first, second, planes)
        if len(out) <= 4:
            cv2.merge(list(planes), out.transpose(1, 2, 0))
        else:
            out[:] = planes

    def _with_kernel(self, planes: Planes, out: np.ndarray) -> bool:
        kernels = self._kernels
        if kernels is None or not kernels.can_convert(planes[0], out[0]):
            return False
        for channel, (source, mean, std) in enumerate(self._channels):
            kernels.to_float(planes[source], out[channel], 1 / std, -mean / std, self._pad_value)
        return True

    def _write_planes(self, first: Planes, second: Planes, out: np.ndarray) -> None:
        for channel, (source, mean, std) in enumerate(self._channels):
            one = first[source]
            other = one if second is first else second[source]
            target = out[channel]
            if self._may_multiply[channel] and one.dtype in _OPENCV_READS:
                cv2.addWeighted(one, 0.5 / std, other, 0.5 / std, -mean / std, target, cv2.CV_32F)
            else:
                values = one if one is other else np.add(one, other, dtype=np.float32) / 2
                np.subtract(values, mean, out=target, dtype=np.float32, casting='unsafe')
                target /= std


def render(lazy_images: Sequence[LazyImage], normalization: Normalization, out: Tensor) -> None:
    """Render each image into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    floats = out if out.dtype == torch.float32 else torch.empty_like(out, dtype=torch.float32)
    images = floats.numpy()
    threads = min(torch.get_num_threads(), len(lazy_images))
    conversion = _FloatConversion(normalization, images[0].size)

    # Torch is slow to enter after a conversion has passed through the processor's caches, so the views are taken first.
    finished = {image: _as_numbers(image.pixels) for image in lazy_images if isinstance(image, SourceImage)}

    def work(start: int) -> None:
        for index in range(start, len(lazy_images), threads):
            image = lazy_images[index]
            if isinstance(image, SourceImage):
                planes = _split(finished[image])
                conversion.write(planes, planes, images[index])
            else:
                conversion.write(*_mean_of(image), images[index])

    if threads == 1:
        work(0)
    else:
        with ThreadPoolExecutor(threads) as pool:  # The kernels, OpenCV and numpy release the GIL.
            others = pool.map(work, range(1, threads))
            work(0)
            list(others)
    if floats is not out:
        out.copy_(floats)


def _mean_of(image: LazyImage) -> tuple[Planes, Planes]:
    """Return two images whose mean is the image. A plain mean at the very end costs nothing in the conversion."""
    compute(image, pixels_of)
    if isinstance(image, Blend) and image.weight == 0.5:
        return _planes(image.children[0]), _planes(image.children[1])
    planes = _planes(image)
    return planes, planes


def _planes(image: LazyImage) -> Planes:
    """Return the image's channels, which are views of its source where possible."""
    if isinstance(image, SourceImage):
        return _split(_as_numbers(image.pixels))
    ops = compile_image(image, _render_shared)
    window = as_window(ops)
    if window is None or window.upside_down or (window.mirrored and window.pixels.dtype != torch.uint8):
        return _rendered(image, ops)
    planes = _split(_as_numbers(window.pixels))
    return [cv2.flip(plane, 1) for plane in planes] if window.mirrored else planes


def _as_numbers(pixels: Tensor) -> np.ndarray:
    return as_array(pixels.float() if pixels.dtype == torch.bfloat16 else pixels)


def _split(image: np.ndarray) -> Planes:
    interleaved = image.strides[0] == image.itemsize and 1 < len(image) <= 4 and image.dtype in (np.uint8, np.float32)
    return cv2.split(image.transpose(1, 2, 0)) if interleaved else image


def _rendered(image: LazyImage, ops: list[RenderOp]) -> np.ndarray:
    like = next(sources(image))
    planes = np.empty((like.channels, *image.size), like.dtype)
    run_ops(image, ops, planes)
    return planes


def _render_shared(shared: Shared) -> SourceImage:
    if shared.rendered is None:
        shared.rendered = SourceImage.of_planes(_rendered(shared, compile_image(shared.child, _render_shared)))
    return shared.rendered
