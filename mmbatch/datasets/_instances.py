"""Turn an image's labels into the ``instances`` that mmdet's pipelines load, in the frame in which it is loaded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._utils import InputError, zip_strict
from ._image_check import Readable
from ._image_folder import UsableImage
from ._orientation import Orientation
from ._report import LoadReport, setting, some
from .labels import BadOutline, LabelledImage, LabelledObject, Outline, corners, read_outline, scaled, traced

UPRIGHT = 'upright'
STORED = 'stored'
LABEL_STUDIO = 'label-studio'
"""Upright. But its exporter multiplies the percentages of a polygon by the size that it states: the stored one."""
FRAMES = (UPRIGHT, STORED, LABEL_STUDIO)

_OVERHANG = 1.01  # Labels that reach this little beyond a side still fit.
_CLEAR_MAJORITY = 0.9  # A box that is drawn past the edge may speak for the wrong frame.


class Placement(NamedTuple):
    """The way from an image's labels, as written, to the image as it is loaded."""

    turn: Orientation
    polygon_scale: tuple[float, float] | None = None
    """Factors for x and y, for objects that have a polygon. They apply before the turn."""


def find_placements(images: Sequence[UsableImage], frame: str | None, ann_file: str) -> list[Placement]:
    """Without a ``frame``, the labels and the stated sizes decide. It is an error if they don't."""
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
        size = readable.upright.stored_size if frame == STORED else readable.upright.size
        objects = [item.in_pixels(size) for item in image.objects]
        converted.append(UsableImage(image._replace(objects=objects), path, readable))
    return converted


def about_rotated_fractions(images: Sequence[UsableImage]) -> list[str]:
    """Fractions fit either frame. YOLO's are of the upright image, since its trainers load that."""
    names = [image.entry.file_name for image in images if _has_labels_to_place(image)]
    if not names:
        return []
    return [
        f"the labels of {some(names)} are of the upright image, after its EXIF rotation, as YOLO's format has it. If "
        f'your tool showed them on their side, set {setting("label_frame", STORED)}.'
    ]


def _has_labels_to_place(image: UsableImage) -> bool:
    return image.readable.upright.is_turned and bool(image.entry.objects)


def _placement(image: LabelledImage, readable: Readable, frame: str) -> Placement:
    if frame == STORED:
        return Placement(readable.loaded)
    height, width = readable.upright.size
    turn = Orientation((height, width)) if readable.loaded.is_turned else readable.upright.inverse()
    if frame == LABEL_STUDIO and image.size is not None and image.size != (height, width):
        stated_height, stated_width = image.size
        return Placement(turn, (width / stated_width, height / stated_height))
    return Placement(turn)


def _frames_by_evidence(rotated: Sequence[UsableImage], ann_file: str) -> list[str]:
    """An image without evidence of its own follows the others, since one tool labels all its images in one way."""
    stated = [_stated_frame(image) for image in rotated]
    fitting = [_only_fitting_frame(image) for image in rotated]
    usual = {
        frame: _consensus(fit for fit, own in zip_strict(fitting, stated) if own == frame)
        for frame in (UPRIGHT, STORED)
    }

    frames: list[str | None] = []
    for own, fit in zip_strict(stated, fitting):
        if own == UPRIGHT:  # The tool knew of the rotation, unless a script has filled in the size.
            frames.append(UPRIGHT if fit != STORED or usual[UPRIGHT] == UPRIGHT else None)
        elif own == STORED:  # That is no proof: Label Studio states it of upright labels.
            frames.append(fit or usual[STORED])
        else:
            frames.append(fit)
    of_the_others = _consensus(frames)
    frames = [frame if own else frame or of_the_others for frame, own in zip_strict(frames, stated)]

    unknown = [image.entry.file_name for image, frame in zip_strict(rotated, frames) if frame is None]
    if unknown:
        raise InputError(
            f'{ann_file}: {some(unknown)} have an EXIF rotation, and their labels do not show whether they were drawn '
            f'before or after it. If your tool showed the photos upright, set {setting("label_frame", UPRIGHT)}. If it '
            f'showed them as they are stored, set label_frame={STORED}, and for an export of Label Studio, '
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
    return UPRIGHT if image.entry.size == upright.size else STORED


def _only_fitting_frame(image: UsableImage) -> str | None:
    fits_upright = _labels_fit(image.entry, image.readable.upright.size)
    fits_stored = _labels_fit(image.entry, image.readable.upright.stored_size)
    if fits_upright == fits_stored:
        return None
    return UPRIGHT if fits_upright else STORED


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


@dataclass
class InstanceMaker:
    """Counts in ``report`` what becomes of each object. The flags are those of ``CocoFolderDataset``."""

    ann_file: str
    labels: dict[str, int]
    report: LoadReport
    with_masks: bool
    box_masks: bool | None
    use_crowds: bool | None
    use_difficult: bool
    only_polygons: bool
    """The pipeline would ignore an object that has a run-length code, or fail on it."""
    with_areas: bool

    def instances(self, image: LabelledImage, placement: Placement) -> list[dict]:
        turn = placement.turn
        height, width = turn.size
        instances = []
        for item in image.objects:
            segmentation = item.segmentation()
            has_polygon = isinstance(segmentation, list) and any(segmentation)
            scale = placement.polygon_scale if has_polygon else None
            box = turn.turned_box(scaled(item.box, scale) if scale else item.box)
            left, top, right, bottom = box
            if min(right, width) - max(left, 0) < 1 or min(bottom, height) - max(top, 0) < 1:
                self.report.outside.append(image.file_name)
                continue

            outline = self._outline(segmentation, item, image, turn.stored_size)
            cause = self._cause_to_ignore(item, has_outline=outline is not None)
            instance: dict[str, Any] = {
                'bbox': box,
                'bbox_label': self.labels[item.class_name],
                'ignore_flag': int(cause is not None),
            }
            if cause not in (None, 'crowd'):
                instance['difficult'] = True  # For the metric it is one object, and no region full of them.
            if outline is None and self.with_masks:
                outline = [item.corners or corners(item.box)]
            if scale and isinstance(outline, list):
                outline = [scaled(polygon, scale) for polygon in outline]
            if outline is not None:
                outline = turn.turned_outline(outline)
                if isinstance(outline, dict) and self.only_polygons and not cause:
                    outline = traced(outline)
                instance['mask'] = outline
            if self.with_areas and item.area and item.area > 0:
                instance['area'] = item.area
            instances.append(instance)

            if cause:
                self.report.ignored.setdefault(cause, []).append(_name(item, image))
            else:
                self.report.used[item.class_name] += 1
        return instances

    def _outline(
        self, segmentation: Any, item: LabelledObject, image: LabelledImage, labelled_size: tuple[int, int]
    ) -> Outline | None:
        try:
            return read_outline(segmentation, item.box, labelled_size)
        except BadOutline as fault:
            if self.with_masks:
                raise InputError(f'{self.ann_file}: the segmentation of {_name(item, image)} {fault}.') from None
            return None

    def _cause_to_ignore(self, item: LabelledObject, has_outline: bool) -> str | None:
        if item.ignored_as and not (item.ignored_as == 'difficult' and self.use_difficult):
            return item.ignored_as
        uses_crowd = item.is_brush_mask if self.use_crowds is None else self.use_crowds
        if item.is_crowd and not uses_crowd:
            return 'crowd'
        if self.with_masks and not has_outline and not self.box_masks:
            return 'outline'
        return None


def _name(item: LabelledObject, image: LabelledImage) -> str:
    return str(item) if item.label_file else f'{item} in {image.file_name}'
