"""The CPU renderer: OpenCV on the sources' dtype, and then one conversion into the output."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from .._versions import UINT16, zip_strict
from ..plan import Blend, Picture, Shared, Source, Stroke, as_window, compile_picture, compute, sources
from ._normalization import Normalization
from ._raster import Raster


def render(pictures: Sequence[Picture], normalization: Normalization, out: Tensor) -> None:
    """Draw each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    floats = out if out.dtype == torch.float32 else torch.empty_like(out, dtype=torch.float32)
    images = floats.numpy()
    threads = min(torch.get_num_threads(), len(pictures))

    def work(start: int) -> None:
        for index in range(start, len(pictures), threads):
            picture = pictures[index]
            compute(picture, _pixels)
            # A plain mean at the very end costs nothing as part of the conversion.
            parts = picture.children if isinstance(picture, Blend) and picture.weight == 0.5 else (picture,)
            _convert([_planes(part) for part in parts], normalization, images[index])

    with ThreadPoolExecutor(threads) as pool:  # OpenCV and numpy release the GIL.
        others = pool.map(work, range(1, threads))
        work(0)
        list(others)
    if floats is not out:
        out.copy_(floats)


def render_array(picture: Picture) -> np.ndarray:
    """Return a picture whose sources are on the host as a new ``(H, W, C)`` array, in their dtype."""
    compute(picture, _pixels)
    if isinstance(picture, Blend):  # Its parts are often finished images, which needn't be copied first.
        first, second = map(_array, picture.children)
        return cv2.addWeighted(first, 1 - picture.weight, second, picture.weight, 0).reshape(first.shape)
    return _draw(compile_picture(picture), picture)


def _array(picture: Picture) -> np.ndarray:
    """Return the pixels, as a view of the source where they are a part of it."""
    window = as_window(strokes := compile_picture(picture))
    if window is None or window.mirrored or window.upside_down:
        return _draw(strokes, picture)
    return window.source.array[window.rows, window.columns]


def _pixels(picture: Picture) -> Tensor:
    if not isinstance(picture, Source):
        return Source(render_array(picture)).pixels
    return picture.pixels if picture.pixels.dtype in (torch.uint8, UINT16) else picture.pixels.float()


def _planes(picture: Picture) -> Sequence[np.ndarray]:
    """Return the picture's channels, which are views of its source where possible."""
    if isinstance(picture, Source):
        return _split(picture.pixels)
    strokes = compile_picture(picture, _render_shared)
    window = as_window(strokes)
    if window is None or window.upside_down or (window.mirrored and window.pixels.dtype != torch.uint8):
        return _split(Source(_draw(strokes, picture)).pixels)
    planes = _split(window.pixels)
    return [cv2.flip(plane, 1) for plane in planes] if window.mirrored else planes


def _split(pixels: Tensor) -> Sequence[np.ndarray]:
    image = (pixels.float() if pixels.dtype == torch.bfloat16 else pixels).numpy(force=True)
    interleaved = image.dtype in (np.uint8, np.float32) and 1 < len(image) <= 4 and image.strides[0] == image.itemsize
    return cv2.split(image.transpose(1, 2, 0)) if interleaved else list(image)


def _draw(strokes: list[Stroke], picture: Picture) -> np.ndarray:
    like = next(sources(picture)).array
    image = np.empty((*picture.size, like.shape[2]), like.dtype)
    Raster(picture.size).render(strokes, image)
    return image


def _render_shared(shared: Shared) -> Source:
    if shared.rendered is None:
        image = _draw(compile_picture(shared.child, _render_shared), shared)
        planes = np.empty((image.shape[2], *shared.size), image.dtype)
        cv2.split(image, list(planes))
        shared.rendered = Source(torch.from_numpy(planes))
    return shared.rendered


def _convert(parts: Sequence[Sequence[np.ndarray]], normalization: Normalization, out: np.ndarray) -> None:
    """Write the mean of one or two images, each given as planes, into ``(C, H, W)``."""
    height, width = parts[0][0].shape
    if out.shape[1:] != (height, width):
        out[:, height:] = out[:, :height, width:] = normalization.pad_value
    out = out[:, :height, :width]
    first, last = ([part[channel] for channel in normalization.order] for part in (parts[0], parts[-1]))
    channels_last = len(out) > 1 and out.strides[0] == out.itemsize
    targets = np.empty(out.shape, np.float32) if channels_last else out
    for one, other, mean, std, target in zip_strict(first, last, normalization.mean, normalization.std, targets):
        # OpenCV's one pass multiplies instead of dividing, which is within 1e-5 while results stay below 32.
        if one.dtype in (np.uint8, np.float32) and (max(abs(mean), 255) < 16 * abs(std) or (mean, std) == (0, 1)):
            cv2.addWeighted(one, 0.5 / std, other, 0.5 / std, -mean / std, dst=target, dtype=cv2.CV_32F)
        else:
            values = one if one is other else np.add(one, other, dtype=np.float32) / 2
            np.subtract(values, mean, out=target, dtype=np.float32, casting='unsafe')
            target /= std
    if channels_last:
        if len(out) <= 4:
            cv2.merge(list(targets), out.transpose(1, 2, 0))
        else:
            out[:] = targets
