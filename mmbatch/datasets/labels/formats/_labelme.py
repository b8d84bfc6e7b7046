"""Read LabelMe's labels, as it and X-AnyLabeling save them: a JSON file of shapes for each image."""

from __future__ import annotations

import base64
import io
import json
import math
import os
import re
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ...._utils import InputError, absolute_path, digest_of, digest_of_file
from .._json import as_id, read_json
from .._outlines import area_of, bounds, is_rotated_rectangle, traced
from .._records import AS_STATED, UPRIGHT, LabelledObject, packed
from ._reader import LabelFile, Reader, ReaderOptions

_HEAD_BYTES = 1 << 16
_OWN_KEY = re.compile(rb'"(shapes|imageData)"\s*:')
_NO_CLASSES = ('__ignore__', '_background_')
_LEFT_OUT = {'point': 'points', 'points': 'points', 'line': 'lines', 'linestrip': 'lines'}
_POINT_COUNTS = {
    'rectangle': (2, 4),
    'rotation': (4,),
    'oriented_rectangle': (4,),
    'cuboid': (8,),
    'circle': (2,),
    'mask': (2, 4),
}
_POLYGONS = ('polygon', 'quadrilateral')
_CIRCLE_CORNERS = 64  # With a multiple of four, the polygon has the circle's box.
_MASK_SLACK = 2  # Versions round a mask's corners differently.


class _BadShape(Exception):
    """What is wrong with a shape."""


class _Part(NamedTuple):
    """A shape that encloses something."""

    position: int
    polygons: list[list[float]]
    is_outline: bool
    """False for a rectangle, which lies around its object."""
    is_difficult: bool


class LabelMeReader(Reader):
    title = 'LabelMe JSON'
    suffix = '.json'

    def __init__(self, label_folders: Sequence[str], options: ReaderOptions) -> None:
        super().__init__(label_folders, options)
        for folder, names in self.names_by_folder.items():
            if names:
                classes = {number: name for number, name in names.by_number.items() if name not in _NO_CLASSES}
                self.names_by_folder[folder] = names._replace(by_number=classes)

    @classmethod
    def own_files(cls, folder: str, names: Sequence[str]) -> list[str]:
        """Other programs keep JSON beside images too. Among LabelMe's files, a damaged one must not pass for theirs."""
        own = {name for name in names if is_labelme_file(os.path.join(folder, name))}
        return [name for name in names if name in own or (own and _is_damaged(os.path.join(folder, name)))]

    def read_file(self, path: str) -> LabelFile:
        content = _read(path)
        names = self.names_for(path)
        listed = {_plain(name): name for name in names.by_number.values()} if names else {}
        groups: dict[tuple[str, Any], list[_Part]] = defaultdict(list)
        groups_with_points = set()
        left_out = []
        for position, shape in enumerate(content['shapes']):
            try:
                label, kind, points = _fields(shape)
                group = None if shape.get('group_id') in (None, '') else as_id(shape['group_id'])
                if label in _NO_CLASSES:
                    left_out.append(f'shapes named {label}')
                elif kind in _LEFT_OUT:
                    left_out.append(_LEFT_OUT[kind])
                    if _LEFT_OUT[kind] == 'points':
                        groups_with_points.add(group)
                elif not (part := _part(shape, position, kind, points)).polygons:
                    left_out.append('shapes that enclose nothing')
                elif not label:
                    raise _BadShape('it has no label.')
                elif names and label not in listed:
                    raise _BadShape(f'the class {label!r} is not in {names.file}. Correct one of the two.')
                else:
                    # Across labels, one group_id links separate objects, such as a rider and a horse.
                    groups[label, (position,) if group is None else group].append(part)
            except _BadShape as fault:
                raise InputError(f'{path}, shapes[{position}]: {fault}') from None
        objects = [
            _object(listed.get(label, label), parts, path, group in groups_with_points)
            for (label, group), parts in groups.items()
        ]
        return LabelFile(_size(path, content), objects, tuple(left_out), _shown(content))


def is_labelme_file(path: str) -> bool:
    """Whether the start of a file has one of LabelMe's keys. A COCO file beside it may be far too large to parse."""
    return _OWN_KEY.search(_head(path).replace(b'\0', b'')) is not None  # UTF-16 has zeros between the letters.


def has_objects(path: str) -> bool:
    """Whether a LabelMe file has any shape but lines and points."""
    return any(
        not isinstance(shape, dict) or str(shape.get('shape_type')) not in _LEFT_OUT for shape in _read(path)['shapes']
    )


def has_image(path: str) -> bool:
    """Whether a LabelMe file holds its image."""
    content = read_json(path)
    return isinstance(content, dict) and bool(content.get('imageData'))


def image_file(path: str) -> str:
    """The file that a loader can read of an image, which may lie within a LabelMe file.

    Such an image is written to the user's cache folder, once for each state of the LabelMe file.
    """
    if not path.lower().endswith(LabelMeReader.suffix):
        return path
    cache = os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache'
    folder = Path(cache, 'mmbatch', 'labelme', digest_of(absolute_path(path), digest_of_file(path)))
    file = folder / f'{Path(path).stem}.jpg'  # Decoders go by the content.
    if not file.exists():
        try:
            content = base64.b64decode(_read(path)['imageData'])
        except (TypeError, ValueError):
            raise InputError(f'{path}: imageData is damaged. Put the image beside the file.') from None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            unfinished = folder / uuid.uuid4().hex  # Other ranks may write the same image.
            unfinished.write_bytes(content)
            unfinished.replace(file)
        except OSError as error:
            raise InputError(
                f'the image within {path} cannot be written out: {error}. Set XDG_CACHE_HOME to a folder with room.'
            ) from error
    return str(file)


def _head(path: str) -> bytes:
    if not os.path.isfile(path):
        return b''
    with open(path, 'rb') as file:
        return file.read(_HEAD_BYTES)


def _is_damaged(path: str) -> bool:
    head = _head(path)
    if len(head) == _HEAD_BYTES:
        return not any(head)
    try:
        json.loads(head)
    except (ValueError, RecursionError):
        return os.path.isfile(path)
    return False


def _read(path: str) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get('shapes'), list):
        raise InputError(f"{path} has no list 'shapes', as LabelMe's files have. Save it again.")
    return content


def _size(path: str, content: dict[str, Any]) -> tuple[int, int] | None:
    """The (h, w) that a file states. Early versions state none, and X-AnyLabeling's converters may write -1."""
    sides = [content.get('imageHeight'), content.get('imageWidth')]
    try:
        height, width = (round(float(side or 0)) for side in sides)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f'{path}: imageHeight and imageWidth must be numbers, but are {sides!r}.') from None
    return (height, width) if min(height, width) > 0 else None


def _shown(content: dict[str, Any]) -> str:
    """LabelMe obeys EXIF from version 4 at the latest. X-AnyLabeling, whose shapes have 'difficult', may not."""
    major = str(content.get('version')).partition('.')[0]
    is_from_labelme = not any('difficult' in shape for shape in content['shapes'])
    return UPRIGHT if is_from_labelme and major.isdecimal() and int(major) >= 4 else AS_STATED


def _fields(shape: Any) -> tuple[str, str, np.ndarray]:
    """A shape's label, its type and its ``(N, 2)`` points. Early versions have only polygons, and write no type."""
    if not isinstance(shape, dict) or not isinstance(shape.get('points'), list):
        raise _BadShape("it has no list of 'points'.")
    try:
        points = np.array(shape['points'], float).reshape(len(shape['points']), 2)
    except (TypeError, ValueError, OverflowError):
        points = np.array([math.nan])
    if not np.isfinite(points).all():
        raise _BadShape(f'its points must be [[x, y], ...] in finite numbers, but are {str(shape["points"])[:80]}.')
    label = shape.get('label')
    return '' if label is None else _plain(label), _plain(shape.get('shape_type') or 'polygon').lower(), points


def _plain(typed: Any) -> str:
    """Labels are typed by hand. Those that differ only in their spaces or in how accents are encoded are one."""
    return ' '.join(unicodedata.normalize('NFC', str(typed)).split())


def _part(shape: dict[str, Any], position: int, kind: str, points: np.ndarray) -> _Part:
    if kind not in _POLYGONS and kind not in _POINT_COUNTS:
        known = ', '.join([*_POLYGONS, *_POINT_COUNTS, *_LEFT_OUT])
        raise _BadShape(f'the shape_type {kind!r} is none of {known}. Draw it as one of those.')
    if kind in _POINT_COUNTS and len(points) not in _POINT_COUNTS[kind]:
        counts = ' or '.join(map(str, _POINT_COUNTS[kind]))
        raise _BadShape(f'a {kind} has {counts} points, but this has {len(points)}. Draw it again.')

    is_outline = True
    if kind in _POLYGONS:
        polygons = [points.ravel().tolist()] if len(points) > 2 else []
    elif kind == 'circle':
        polygons = [_circle(*points)]
    elif kind == 'mask' and shape.get('mask'):
        polygons = _mask(shape['mask'], points)
    else:
        polygons = [_rectangle(points)]
        is_outline = False
    return _Part(position, polygons, is_outline, _is_difficult(shape))


def _is_difficult(shape: dict[str, Any]) -> bool:
    """X-AnyLabeling has a field for it, and LabelMe's users make it one of a shape's flags."""
    flags = shape.get('flags')
    values = [shape.get('difficult'), flags.get('difficult') if isinstance(flags, dict) else None]
    return any(str(value).strip().lower() in ('true', '1', '1.0') for value in values)


def _circle(centre: np.ndarray, on_the_rim: np.ndarray) -> list[float]:
    angles = np.linspace(0, 2 * math.pi, _CIRCLE_CORNERS, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return (centre + directions * math.dist(centre, on_the_rim)).round(6).ravel().tolist()


def _rectangle(points: np.ndarray) -> list[float]:
    """The corners in their order around it if it is rotated, and otherwise those of the points' box."""
    x, y = (points - points.mean(axis=0)).T
    polygon = points[np.argsort(np.arctan2(y, x))].ravel().tolist()
    if is_rotated_rectangle(polygon):
        return polygon
    left, top, right, bottom = bounds(polygon)
    return [left, top, right, top, right, bottom, left, bottom]


def _mask(encoded: Any, points: np.ndarray) -> list[list[float]]:
    """Polygons around the pixels of a PNG that covers the box of ``points``."""
    try:
        picture = Image.open(io.BytesIO(base64.b64decode(encoded)))
        if np.abs(np.ptp(points, axis=0) + 1 - picture.size).max() > _MASK_SLACK:
            raise _BadShape(f'its mask is {picture.width}x{picture.height}, which is not the size of its box.')
        pixels = np.asarray(picture.convert('L')) > 0
    except (TypeError, ValueError, OSError, Image.DecompressionBombError):
        raise _BadShape('its mask is no PNG in base64. Draw it again.') from None
    if not pixels.any():
        return []
    changes = np.flatnonzero(np.diff(pixels.T.ravel(), prepend=False))
    code = dict(size=pixels.shape, counts=np.diff([0, *changes, pixels.size]).tolist())
    corner = points.min(axis=0).round()
    return [(np.reshape(polygon, (-1, 2)) + corner).ravel().tolist() for polygon in traced(code)]


def _object(label: str, parts: list[_Part], path: str, has_keypoints: bool) -> LabelledObject:
    """Join the parts of an object. A rectangle around one of its outlines is its box, and any other is a part."""
    polygons = [polygon for part in parts for polygon in part.polygons]
    outline = [polygon for part in parts if part.is_outline for polygon in part.polygons]
    rectangles = [part.polygons[0] for part in parts if not part.is_outline]
    if outline:
        outline += [each for each in rectangles if not any(_is_around(each, polygon) for polygon in outline)]
    is_rotated = not outline and len(rectangles) == 1 and is_rotated_rectangle(rectangles[0])
    return LabelledObject(
        parts[0].position,
        label,
        bounds([value for polygon in polygons for value in polygon]),
        path,
        corners=rectangles[0] if is_rotated else None,
        ignored_as='difficult' if any(part.is_difficult for part in parts) else None,
        packed_segmentation=packed(outline) if outline else None,
        area=sum(map(area_of, outline)) if outline else None,
        unread='keypoints' if has_keypoints else None,
    )


def _is_around(rectangle: list[float], polygon: list[float]) -> bool:
    left, top, right, bottom = bounds(rectangle)
    x, y = np.reshape(bounds(polygon), (2, 2)).mean(axis=0)
    return bool(left <= x <= right and top <= y <= bottom)
