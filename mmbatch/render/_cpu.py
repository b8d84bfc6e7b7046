"""The CPU renderer: OpenCV on the sources' dtype, and then one conversion into the output."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from .._versions import zip_strict
from ..plan import Blend, Picture, Shared, Source, Stroke, as_window, compile_picture, compute, sources
from ._host import pixels_of, run_strokes
from ._normalization import Normalization


def render(pictures: Sequence[Picture], normalization: Normalization, out: Tensor) -> None:
    """Render each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    floats = out if out.dtype == torch.float32 else torch.empty_like(out, dtype=torch.float32)
    images = floats.numpy()
    threads = min(torch.get_num_threads(), len(pictures))

    def work(start: int) -> None:
        for index in range(start, len(pictures), threads):
            picture = pictures[index]
            compute(picture, pixels_of)
            # A plain mean at the very end costs nothing as part of the conversion.
            parts = picture.children if isinstance(picture, Blend) and picture.weight == 0.5 else (picture,)
            _convert([_planes(part) for part in parts], normalization, images[index])

    with ThreadPoolExecutor(threads) as pool:  # OpenCV and numpy release the GIL.
        others = pool.map(work, range(1, threads))
        work(0)
        list(others)
    if floats is not out:
        out.copy_(floats)


def _planes(picture: Picture) -> Sequence[np.ndarray]:
    """Return the picture's channels, which are views of its source where possible."""
    if isinstance(picture, Source):
        return _split(picture.pixels)
    strokes = compile_picture(picture, _render_shared)
    window = as_window(strokes)
    if window is None or window.upside_down or (window.mirrored and window.pixels.dtype != torch.uint8):
        return list(_rendered(picture, strokes))
    planes = _split(window.pixels)
    return [cv2.flip(plane, 1) for plane in planes] if window.mirrored else planes


def _split(pixels: Tensor) -> Sequence[np.ndarray]:
    image = (pixels.float() if pixels.dtype == torch.bfloat16 else pixels).numpy(force=True)
    interleaved = image.dtype in (np.uint8, np.float32) and 1 < len(image) <= 4 and image.strides[0] == image.itemsize
    return cv2.split(image.transpose(1, 2, 0)) if interleaved else list(image)


def _rendered(picture: Picture, strokes: list[Stroke]) -> np.ndarray:
    like = next(sources(picture))
    planes = np.empty((like.channels, *picture.size), like.dtype)
    run_strokes(picture, strokes, planes)
    return planes


def _render_shared(shared: Shared) -> Source:
    if shared.rendered is None:
        shared.rendered = Source.of_planes(_rendered(shared, compile_picture(shared.child, _render_shared)))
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
