"""The CPU renderer: OpenCV on the sources' dtype, and then one conversion into the output."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from ..plan import Blend, Picture, Shared, Source, Stroke, as_window, compile_picture, compute, sources
from ..structures import as_array
from ._conversion import Conversion, Planes
from ._host import pixels_of, run_strokes
from ._normalization import Normalization


def render(pictures: Sequence[Picture], normalization: Normalization, out: Tensor) -> None:
    """Render each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    floats = out if out.dtype == torch.float32 else torch.empty_like(out, dtype=torch.float32)
    images = floats.numpy()
    threads = min(torch.get_num_threads(), len(pictures))

    conversion = Conversion(normalization)

    def work(start: int) -> None:
        for index in range(start, len(pictures), threads):
            conversion.write(*_mean_of(pictures[index]), images[index])

    with ThreadPoolExecutor(threads) as pool:  # OpenCV and numpy release the GIL.
        others = pool.map(work, range(1, threads))
        work(0)
        list(others)
    if floats is not out:
        out.copy_(floats)


def _mean_of(picture: Picture) -> tuple[Planes, Planes]:
    """Return two images whose mean is the picture. A plain mean at the very end costs nothing in the conversion."""
    if isinstance(picture, Source):
        planes = _split(picture.pixels)
        return planes, planes
    compute(picture, pixels_of)
    if isinstance(picture, Blend) and picture.weight == 0.5:
        return _planes(picture.children[0]), _planes(picture.children[1])
    planes = _planes(picture)
    return planes, planes


def _planes(picture: Picture) -> Planes:
    """Return the picture's channels, which are views of its source where possible."""
    if isinstance(picture, Source):
        return _split(picture.pixels)
    strokes = compile_picture(picture, _render_shared)
    window = as_window(strokes)
    if window is None or window.upside_down or (window.mirrored and window.pixels.dtype != torch.uint8):
        return _rendered(picture, strokes)
    planes = _split(window.pixels)
    return [cv2.flip(plane, 1) for plane in planes] if window.mirrored else planes


def _split(pixels: Tensor) -> Planes:
    image = as_array(pixels.float() if pixels.dtype == torch.bfloat16 else pixels)
    interleaved = image.strides[0] == image.itemsize and 1 < len(image) <= 4 and image.dtype in (np.uint8, np.float32)
    return cv2.split(image.transpose(1, 2, 0)) if interleaved else image


def _rendered(picture: Picture, strokes: list[Stroke]) -> np.ndarray:
    like = next(sources(picture))
    planes = np.empty((like.channels, *picture.size), like.dtype)
    run_strokes(picture, strokes, planes)
    return planes


def _render_shared(shared: Shared) -> Source:
    if shared.rendered is None:
        shared.rendered = Source.of_planes(_rendered(shared, compile_picture(shared.child, _render_shared)))
    return shared.rendered
