"""Find the frame in which each image was labelled: upright, as a viewer shows it, or as its pixels are stored."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._versions import zip_strict
from ._image_folder import UsableImage
from ._image_reader import Readable
from ._orientation import Orientation
from ._tally import setting, some
from .labels import LabelledImage

UPRIGHT = 'upright'
STORED = 'stored'
LABEL_STUDIO = 'label-studio'
"""Upright. But its exporter multiplies the percentages of a polygon by the size that it states: the stored one."""
FRAMES = (UPRIGHT, STORED, LABEL_STUDIO)

_OVERHANG = 1.01  # Labels that reach this little beyond a side still fit.


class Placement(NamedTuple):
    """The way from an image's labels, as written, to the image as it is loaded."""

    turn: Orientation
    polygon_scale: tuple[float, float] | None = None
    """Factors for x and y, for objects that have a polygon. They apply before the turn."""


class _Verdict(NamedTuple):
    frame: str
    is_certain: bool


def find_placements(images: Sequence[UsableImage], frame: str | None) -> tuple[list[Placement], list[str]]:
    """One for each image, and warnings. Without a ``frame``, the labels and the stated sizes decide."""
    rotated = [image for image in images if image.readable.upright.is_turned]
    frames: Iterator[str]
    if frame is None:
        verdicts = _judge(rotated)
        frames = iter(verdict.frame for verdict in verdicts)
        warnings = list(_warnings(rotated, verdicts))
    else:
        frames = itertools.repeat(frame)
        warnings = []

    placements = []
    for image, _, readable in images:
        if readable.upright.is_turned:
            placements.append(_placement(image, readable, next(frames)))
        else:
            placements.append(Placement(readable.loaded))
    return placements, warnings


def in_pixels(images: Sequence[UsableImage], frame: str | None) -> tuple[list[UsableImage], list[str]]:
    """``images``, whose labels are in fractions, and warnings. Fractions fit either frame, so they tell nothing."""
    converted = []
    rotated = []
    for image, path, readable in images:
        size = readable.upright.stored_size if frame == STORED else readable.upright.size
        objects = [item.in_pixels(size) for item in image.objects]
        converted.append(UsableImage(image._replace(objects=objects), path, readable))
        if frame is None and readable.upright.is_turned:
            rotated.append(converted[-1])
    return converted, list(_warnings(rotated, [_Verdict(UPRIGHT, is_certain=False)] * len(rotated)))


def _placement(image: LabelledImage, readable: Readable, frame: str) -> Placement:
    if frame == STORED:
        return Placement(readable.loaded)
    height, width = readable.upright.size
    turn = Orientation((height, width)) if readable.loaded.is_turned else readable.upright.inverse()
    if frame == LABEL_STUDIO and image.size is not None and image.size != (height, width):
        stated_height, stated_width = image.size
        return Placement(turn, (width / stated_width, height / stated_height))
    return Placement(turn)


def _judge(rotated: Sequence[UsableImage]) -> list[_Verdict]:
    """An image without evidence of its own follows the others, since one tool labels all its images in one way."""
    verdicts = [_own_verdict(image.entry, image.readable.upright) for image in rotated]

    # The stored size is no proof: Label Studio states it of upright labels. It decides only if no such image has any.
    doubtful = [number for number, image in enumerate(rotated) if _states_stored_size(image)]
    votes = Counter(verdict.frame for verdict in (verdicts[number] for number in doubtful) if verdict)
    majority = UPRIGHT if votes[UPRIGHT] > votes[STORED] else STORED
    for number in doubtful:
        if verdicts[number] is None:
            verdicts[number] = _Verdict(majority, is_certain=len(votes) == 1)

    # What is left are half turns, squares, and images without a stated size.
    others = {verdict for verdict in verdicts if verdict}
    return [verdict or _following(others, image) for verdict, image in zip_strict(verdicts, rotated)]


def _following(others: set[_Verdict], image: UsableImage) -> _Verdict:
    frames = {other.frame for other in others}
    if len(frames) == 1:
        return _Verdict(frames.pop(), is_certain=all(other.is_certain for other in others))
    as_loaded = UPRIGHT if image.readable.loaded.is_turned else STORED
    return _Verdict(as_loaded, is_certain=False)


def _states_stored_size(image: UsableImage) -> bool:
    upright = image.readable.upright
    return image.entry.size == upright.stored_size and upright.stored_size != upright.size


def _own_verdict(image: LabelledImage, upright: Orientation) -> _Verdict | None:
    if upright.size == upright.stored_size:
        return None
    fits_upright = _labels_fit(image, upright.size)
    fits_stored = _labels_fit(image, upright.stored_size)
    if image.size == upright.size:  # The tool knew of the rotation.
        return _Verdict(UPRIGHT, is_certain=fits_upright or not fits_stored)
    if fits_upright == fits_stored:
        return None
    return _Verdict(UPRIGHT if fits_upright else STORED, is_certain=True)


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


def _warnings(images: Sequence[UsableImage], verdicts: Sequence[_Verdict]) -> Iterator[str]:
    """Labels of the stored pixels are always told of, as they are not where a viewer would show them."""
    labelled = [(image.file_name, verdict) for (image, _, _), verdict in zip_strict(images, verdicts) if image.objects]
    upright = [name for name, verdict in labelled if verdict.frame == UPRIGHT and not verdict.is_certain]
    stored = [name for name, verdict in labelled if verdict.frame == STORED]
    if upright:
        yield (
            f'the labels of {some(upright)} are taken to be of the upright image, after its EXIF rotation. If '
            f'mmbatch preview shows them misplaced, set {setting("label_frame", STORED)}.'
        )
    if stored:
        yield (
            f'the labels of {some(stored)} are taken to be of the pixels as they are stored, before their EXIF '
            f'rotation. If mmbatch preview shows them misplaced, set {setting("label_frame", UPRIGHT)}, or '
            f'label_frame={LABEL_STUDIO} if they came from that tool.'
        )
