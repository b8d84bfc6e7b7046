"""The CPU renderer: OpenCV on the sources' dtype, and then one conversion into the output."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from ..plan._picture import Picture, Shared, Source, sources
from ..plan._program import Step, as_crop, compile_picture
from ..plan._raster import Raster
from ._finish import Finish


def render(pictures: Sequence[Picture], finish: Finish, out: Tensor) -> None:
    """Draw each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    floats = out if out.dtype == torch.float32 else torch.empty_like(out, dtype=torch.float32)
    images = floats.numpy()
    threads = min(torch.get_num_threads(), len(pictures))

    def work(start: int) -> None:
        for index in range(start, len(pictures), threads):
            _convert(_pixels(pictures[index]), finish, images[index])

    with ThreadPoolExecutor(threads) as pool:  # OpenCV and numpy release the GIL.
        others = pool.map(work, range(1, threads))
        work(0)
        list(others)
    if floats is not out:
        out.copy_(floats)


def _pixels(picture: Picture) -> np.ndarray:
    """Return the picture as ``(C, H, W)``, with any strides."""
    if isinstance(picture, Source):
        pixels = picture.pixels
    else:
        steps = compile_picture(picture, _render_shared)
        crop = as_crop(steps)
        if crop is None:
            return _draw(steps, picture).transpose(2, 0, 1)
        pixels = crop[0].pixels[:, crop[1], crop[2]]
    return (pixels.float() if pixels.dtype == torch.bfloat16 else pixels).numpy(force=True)


def _draw(steps: list[Step], picture: Picture) -> np.ndarray:
    like = next(sources(picture)).array
    image = np.empty((*picture.size, like.shape[2]), like.dtype)
    Raster(picture.size).draw(steps, image)
    return image


def _render_shared(shared: Shared) -> Source:
    if shared.rendered is None:
        image = _draw(compile_picture(shared.child, _render_shared), shared)
        shared.rendered = Source(torch.from_numpy(image).permute(2, 0, 1))
    return shared.rendered


def _convert(image: np.ndarray, finish: Finish, out: np.ndarray) -> None:
    channels, height, width = image.shape
    if out.shape[1:] != (height, width):
        out[:, height:] = out[:, :height, width:] = finish.pad_value
    out = out[:, :height, :width]
    planes: Sequence[np.ndarray] = list(image)
    if image.dtype == np.uint8 and channels > 1 and image.strides[0] == 1:
        planes = cv2.split(image.transpose(1, 2, 0))
    planes = [planes[channel] for channel in finish.order]
    if channels > 1 and out.strides[0] == out.itemsize:  # channels_last: treat each row as one long run.
        rows = out.transpose(1, 2, 0).reshape(height, -1)
        rows[:] = (cv2.merge(planes) if image.dtype == np.uint8 else np.dstack(planes)).reshape(height, -1)
        rows -= np.tile(np.array(finish.mean, np.float32), width)
        rows /= np.tile(np.array(finish.std, np.float32), width)
        return
    for plane, mean, std, target in zip(planes, finish.mean, finish.std, out, strict=True):
        # OpenCV's one pass multiplies instead of dividing, which is within 1e-5 while results stay below 32.
        if plane.dtype == np.uint8 and (max(abs(mean), 255) < 16 * abs(std) or (mean, std) == (0, 1)):
            cv2.addWeighted(plane, 1 / std, plane, 0, -mean / std, dst=target, dtype=cv2.CV_32F)
        else:
            np.subtract(plane, mean, out=target, dtype=np.float32, casting='unsafe')
            target /= std
