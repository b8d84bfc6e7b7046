"""Read a COCO annotation file as labelling tools write it."""

from __future__ import annotations

import math
from typing import Any

from ...._utils import InputError
from .._json import as_id, category_names, entries_by_id, entries_of, read_json
from .._outlines import bounds, corners, is_outline_of
from .._records import Id, LabelledImage, LabelledObject, LabelSet, annotation_name, packed, unpacked

_CORNERS_MODE = 0  # These two are values of detectron2's bbox_mode.
_COCO_MODE = 1
_BOX_FORMS = {_CORNERS_MODE: '[x1, y1, x2, y2]', _COCO_MODE: '[x, y, width, height]'}


class _BadEntry(Exception):
    """What is wrong in a file. ``{entry}`` stands for the annotation at fault."""


def read_coco_file(path: str) -> LabelSet:
    content = read_json(path, object_hook=_pack_segmentation)
    class_names = category_names(path, content)
    images = _images(path, entries_by_id(path, content, 'images', 'file_name'))
    has_annotations = 'annotations' in content
    required = 'image_id', 'category_id', 'bbox'
    annotations = entries_of(path, content, 'annotations', *required) if has_annotations else []
    _add_objects(path, annotations, images, class_names)
    category_ids = _category_ids(path, class_names, annotations)

    info = content.get('info')
    is_from_label_studio = isinstance(info, dict) and info.get('contributor') == 'Label Studio'
    return LabelSet(list(images.values()), category_ids, has_annotations, is_from_label_studio)


def _category_ids(path: str, class_names: dict[Id, str], annotations: list[dict]) -> dict[str, Id]:
    """The id of each class name. An unused category may repeat a name, as Roboflow's parent of the classes does."""
    category_ids: dict[str, Id] = {}
    for key, name in class_names.items():
        category_ids.setdefault(name, key)
    if len(category_ids) == len(class_names):
        return category_ids

    used_ids: dict[str, Id] = {}
    for key in dict.fromkeys(as_id(entry['category_id']) for entry in annotations):
        first = used_ids.setdefault(class_names[key], key)
        if first != key:
            raise InputError(
                f'{path}: the categories {first!r} and {key!r} are both named {class_names[key]!r}. Give each its own '
                'name, or if they are one class, give their objects one category_id.'
            )
    return {**category_ids, **used_ids}


def _pack_segmentation(entry: dict) -> dict:
    if 'segmentation' in entry:
        entry['segmentation'] = packed(entry['segmentation'])
    return entry


def _images(path: str, entries: dict[Id, dict]) -> dict[Id, LabelledImage]:
    # pycocotools loses the images of a file whose ids are not all of one type.
    all_are_numbers = all(isinstance(key, int) for key in entries)
    images = {}
    for key, entry in entries.items():
        file_name = str(entry['file_name']).replace('\\', '/')
        size = None
        if entry.get('height') and entry.get('width'):
            try:
                height, width = _numbers([entry['height'], entry['width']], 'size')
            except _BadEntry as fault:
                raise InputError(f'{path}: {str(fault).replace("{entry}", file_name, 1)}') from None
            size = round(height), round(width)
        images[key] = LabelledImage(key if all_are_numbers else str(key), file_name, size, [])
    return images


def _add_objects(
    path: str, annotations: list[dict], images: dict[Id, LabelledImage], class_names: dict[Id, str]
) -> None:
    for position, entry in enumerate(annotations):
        try:
            image = _listed(images, entry, 'image_id')
            class_name = _listed(class_names, entry, 'category_id')
            image.objects.append(_object(entry, position, class_name))
        except _BadEntry as fault:
            name = annotation_name(position, entry.get('id'))
            raise InputError(f'{path}: {str(fault).replace("{entry}", name, 1)}') from None


def _listed(known: dict[Id, Any], entry: dict, key: str) -> Any:
    try:
        return known[as_id(entry[key])]
    except KeyError:
        raise _BadEntry(f'{{entry}} has {key} {entry[key]!r}, which the file does not list.') from None


def _object(entry: dict, position: int, class_name: str) -> LabelledObject:
    box = _box(entry)
    outline = entry.get('segmentation')
    rotated = None
    # CVAT writes a rotated rectangle without its rotation, and the angle beside it. Other shapes are written in place.
    attributes = entry.get('attributes')
    angle = _optional_number(attributes.get('rotation')) if isinstance(attributes, dict) else None
    segmentation = unpacked(outline) if angle else None
    if angle and (not segmentation or is_outline_of(box, segmentation)):
        rotated = corners(box, angle)
        box = bounds(rotated)
        if segmentation:
            outline = packed([rotated])
    is_crowd = _flag(entry, 'iscrowd')
    ignored_as = 'ignore' if _flag(entry, 'ignore') else None
    area = _optional_number(entry.get('area'))
    # CVAT, which writes the attributes, has no crowds. It marks the masks of its brush so.
    is_brush_mask = is_crowd and isinstance(attributes, dict) and isinstance(unpacked(outline), dict)
    box_format = None if rotated or entry.get('bbox_mode') is not None else 'xywh'
    keypoints = entry.get('keypoints')
    return LabelledObject(
        position,
        class_name,
        box,
        id=entry.get('id'),
        corners=rotated,
        is_crowd=is_crowd,
        is_brush_mask=is_brush_mask,
        ignored_as=ignored_as,
        packed_segmentation=outline,
        area=area,
        box_format=box_format,
        unread='keypoints' if isinstance(keypoints, list) and any(keypoints) else None,
    )


def _box(entry: dict) -> list[float]:
    written_mode = entry.get('bbox_mode')
    mode = _COCO_MODE if written_mode is None else as_id(written_mode)
    if isinstance(mode, str) or mode not in _BOX_FORMS:
        raise _BadEntry(f'{{entry}} has bbox_mode {written_mode!r}. Write [x, y, width, height] in pixels.')
    bbox = entry['bbox']
    numbers = _numbers(bbox, 'bbox') if isinstance(bbox, list) else []
    if len(numbers) == 4:
        left, top, right, bottom = numbers
        if mode == _COCO_MODE:
            right += left
            bottom += top
        if right >= left and bottom >= top:
            return [left, top, right, bottom]
    raise _BadEntry(f'the bbox of {{entry}} is {bbox!r}, not {_BOX_FORMS[mode]} in pixels.')


def _flag(entry: dict, key: str) -> bool:
    value = entry.get(key)
    if not value:
        return False
    (number,) = _numbers([value], key)
    return number != 0


def _numbers(values: list, what: str) -> list[float]:
    try:
        numbers = list(map(float, values))
    except (TypeError, ValueError):
        numbers = [math.nan]
    if not math.isfinite(sum(numbers)):
        raise _BadEntry(f'the {what} of {{entry}} must be given in finite numbers, but is {values!r}.')
    return numbers


def _optional_number(value: Any) -> float | None:
    """The value if it is a finite number. Anything else is no fault: a user's attribute may have the field's name."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None
