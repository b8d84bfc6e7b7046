"""Paint detections on their image."""

from __future__ import annotations

import functools
from pathlib import Path

import cv2
import matplotlib as mpl
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pycocotools import mask as run_length

from ..targets import box_corners
from ._detections import Detections

_FONT = str(Path(mpl.get_data_path(), 'fonts', 'ttf', 'DejaVuSans.ttf'))
_PIXELS_FOR_A_STROKE = 500  # Of the image's longer side.
_LARGEST_STROKE = 5
_LEAST_KEYPOINT_SCORE = 0.3
_MASK_OPACITY = 110


def picture_of(
    image: np.ndarray, size: tuple[int, int], detections: Detections, with_names: bool, font: str = _FONT
) -> Image.Image:
    """``image`` is BGR or grey, of any depth, and is resized to ``size``, the (h, w) that the detections are in."""
    picture = Image.fromarray(cv2.resize(_as_rgb(image), size[::-1]))
    stroke = min(max(size) // _PIXELS_FOR_A_STROKE + 1, _LARGEST_STROKE)
    colours = list(map(_colour, detections.labels))
    for mask, colour in zip(detections.masks or (), colours):
        picture.paste(colour, mask=Image.fromarray(run_length.decode(mask) * np.uint8(_MASK_OPACITY)))

    pen = ImageDraw.Draw(picture)
    for row, corners in reversed(list(enumerate(box_corners(detections.boxes)))):  # The best are on top.
        colour = colours[row]
        pen.line([*corners.ravel().tolist(), *corners[0].tolist()], colour, stroke)
        for x, y, score in () if detections.keypoints is None else detections.keypoints[row]:
            if score >= _LEAST_KEYPOINT_SCORE:
                pen.ellipse((x - 2 * stroke, y - 2 * stroke, x + 2 * stroke, y + 2 * stroke), colour)
        if with_names:
            text = f'{detections.names[row]} {detections.scores[row]:.2f}'
            _write(pen, text, corners.min(axis=0), colour, _font(font, 6 + 4 * stroke))
    return picture


def _write(
    pen: ImageDraw.ImageDraw, text: str, corner: np.ndarray, colour: tuple[int, ...], font: ImageFont.FreeTypeFont
) -> None:
    """On a plate above ``corner``, or as near to it as the picture allows."""
    _, _, width, height = pen.textbbox((0, 0), text, font)
    left = max(min(float(corner[0]), pen.im.size[0] - width), 0)
    top = max(float(corner[1]) - height - 1, 0)
    pen.rectangle((left, top, left + width, top + height + 1), colour)
    pen.text((left, top), text, 'black', font)


@functools.lru_cache(maxsize=None)
def _font(path: str, pixels: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, pixels)


def _colour(label: int) -> tuple[int, ...]:
    """Light enough for black text, and far from the hues of the labels next to it."""
    return tuple(round(90 + 165 * value) for value in mpl.colormaps['hsv'](label * 0.382 % 1)[:3])


def _as_rgb(image: np.ndarray) -> np.ndarray:
    planes = np.atleast_3d(image)
    rgb = planes[..., [2, 1, 0] if planes.shape[2] >= 3 else [0, 0, 0]]
    if rgb.dtype != np.uint8:
        brightest = float(rgb.max())
        white = 1 if brightest <= 1 else max(brightest, 255)
        rgb = (rgb * (255 / white)).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(rgb)
