"""Read a COCO annotation file as labelling tools write it."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from ..._utils import InputError, remove_suffix
from ._outlines import bounds, corners, is_outline_of
from ._records import Id, LabelledImage, LabelledObject, LabelSet, annotation_name, packed, unpacked

_CORNERS_MODE = 0  # These two are values of detectron2's bbox_mode.
_COCO_MODE = 1
_BOX_FORMS = {_CORNERS_MODE: '[x1, y1, x2, y2]', _COCO_MODE: '[x, y, width, height]'}


class _BadEntry(Exception):
    """What is wrong in a file. ``{entry}`` stands for the annotation at fault."""


def read_json(path: str, **options: Any) -> Any:
    try:
        # Given bytes, json finds the encoding and skips a byte-order mark.
        return json.loads(Path(path).read_bytes(), **options)
    except ValueError as error:
        raise InputError(f'{path} is not valid JSON in UTF-8: {error}') from error
    except RecursionError:
        raise InputError(f'{path} is nested too deeply to be a file of labels.') from None


def parse_coco_file(path: str) -> LabelSet:
    content = read_json(path, object_hook=_pack_segmentation)
    class_names = category_names(path, content)
    images = _images(path, _entries_by_id(path, content, 'images', 'file_name'))
    has_annotations = 'annotations' in content
    annotations = _entries(path, content, 'annotations', 'image_id', 'category_id', 'bbox') if has_annotations else []
    _add_objects(path, annotations, images, class_names)
    category_ids = _category_ids(path, class_names, annotations)

    info = content.get('info')
    is_from_label_studio = isinstance(info, dict) and info.get('contributor') == 'Label Studio'
    return LabelSet(list(images.values()), category_ids, has_annotations, is_from_label_studio)


def category_names(path: str, content: Any) -> dict[Id, str]:
    """The name of each id in the ``categories`` of a JSON file."""
    categories = _entries_by_id(path, content, 'categories', 'name')
    return {key: str(category['name']) for key, category in categories.items()}


def _category_ids(path: str, class_names: dict[Id, str], annotations: list[dict]) -> dict[str, Id]:
    """An unused category may have the name of another. Roboflow writes one for the parent of the classes."""
    category_ids: dict[str, Id] = {}
    for key, name in class_names.items():
        category_ids.setdefault(name, key)
    if len(category_ids) == len(class_names):
        return category_ids

    used_ids: dict[str, Id] = {}
    for key in dict.fromkeys(_id(entry['category_id']) for entry in annotations):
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


def no_list(path: str, section: str) -> InputError:
    return InputError(f"{path} has no list '{section}', so it is not a COCO annotation file.")


def _entries(path: str, content: Any, section: str, *required: str) -> list[dict]:
    entries = content.get(section) if isinstance(content, dict) else None
    if not isinstance(entries, list):
        raise no_list(path, section)
    for position, entry in enumerate(entries):
        for key in required:
            if not isinstance(entry, dict) or entry.get(key) is None:
                raise InputError(f"{path}: {section}[{position}] has no '{key}'.")
    return entries


def _entries_by_id(path: str, content: Any, section: str, name_key: str) -> dict[Id, dict]:
    found: dict[Id, dict] = {}
    for entry in _entries(path, content, section, 'id', name_key):
        first = found.setdefault(_id(entry['id']), entry)
        if first[name_key] != entry[name_key]:
            raise InputError(
                f'{path}: the {section} {first[name_key]!r} and {entry[name_key]!r} both have the id '
                f'{entry["id"]!r}. Give each its own.'
            )
    if not found:
        raise InputError(f'{path} lists no {section}.')
    return found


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
        return known[_id(entry[key])]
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
    )


def _box(entry: dict) -> list[float]:
    written_mode = entry.get('bbox_mode')
    mode = _COCO_MODE if written_mode is None else _id(written_mode)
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
    """None for anything else, since a user's own attribute may share its name with the field."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _id(written: Any) -> Id:
    """Make 7, 7.0 and '7' the same id."""
    if type(written) is int and written >= 0:
        return written
    text = str(written)
    if isinstance(written, float):
        text = remove_suffix(text, '.0')
    if text.isdecimal() and text == str(int(text)):
        return int(text)
    return text
