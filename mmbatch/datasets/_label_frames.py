"""Tell whether a photo with an EXIF rotation was labelled upright or as it is stored, and place its labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._utils import InputError, zip_strict
from ._image_check import Readable
from ._image_folder import UsableImage
from ._orientation import Orientation
from .labels import UPRIGHT, LabelledImage, setting, some

_STORED = 'stored'
LABEL_STUDIO = 'label-studio'
"""The upright frame, but with polygons scaled to the size that Label Studio states, which is the stored one."""
FRAMES = (UPRIGHT, _STORED, LABEL_STUDIO)

_OVERHANG = 1.01  # Labels that reach this little beyond a side still fit.
_CLEAR_MAJORITY = 0.9  # A box that is drawn past the edge may speak for the wrong frame.


class Placement(NamedTuple):
    """The way from an image's labels, as written, to the image as it is loaded."""

    turn: Orientation
    polygon_scale: tuple[float, float] | None = None
    """Factors for x and y, for objects that have a polygon. They apply before the turn."""


def find_placements(images: Sequence[UsableImage], frame: str | None, ann_file: str) -> list[Placement]:
    """The placement of each image's labels. Without a ``frame``, the labels and the stated sizes must show it."""
    rotated = [image for image in images if _has_labels_to_place(image)]
    frames = iter([frame] * len(rotated) if frame else _frames_by_evidence(rotated, ann_file))
    return [
        _placement(image.entry, image.readable, next(frames))
        if _has_labels_to_place(image)
        else Placement(image.readable.loaded)
        for image in images
    ]


def in_pixels(images: Sequence[UsableImage], frame: str) -> list[UsableImage]:
    """Convert labels in fractions of the image to pixels."""
    converted = []
    for image, path, readable in images:
        size = readable.upright.stored_size if frame == _STORED else readable.upright.size
        objects = [item.in_pixels(size) for item in image.objects]
        converted.append(UsableImage(image._replace(objects=objects), path, readable))
    return converted


def about_rotated_fractions(images: Sequence[UsableImage]) -> list[str]:
    """Warn that fractions, which fit either frame, are taken to be of the upright image, as YOLO's trainers do."""
    names = [image.entry.file_name for image in images if _has_labels_to_place(image)]
    if not names:
        return []
    return [
        f"the labels of {some(names)} are of the upright image, after its EXIF rotation, as YOLO's format has it. If "
        f'your tool showed them on their side, set {setting("label_frame", _STORED)}.'
    ]


def _has_labels_to_place(image: UsableImage) -> bool:
    return image.readable.upright.is_turned and bool(image.entry.objects)


def _placement(image: LabelledImage, readable: Readable, frame: str) -> Placement:
    if frame == _STORED:
        return Placement(readable.loaded)
    height, width = readable.upright.size
    turn = Orientation((height, width)) if readable.loaded.is_turned else readable.upright.inverse()
    if frame == LABEL_STUDIO and image.size is not None and image.size != (height, width):
        stated_height, stated_width = image.size
        return Placement(turn, (width / stated_width, height / stated_height))
    return Placement(turn)


def _frames_by_evidence(rotated: Sequence[UsableImage], ann_file: str) -> list[str]:
    """The frame of each image. One without evidence follows the others, since a tool labels all in one way."""
    stated = [_stated_frame(image) for image in rotated]
    fitting = [_only_fitting_frame(image) for image in rotated]
    usual = {
        frame: _consensus(fit for fit, own in zip_strict(fitting, stated) if own == frame)
        for frame in (UPRIGHT, _STORED)
    }

    frames: list[str | None] = []
    for image, own, fit in zip_strict(rotated, stated, fitting):
        shown = own or (UPRIGHT if image.entry.shown == UPRIGHT else None)
        if image.entry.shown and shown and fit in (None, shown):
            frames.append(shown)
        elif own == UPRIGHT:  # The tool knew of the rotation, unless a script has filled in the size.
            frames.append(UPRIGHT if fit != _STORED or usual[UPRIGHT] == UPRIGHT else None)
        elif own == _STORED:  # That is no proof: Label Studio states it of upright labels.
            frames.append(fit or usual[_STORED])
        else:
            frames.append(fit)
    of_the_others = _consensus(frames)
    frames = [frame if own else frame or of_the_others for frame, own in zip_strict(frames, stated)]

    unknown = [image.entry.file_name for image, frame in zip_strict(rotated, frames) if frame is None]
    if unknown:
        raise InputError(
            f'{ann_file}: {some(unknown)} have an EXIF rotation, and their labels do not show whether they were drawn '
            f'before or after it. If your tool showed the photos upright, set {setting("label_frame", UPRIGHT)}. If it '
            f'showed them as they are stored, set label_frame={_STORED}, and for labels from Label Studio, '
            f'label_frame={LABEL_STUDIO}. mmbatch preview shows the result.'
        )
    return list(filter(None, frames))


def _consensus(frames: Iterable[str | None]) -> str | None:
    votes = Counter(filter(None, frames))
    return next((frame for frame, count in votes.items() if count >= _CLEAR_MAJORITY * sum(votes.values())), None)


def _stated_frame(image: UsableImage) -> str | None:
    """The frame whose size the labels state. A half turn, a mirror and a square have one size in both."""
    upright = image.readable.upright
    if upright.size == upright.stored_size or image.entry.size is None:
        return None
    return UPRIGHT if image.entry.size == upright.size else _STORED


def _only_fitting_frame(image: UsableImage) -> str | None:
    fits_upright = _labels_fit(image.entry, image.readable.upright.size)
    fits_stored = _labels_fit(image.entry, image.readable.upright.stored_size)
    if fits_upright == fits_stored:
        return None
    return UPRIGHT if fits_upright else _STORED


def _labels_fit(image: LabelledImage, size: tuple[int, int]) -> bool:
    height, width = size
    for item in image.objects:
        _, _, right, bottom = item.box
        if right > width * _OVERHANG or bottom > height * _OVERHANG:
            return False
        # A run-length code has the size of the image that was labelled.
        segmentation = item.segmentation()
        if isinstance(segmentation, dict) and segmentation.get('size') == [width, height]:
            return False
    return True
