"""Read a YOLO label file: for each object a line with its class, and a box or a polygon in fractions of the image."""

from __future__ import annotations

import math

from .._outlines import bounds
from ._class_names import ClassNames
from ._files import BadLine, read_lines
from ._records import LabelledObject, packed

_BOX = 4
_LEAST_POLYGON = 6
_FARTHEST_OUT = 0.5  # of the image. A number beyond that is no fraction of it.
_MOST_UNNAMED_CLASSES = 10_000
_FORMS = 'Write "class x_centre y_centre width height", or "class x1 y1 x2 y2 x3 y3 ..." for a polygon'


class _BadRow(Exception):
    """What is wrong with a line."""


def read_yolo_file(path: str, names: ClassNames | None) -> list[LabelledObject]:
    """Without ``names``, a class is named by its number."""
    objects = []
    for line, text in read_lines(path):
        try:
            class_number, *coordinates = _numbers(text)
            class_name = _class_name(class_number, names)
            if names and names.keypoint_numbers:
                coordinates = _without_keypoints(coordinates, names.keypoint_numbers)
            box, polygon = _shape(coordinates)
        except _BadRow as fault:
            raise BadLine(path, line, str(fault)) from None
        outline = packed([polygon]) if polygon else None
        objects.append(LabelledObject(line, class_name, box, path, packed_segmentation=outline))
    return objects


def _numbers(text: str) -> list[float]:
    try:
        numbers = list(map(float, text.split()))
    except ValueError:
        numbers = [math.nan]
    if not math.isfinite(sum(numbers)):
        raise _BadRow(f'{text[:60]!r} is not a row of numbers. {_FORMS}, with spaces between them and decimal points.')
    return numbers


def _class_name(value: float, names: ClassNames | None) -> str:
    number = int(value)
    if number != value or number < 0 or (names is None and number >= _MOST_UNNAMED_CLASSES):
        raise _BadRow(f'it begins with {value:g}, which is no class number. {_FORMS}.')
    if names is None:
        return str(number)
    if number not in names.by_number:
        known = f'{min(names.by_number)} to {max(names.by_number)}'
        raise _BadRow(f'it has the class {number}, but {names.file} names only {known}. Correct one of the two.')
    return names.by_number[number]


def _without_keypoints(coordinates: list[float], keypoint_numbers: int) -> list[float]:
    """The first two points of a polygon must not pass for a box."""
    if len(coordinates) not in (_BOX, _BOX + keypoint_numbers):
        raise _BadRow(
            f'it has {len(coordinates)} numbers after the class, but a box and the keypoints of kpt_shape make '
            f'{_BOX + keypoint_numbers}. Correct kpt_shape in data.yaml, or remove it if the rows are polygons.'
        )
    return coordinates[:_BOX]


def _shape(coordinates: list[float]) -> tuple[list[float], list[float] | None]:
    """The box as x1, y1, x2, y2, and the polygon if it is one."""
    count = len(coordinates)
    if count != _BOX and (count < _LEAST_POLYGON or count % 2):
        score = ' If the last is a score, remove it.' if count % 2 and count > _BOX else ''
        raise _BadRow(f'it has {count} numbers after the class. {_FORMS}.{score}')
    if min(coordinates) < -_FARTHEST_OUT or max(coordinates) > 1 + _FARTHEST_OUT:
        keypoints = ' If the row has keypoints, say so with kpt_shape in data.yaml.' if count > _BOX else ''
        raise _BadRow(
            f'{max(coordinates, key=abs):g} is no fraction of the image. Divide pixels by its width and its height.'
            + keypoints
        )
    if count > _BOX:
        return bounds(coordinates), coordinates
    x, y, width, height = coordinates
    if min(width, height) < 0:
        raise _BadRow(f'its width or height is negative. {_FORMS}.')
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2], None
