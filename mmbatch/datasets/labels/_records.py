"""The records that the reader of every format gives."""

from __future__ import annotations

import marshal
import os.path
from typing import Any, NamedTuple, Union

from ._outlines import area_of, scaled

Id = Union[int, str]

UPRIGHT = 'upright'
AS_STATED = 'as stated'

_MARSHAL_WITHOUT_REFERENCES = 2
_DECIMALS = 2  # Fractions are written with about six digits, so what lies beyond this is their rounding.


class LabelledObject(NamedTuple):
    position: int  # in a JSON file's list of annotations or shapes, or else its line in label_file
    class_name: str
    box: list[float]  # x1, y1, x2, y2
    label_file: str | None = None
    id: Any = None
    corners: list[float] | None = None  # of the rectangle that was labelled, if that is rotated within the box
    is_crowd: bool = False
    is_brush_mask: bool = False  # It has iscrowd=1 only because it is a run-length code.
    ignored_as: str | None = None  # the field that says so
    packed_segmentation: bytes | None = None
    area: float | None = None
    box_format: str | None = None  # that its four numbers were taken to have, where the file doesn't say
    unread: str | None = None  # what else its label has, such as 'keypoints'

    def segmentation(self) -> Any:
        """The segmentation as it is written, since only a run with masks may find fault with it."""
        return unpacked(self.packed_segmentation)

    def in_pixels(self, size: tuple[int, int]) -> LabelledObject:
        """Convert an object in fractions to pixels, in an image of that (h, w)."""
        box = _in_pixels(self.box, size)
        if self.packed_segmentation is None:
            return self._replace(box=box)
        polygons = [_in_pixels(polygon, size) for polygon in self.segmentation()]
        area = round(sum(map(area_of, polygons)), _DECIMALS)
        return self._replace(box=box, packed_segmentation=packed(polygons), area=area)

    def shifted(self, pixels: int) -> LabelledObject:
        """Move the box and the polygons to the right and down."""

        def moved(coordinates: list[float]) -> list[float]:
            return [value + pixels for value in coordinates]

        outline = self.packed_segmentation and packed(list(map(moved, self.segmentation())))
        rotated = self.corners and moved(self.corners)
        return self._replace(box=moved(self.box), corners=rotated, packed_segmentation=outline)

    def __str__(self) -> str:
        if self.label_file is None:
            return annotation_name(self.position, self.id)
        if self.label_file.lower().endswith('.json'):
            return f'shapes[{self.position}] of {os.path.basename(self.label_file)}'
        return f'line {self.position} of {os.path.basename(self.label_file)}'


class LabelledImage(NamedTuple):
    id: Id
    file_name: str
    size: tuple[int, int] | None  # (h, w) as the labels state it
    objects: list[LabelledObject]
    left_out: tuple[str, ...] = ()
    """For each label that is no object, the name of its kind, such as ``'lines'``."""
    shown: str | None = None
    """How the tool showed a photo with an EXIF rotation: ``AS_STATED`` by ``size``, or also known to be ``UPRIGHT``."""


class LabelSet(NamedTuple):
    """The classes and images of a split."""

    images: list[LabelledImage]
    category_ids: dict[str, Id]
    """The id of each class, in the order of the files, used or not."""
    has_annotations: bool = True
    """False if a COCO file has no list of annotations, as COCO's own test files don't."""
    is_from_label_studio: bool = False
    in_fractions: bool = False
    warnings: tuple[str, ...] = ()
    counts_from_zero: bool = False
    """VOC's files show that they give the first pixel the number 0."""

    def to_bytes(self) -> bytes:
        """Serialise the labels, for this process alone. Pickling named tuples would take twice as long."""
        images = [(*image[:3], list(map(tuple, image.objects)), *image[4:]) for image in self.images]
        return packed((images, *self[1:]))

    @classmethod
    def from_bytes(cls, content: bytes) -> LabelSet:
        plain_images, *others = unpacked(content)
        images = [
            LabelledImage(identifier, file_name, size, list(map(LabelledObject._make, objects)), *rest)
            for identifier, file_name, size, objects, *rest in plain_images
        ]
        return cls(images, *others)


def annotation_name(position: int, identifier: Any) -> str:
    return f'annotations[{position}] (id {identifier})'


def packed(value: Any) -> bytes:
    """Pack outlines, which are most of a file, into bytes. Those take a quarter of the memory, and free quickly."""
    return marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES)


def unpacked(content: bytes | None) -> Any:
    return None if content is None else marshal.loads(content)


def _in_pixels(coordinates: list[float], size: tuple[int, int]) -> list[float]:
    height, width = size
    return [round(value, _DECIMALS) for value in scaled(coordinates, (width, height))]
