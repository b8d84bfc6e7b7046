"""YOLOv8's recipe with no machinery: our decoder, our kernel, and boxes alone. It is the limit for ``--fast``."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..lazy.backends import kernels_for
from ..lazy.plan import ColourTable
from ..transforms import LoadShrunkImage

_BATCH_SIZE = 16
_SIDE = 640
_HSV_DELTAS = np.array([0.015, 0.7, 0.4])
_RECENT = 64
# The centre of the mosaic, the scale, the shift, and a coin for the flip. The kernel shrinks by less than half.
_LOWEST = (320, 320, 0.503, -64, -64, 0)
_HIGHEST = (960, 960, 1.5, 64, 64, 1)


def straight_line_batches(dataset: Any, from_memory: bool) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield float batches with the boxes of each image, from a dataset's files or from images decoded beforehand."""
    loader = LoadShrunkImage([], (_SIDE, _SIDE), 'box', exact=True)

    def load(path: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image, (height, width) = loader.decode(Path(path).read_bytes(), path)
        size = loader.max_resolution.size((height, width))
        if size != image.shape[:2]:
            image = cv2.resize(image, size[::-1])
        return image, rows * (1, *[size[1] / width, size[0] / height] * 2)

    files = [(info['img_path'], _rows(info)) for info in map(dataset.get_data_info, range(len(dataset)))]
    if from_memory:
        images = itertools.cycle(list(itertools.starmap(load, files)))
    else:
        images = itertools.starmap(load, itertools.cycle(files))  # type: ignore[assignment]

    rng = np.random.default_rng(0)
    recent: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_RECENT)
    pixels = np.empty((_BATCH_SIZE, 3, _SIDE, _SIDE), np.uint8)
    floats = np.empty(pixels.shape, np.float32)
    kernels: Any = kernels_for(pixels.size)
    while True:
        boxes = []
        for out in pixels:
            recent.append(next(images))
            parts = [recent[-1], *(recent[index] for index in rng.integers(len(recent), size=3))]
            boxes.append(_sample(parts, out, rng, kernels)[:, 1:])
        for image, result in zip(pixels, floats):
            for plane, target in zip(image[::-1], result):
                kernels.to_float(plane, target, 1 / 255, 0, 0)
        yield floats, boxes


def _rows(info: dict[str, Any]) -> np.ndarray:
    rows = [[each['bbox_label'], *each['bbox']] for each in info['instances'] if not each['ignore_flag']]
    return np.array(rows, float).reshape(-1, 5)


def _sample(parts: list[Any], out: np.ndarray, rng: np.random.Generator, kernels: Any) -> np.ndarray:
    """Write the mosaic, affine, HSV and flip of four images. Return rows of label, left, top, right and bottom."""
    x, y, scale, x_shift, y_shift, flips = rng.uniform(_LOWEST, _HIGHEST).tolist()
    gains = 1 + rng.uniform(-1, 1, 3) * _HSV_DELTAS
    hsv = ColourTable.hsv_gains(gains).fixed_point
    x_gain = -scale if flips < 0.5 else scale
    out.fill(min(int(114 * gains[2]), 255))
    tables = []
    for place, (image, rows) in enumerate(parts):
        height, width, _ = image.shape
        left = (int(x) - (0 if place % 2 else width) - _SIDE) * x_gain + _SIDE / 2 + x_shift
        top = (int(y) - (0 if place // 2 else height) - _SIDE) * scale + _SIDE / 2 + y_shift
        sides = sorted((left, left + width * x_gain))
        box = tuple(min(max(round(side), 0), _SIDE) for side in (sides[0], top, sides[1], top + height * scale))
        if box[0] < box[2] and box[1] < box[3]:
            across = 1 / x_gain, (box[0] + 0.5 - left) / x_gain - 0.5
            down = 1 / scale, (box[1] + 0.5 - top) / scale - 0.5
            kernels.scale(image, False, out, box, across, down, hsv)
        tables.append(rows * (1, x_gain, scale, x_gain, scale) + (0, left, top, left, top))
    rows = np.concatenate(tables)[:, [0, 3, 2, 1, 4] if x_gain < 0 else slice(None)]
    areas = (rows[:, 3] - rows[:, 1]) * (rows[:, 4] - rows[:, 2])
    rows[:, 1:] = rows[:, 1:].clip(0, _SIDE)
    sizes = rows[:, 3:] - rows[:, 1:3]
    short = sizes.min(axis=1)
    return rows[(short > 2) & (sizes.max(axis=1) < 100 * short) & (sizes.prod(axis=1) > 0.1 * areas)]
