"""Turn an image's labels into the ``instances`` that mmdet's pipelines load, in the frame in which it is loaded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._utils import InputError
from ._label_frames import Placement
from ._report import LoadReport
from .labels import (
    BadOutline,
    LabelledImage,
    LabelledObject,
    Outline,
    corners,
    is_rotated_rectangle,
    read_outline,
    scaled,
    traced,
)


@dataclass
class InstanceMaker:
    """Makes instances, and counts in ``report`` what becomes of each object. The flags are the dataset's arguments."""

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
        self.report.other_shapes.update(image.left_out)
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
            self._count_unused(item, outline)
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

    def _count_unused(self, item: LabelledObject, outline: Outline | None) -> None:
        if item.unread:
            self.report.unread[item.unread] += 1
        if not self.with_masks:
            polygon = outline[0] if isinstance(outline, list) and len(outline) == 1 else []
            self.report.rotated += bool(item.corners) or is_rotated_rectangle(polygon)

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
