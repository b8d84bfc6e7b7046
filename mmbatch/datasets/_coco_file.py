"""Read a COCO annotation file as labelling tools write it."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import InputError


@dataclass
class CocoObject:
    name: str
    box: list[float]  # x1, y1, x2, y2
    ignore: bool
    mask: list | dict | None  # polygons or a run-length code


@dataclass
class CocoImage:
    id: int | str
    file_name: str
    size: tuple[int, int] | None  # (h, w) as the file states it
    objects: list[CocoObject] = field(default_factory=list)


class CocoFile:
    """The classes and images of an annotation file. Categories that share a name are one class.

    Attributes:
        classes: The distinct category names, in the file's order, used or not.
        images: Each with its objects, if it has any.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            # Given bytes, json finds the encoding and skips a byte-order mark.
            content = json.loads(Path(path).read_bytes())
        except FileNotFoundError:
            raise InputError(f'the annotation file {path} does not exist.') from None
        except ValueError as error:
            raise InputError(f'{path} is not valid JSON in UTF-8: {error}') from error

        names = self._by_id(content, 'categories', 'name')
        self.classes = tuple(dict.fromkeys(str(category['name']) for category in names.values()))
        entries = self._by_id(content, 'images', 'file_name')
        # pycocotools loses the images of a file whose ids are not all of one type.
        numbered = all(key.isdecimal() and key == str(int(key)) for key in entries)
        images = {key: self._image(int(key) if numbered else key, entry) for key, entry in entries.items()}
        self.images = list(images.values())
        for index, entry in enumerate(self._entries(content, 'annotations', 'image_id', 'category_id', 'bbox')):
            where = f'annotations[{index}] (id {entry.get("id")})'
            for key, known in (('image_id', images), ('category_id', names)):
                if _key(entry[key]) not in known:
                    raise InputError(f'{path}: {where} has {key} {entry[key]!r}, which the file does not list.')
            images[_key(entry['image_id'])].objects.append(
                CocoObject(
                    name=str(names[_key(entry['category_id'])]['name']),
                    box=self._box(entry['bbox'], where),
                    ignore=any(self._flag(entry.get(key), f'{key} of {where}') for key in ('iscrowd', 'ignore')),
                    mask=entry.get('segmentation') or None,
                )
            )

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

    def _box(self, bbox: Any, where: str) -> list[float]:
        numbers = self._numbers(bbox, f'the bbox of {where}') if isinstance(bbox, list) else []
        if len(numbers) != 4 or min(numbers[2:]) < 0:
            raise InputError(f'{self.path}: the bbox of {where} is {bbox!r}, not [x, y, width, height] in pixels.')
        x, y, width, height = numbers
        return [x, y, x + width, y + height]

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


def _key(identifier: Any) -> str:
    """Make 7, 7.0 and '7' the same id."""
    return str(identifier).removesuffix('.0') if isinstance(identifier, float) else str(identifier)
