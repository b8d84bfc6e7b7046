"""Draw detections on an image. The fonts, the colours and the brightness are those of all our pictures."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from pycocotools import mask as run_length

from ..lazy.targets import box_corners

if TYPE_CHECKING:  # It needs mmdet, and the other toolboxes are previewed without that.
    from ._detections import Detections

_DEFAULT_FONT = str(Path(mpl.get_data_path(), 'fonts', 'ttf', 'DejaVuSans.ttf'))
_LETTERS_OF_A_SCORE = '0123456789.:'
_NAMES_SHOWN = 20
_HUE_STEP = 0.382  # The golden angle, so that the hues of nearby numbers are far apart.
_PIXELS_FOR_A_THICKNESS = 500  # Lines are one pixel thicker for so many of the image's longer side.
_MAX_THICKNESS = 5
_LEAST_KEYPOINT_SCORE = 0.3
_MASK_OPACITY = 110


class Font:
    """The font that can write the most of ``classes`` and ``other_texts``. Making one prints the names that it lacks.

    Attributes:
        path: Its file.
    """

    def __init__(self, classes: Sequence[str], other_texts: Iterable[str] = ()) -> None:
        self.path = _best_font({*classes, *other_texts})
        self._letters = _letters_of(self.path)
        self._numbers = {name: str(label) for label, name in enumerate(classes) if not set(name) <= self._letters}
        if self._numbers:
            legend = [f'{number} = {name}' for name, number in self._numbers.items()]
            if len(legend) > _NAMES_SHOWN:
                legend[_NAMES_SHOWN:] = ['...']
            print(
                f'No installed font has the letters of all classes, so pictures show numbers: {", ".join(legend)}. '
                'For the names, install a font for their script, such as one of Noto Sans.',
                file=sys.stderr,
            )

    def legible(self, text: str) -> str:
        """Return ``text`` if the font can write it. Otherwise return a class's number, or escape what it lacks."""
        if text in self._numbers:
            return self._numbers[text]
        return ''.join(letter if letter in self._letters else ascii(letter)[1:-1] for letter in text)

    def in_matplotlib(self) -> contextlib.AbstractContextManager:
        """Return a context in which matplotlib writes with this font, and takes no two dollar signs for a formula."""
        font_manager.fontManager.addfont(self.path)
        family = font_manager.get_font(self.path).family_name
        return mpl.rc_context({'font.family': 'sans-serif', 'font.sans-serif': [family], 'text.parse_math': False})


@contextlib.contextmanager
def legible_names(visualizer: Any) -> Iterator[None]:
    """Make an mmengine visualizer write legible class names. It must have its ``dataset_meta`` already."""
    meta = visualizer.dataset_meta or {}
    classes = list(map(str, meta.get('classes') or ()))
    font = Font(classes)
    if classes:
        visualizer.dataset_meta = {**meta, 'classes': tuple(map(font.legible, classes))}
    with font.in_matplotlib():
        yield


def _best_font(texts: set[str]) -> str:
    def merit(path: str) -> tuple[int, bool, bool]:
        letters = _letters_of(path)
        written = sum(set(text + _LETTERS_OF_A_SCORE) <= letters for text in texts)
        is_regular = written > 0 and font_manager.get_font(path).style_name in ('Regular', 'Book')
        return written, path == _DEFAULT_FONT, is_regular

    if set(''.join(texts)) <= _letters_of(_DEFAULT_FONT):
        return _DEFAULT_FONT
    # macOS has a font of last resort, which draws a box for every letter.
    installed = [path for path in sorted(font_manager.findSystemFonts()) if 'lastresort' not in path.lower()]
    return max([_DEFAULT_FONT, *installed], key=merit)


def _letters_of(path: str) -> set[str]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # Such as a font of coloured emoji, which has a single size.
        return set()
    return set(map(chr, font.get_charmap())) if font.scalable else set()


def picture_of(
    image: np.ndarray, size: tuple[int, int], detections: Detections, with_names: bool, font: str = _DEFAULT_FONT
) -> Image.Image:
    """Draw detections on a BGR or grey image of any depth, resized to ``size``, the (h, w) that they are in."""
    picture = Image.fromarray(cv2.resize(_as_rgb(image), size[::-1]))
    thickness = min(max(size) // _PIXELS_FOR_A_THICKNESS + 1, _MAX_THICKNESS)
    light = 90 + 165 * hues(np.array(detections.labels))  # The text on them is black.
    colours = list(map(tuple, light.round().astype(int).tolist()))
    for mask, colour in zip(detections.masks or (), colours):
        picture.paste(colour, mask=Image.fromarray(run_length.decode(mask) * np.uint8(_MASK_OPACITY)))

    pen = ImageDraw.Draw(picture)
    for row, corners in reversed(list(enumerate(box_corners(detections.boxes)))):  # The best are on top.
        colour = colours[row]
        pen.line([*corners.ravel().tolist(), *corners[0].tolist()], colour, thickness)
        for x, y, score in () if detections.keypoints is None else detections.keypoints[row]:
            if score >= _LEAST_KEYPOINT_SCORE:
                pen.ellipse((x - 2 * thickness, y - 2 * thickness, x + 2 * thickness, y + 2 * thickness), colour)
        if with_names:
            text = f'{detections.names[row]} {detections.scores[row]:.2f}'
            _write(pen, text, corners.min(axis=0), colour, _font(font, 6 + 4 * thickness))
    return picture


def _write(
    pen: ImageDraw.ImageDraw, text: str, corner: np.ndarray, colour: tuple[int, ...], font: ImageFont.FreeTypeFont
) -> None:
    """Write text on a plate above ``corner``, or as near to it as the picture allows."""
    _, _, width, height = pen.textbbox((0, 0), text, font)
    left = max(min(float(corner[0]), pen.im.size[0] - width), 0)
    top = max(float(corner[1]) - height - 1, 0)
    pen.rectangle((left, top, left + width, top + height + 1), colour)
    pen.text((left, top), text, 'black', font)


@functools.lru_cache(maxsize=None)
def _font(path: str, pixels: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, pixels)


def hues(numbers: np.ndarray) -> np.ndarray:
    """Return an RGB colour from 0 to 1 for each number."""
    return mpl.colormaps['hsv'](numbers * _HUE_STEP % 1)[..., :3]


def white_level(pixels: np.ndarray) -> float:
    """Return the value to show as white: 1 or 255, or the brightest of an image with more bits."""
    brightest = float(pixels.max())
    return 1 if brightest <= 1 else max(brightest, 255)


def _as_rgb(image: np.ndarray) -> np.ndarray:
    planes = np.atleast_3d(image)
    rgb = planes[..., [2, 1, 0] if planes.shape[2] >= 3 else [0, 0, 0]]
    if rgb.dtype != np.uint8:
        rgb = (rgb * (255 / white_level(rgb))).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(rgb)
