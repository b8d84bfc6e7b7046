"""Check that the four numbers of each box mean what its format says, by the outlines, the areas and the images."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from ..._utils import InputError
from ._messages import setting, some
from ._outlines import BadOutline, bounds, read_polygons
from ._records import Id, LabelledImage, LabelledObject, LabelSet

BOX_FORMATS = {'xywh': 'a corner and a size', 'cxcywh': 'a centre and a size', 'xyxy': 'two corners'}

_OVERHANG = 0.01  # of the image
_OUTLINES_SAMPLED = 1000
_NEAR = 1.5  # pixels
_SAME_AREA = 0.001
_DECIMALS = 8
# A few boxes that are drawn past an edge can all fit once they are moved by half their size.
_LEAST_EVIDENCE = {'xywh': 5, 'cxcywh': 5, 'xyxy': 1}


def with_box_format(image: LabelledImage, box_format: str, ann_file: str) -> LabelledImage:
    """Read the boxes of ``image`` again, in a format that the user has named."""
    objects = []
    for item in image.objects:
        left, top, right, bottom = box = _box_as(item, box_format) if item.box_format else item.box
        if right < left or bottom < top:
            raise InputError(f'{ann_file}: as {box_format}, the box of {item} ends before it begins. Correct it.')
        objects.append(item._replace(box=box))
    return image._replace(objects=objects)


def refuse_other_box_formats(labels: LabelSet, sizes: Mapping[Id, tuple[int, int]], ann_file: str) -> None:
    """Raise if the evidence is for another format than the file's. ``sizes`` has the (h, w) of some of the images."""
    objects = [item for image in labels.images for item in image.objects if item.box_format]
    if not objects:
        return
    own = str(objects[0].box_format)
    sample = objects[:: len(objects) // _OUTLINES_SAMPLED + 1]
    for other in ('xyxy', 'xywh', 'cxcywh'):
        if other == own:
            continue
        witnesses = [item for item in sample if _outline_vote(item, other) > 0]
        witnesses = witnesses or _witnesses(labels, sizes, other)
        if witnesses:
            raise InputError(
                f'{ann_file}: a box must be {BOX_FORMATS[own]}, but by their outlines, their areas or the edges of '
                f'their images, these are {BOX_FORMATS[other]}: {_names(witnesses)}. If all are, set '
                f'{setting("box_format", other)}. If none is, set box_format={own}. Otherwise correct those.'
            )


def about_overhang(images: Sequence[LabelledImage]) -> Iterator[str]:
    """Warn of boxes in fractions that reach out of their image."""
    objects = [item for image in images for item in image.objects]
    beyond = [item for item in objects if not _fits(item.box, (1, 1))]
    if beyond:
        yield f'{len(beyond)} of the {len(objects)} objects reach out of their image: {_names(beyond)}.'


def _witnesses(labels: LabelSet, sizes: Mapping[Id, tuple[int, int]], other: str) -> list[LabelledObject]:
    """The objects that speak for the ``other`` format, if every box fits in it and fewer speak against it."""
    witnesses = []
    against = 0
    for image in labels.images:
        size = (1, 1) if labels.in_fractions else sizes.get(image.id, (math.inf, math.inf))
        for item in image.objects:
            if not item.box_format:
                continue
            if not _fits(_box_as(item, other), size):
                return []
            vote = _outline_vote(item, other) or _area_vote(item, other) or int(not _fits(item.box, size))
            if vote > 0:
                witnesses.append(item)
            against += vote < 0
    return witnesses if len(witnesses) >= against + _LEAST_EVIDENCE[other] else []


def _outline_vote(item: LabelledObject, other: str) -> int:
    """1 if the polygons have the box of the ``other`` format, -1 if they have the box as it was read, and else 0."""
    try:
        polygons = read_polygons(item.segmentation())
    except BadOutline:
        return 0
    if not polygons:
        return 0
    extent = bounds([value for polygon in polygons for value in polygon])
    off_own, off_other = (max(abs(a - b) for a, b in zip(extent, box)) for box in (item.box, _box_as(item, other)))
    if off_own <= _NEAR:
        return -1
    # A box that was drawn loosely around its outline is near neither.
    return int(off_other <= _NEAR and off_own > 4 * _NEAR)


def _area_vote(item: LabelledObject, other: str) -> int:
    """1 if the stated ``area`` is the box's in the ``other`` format, -1 if it is the box's as read, and else 0."""
    is_own, is_other = (
        math.isclose(item.area or math.nan, (right - left) * (bottom - top), rel_tol=_SAME_AREA)
        for left, top, right, bottom in (item.box, _box_as(item, other))
    )
    return is_other - is_own


def _box_as(item: LabelledObject, box_format: str) -> list[float]:
    """The corners that an object's four numbers give in ``box_format``."""
    left, top, right, bottom = item.box
    x, y = (left, top) if item.box_format == 'xywh' else ((left + right) / 2, (top + bottom) / 2)
    width = right - left
    height = bottom - top
    if box_format == 'xyxy':
        box = [x, y, width, height]
    elif box_format == 'xywh':
        box = [x, y, x + width, y + height]
    else:
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return [round(value, _DECIMALS) for value in box]


def _fits(box: list[float], size: tuple[float, float]) -> bool:
    left, top, right, bottom = box
    height, width = size
    fits_across = -_OVERHANG * width <= left <= right <= (1 + _OVERHANG) * width
    return fits_across and -_OVERHANG * height <= top <= bottom <= (1 + _OVERHANG) * height


def _names(objects: Sequence[LabelledObject]) -> str:
    return some([str(item) for item in objects])
