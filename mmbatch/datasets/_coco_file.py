"""Read a COCO annotation file as labelling tools write it."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import InputError
from .._versions import remove_suffix
from ._outlines import bounds, corners, is_outline_of


@dataclass
class CocoObject:
    where: str  # how a message names the entry
    name: str
    box: list[float]  # x1, y1, x2, y2
    corners: list[float] | None  # of the rectangle that was drawn, if that is turned within the box
    crowd: bool
    ignore: bool
    segmentation: Any  # as written, since only a run with masks may find fault with it
    area: float | None


@dataclass
class CocoImage:
    id: int | str
    file_name: str
    size: tuple[int, int] | None  # (h, w) as the file states it
    objects: list[CocoObject] = field(default_factory=list)


class CocoFile:
    """The classes and images of an annotation file. Categories that share a name are one class.

    Attributes:
        category_ids: The id of each distinct category name, in the file's order, used or not.
        images: Each with its objects, if it has any.
    """

    def __init__(self, path: str, may_be_unlabelled: bool = False) -> None:
        self.path = path
        try:
            # Given bytes, json finds the encoding and skips a byte-order mark.
            content = json.loads(_read(path))
        except ValueError as error:
            raise InputError(f'{path} is not valid JSON in UTF-8: {error}') from error

        names = self._by_id(content, 'categories', 'name')
        self.category_ids: dict[str, int | str] = {}
        for key, category in names.items():
            self.category_ids.setdefault(str(category['name']), int(key) if _is_number(key) else key)
        entries = self._by_id(content, 'images', 'file_name')
        # pycocotools loses the images of a file whose ids are not all of one type.
        numbered = all(map(_is_number, entries))
        images = {key: self._image(int(key) if numbered else key, entry) for key, entry in entries.items()}
        self.images = list(images.values())
        if may_be_unlabelled:
            content.setdefault('annotations', [])
        for index, entry in enumerate(self._entries(content, 'annotations', 'image_id', 'category_id', 'bbox')):
            where = f'annotations[{index}] (id {entry.get("id")})'
            for key, known in (('image_id', images), ('category_id', names)):
                if _key(entry[key]) not in known:
                    raise InputError(f'{path}: {where} has {key} {entry[key]!r}, which the file does not list.')
            name = str(names[_key(entry['category_id'])]['name'])
            images[_key(entry['image_id'])].objects.append(self._object(entry, name, where))

    def _object(self, entry: dict, name: str, where: str) -> CocoObject:
        box, outline, turned = self._box(entry, where), entry.get('segmentation'), None
        # CVAT writes a rotated rectangle unturned, with its angle beside it. It has no need to for other shapes.
        angle = _number(attributes.get('rotation')) if isinstance(attributes := entry.get('attributes'), dict) else None
        if angle and (not outline or is_outline_of(box, outline)):
            turned = corners(box, angle)
            box, outline = bounds(turned), outline and [turned]
        crowd, ignore = (self._flag(entry.get(key), f'{key} of {where}') for key in ('iscrowd', 'ignore'))
        return CocoObject(where, name, box, turned, crowd, ignore, outline, _number(entry.get('area')))

    def _entries(self, content: Any, section: str, *required: str) -> list[dict]:
        entries = content.get(section) if isinstance(content, dict) else None
        if not isinstance(entries, list):
            raise InputError(f"{self.path} has no list '{section}', so it is not a COCO annotation file.")
        for index, entry in enumerate(entries):
            for key in required:
                if not isinstance(entry, dict) or entry.get(key) is None:
                    raise InputError(f"{self.path}: {section}[{index}] has no '{key}'.")
        return entries

    def _by_id(self, content: Any, section: str, label: str) -> dict[str, dict]:
        found: dict[str, dict] = {}
        for entry in self._entries(content, section, 'id', label):
            first = found.setdefault(_key(entry['id']), entry)
            if first[label] != entry[label]:
                raise InputError(
                    f'{self.path}: the {section} {first[label]!r} and {entry[label]!r} both have the id '
                    f'{entry["id"]!r}. Give each its own.'
                )
        if not found:
            raise InputError(f'{self.path} lists no {section}.')
        return found

    def _image(self, identifier: int | str, entry: dict) -> CocoImage:
        size = None
        if entry.get('height') and entry.get('width'):
            height, width = self._numbers([entry['height'], entry['width']], f'the size of {entry["file_name"]}')
            size = round(height), round(width)
        return CocoImage(identifier, str(entry['file_name']).replace('\\', '/'), size)

    def _box(self, entry: dict, where: str) -> list[float]:
        bbox, mode = entry['bbox'], entry.get('bbox_mode')  # detectron2's BoxMode: 0 is corners, and 1 is COCO's.
        if mode is not None and _key(mode) not in ('0', '1'):
            raise InputError(f'{self.path}: {where} has bbox_mode {mode!r}. Write [x, y, width, height] in pixels.')
        numbers = self._numbers(bbox, f'the bbox of {where}') if isinstance(bbox, list) else []
        if len(numbers) == 4:
            x, y, right, bottom = numbers
            if _key(mode) != '0':
                right, bottom = x + right, y + bottom
            if right >= x and bottom >= y:
                return [x, y, right, bottom]
        form = '[x1, y1, x2, y2]' if _key(mode) == '0' else '[x, y, width, height]'
        raise InputError(f'{self.path}: the bbox of {where} is {bbox!r}, not {form} in pixels.')

    def _flag(self, value: Any, what: str) -> bool:
        return bool(value) and bool(self._numbers([value], what)[0])

    def _numbers(self, values: list, what: str) -> list[float]:
        try:
            numbers = [float(value) for value in values]
        except (TypeError, ValueError):
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise InputError(f'{self.path}: {what} must be given in finite numbers, but is {values!r}.')
        return numbers


class Overview(NamedTuple):
    """What a config needs to know of an annotation file."""

    classes: tuple[str, ...]
    file_names: tuple[str, ...]
    """Of some images, spread over the file."""
    has_objects: bool


_overviews: dict[bytes, Overview] = {}


def overview(path: str) -> Overview:
    """A run asks several times, and parsing COCO's own training file takes many seconds."""
    key = hashlib.sha256(_read(path)).digest()
    if key not in _overviews:
        file = CocoFile(path, may_be_unlabelled=True)  # As COCO's own test files are.
        names = tuple(image.file_name for image in file.images[:: len(file.images) // 50 + 1])
        _overviews[key] = Overview(tuple(file.category_ids), names, any(image.objects for image in file.images))
    return _overviews[key]


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise InputError(f'the annotation file {path} does not exist.') from None


def _number(value: Any) -> float | None:
    """For an optional field, which a user's own attribute may share its name with."""
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError):
        return None


def _is_number(key: str) -> bool:
    return key.isdecimal() and key == str(int(key))


def _key(identifier: Any) -> str:
    """Make 7, 7.0 and '7' the same id."""
    return remove_suffix(str(identifier), '.0') if isinstance(identifier, float) else str(identifier)
