"""Read YOLO's labels: a text file for each image, with a class and a box or a polygon in fractions on each line."""

from __future__ import annotations

import math
import os.path
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._utils import InputError
from .._class_names import ClassNames, find_keypoint_numbers
from .._files import read_lines, within
from .._messages import BadLine, setting, some
from .._outlines import bounds
from .._records import LabelledObject, LabelSet, packed
from ._reader import LabelFile, Reader, ReaderOptions

_BOX = 4
_LEAST_POLYGON = 6
_FARTHEST_OUT = 0.5  # of the image. A number beyond that is no fraction of it.
_MOST_UNNAMED_CLASSES = 10_000
_FORMS = 'Write "class x_centre y_centre width height", or "class x1 y1 x2 y2 x3 y3 ..." for a polygon'
_IF_BOXES = (
    'If each row is a box with keypoints, give their shape with kpt_shape in data.yaml, or as in --cfg-options '
    f'coco_folder.kpt_shape=17,3. If a score or a track id follows the box, set {setting("yolo_rows", "boxes")}.'
)
_ROWS_SAMPLED = 100
_ROUNDING = 0.02  # of the image
_KEYPOINT_NUMBERS = (2, 3)  # x and y, with or without a flag
_KEYPOINT_REACH = 0.6  # of a box's sides, from its centre
_KEYPOINTS_INSIDE = 0.8  # Hidden ones may lie outside.


class _BadRow(Exception):
    """What is wrong with a line."""


class YoloReader(Reader):
    title = 'YOLO text'
    suffix = '.txt'
    has_class_numbers = True

    def __init__(self, label_folders: Sequence[str], options: ReaderOptions) -> None:
        super().__init__(label_folders, options)
        self._refuse_partly_named()
        self._keypoint_numbers = {folder: self._count_keypoint_numbers(folder) for folder in label_folders}

    def read_file(self, path: str) -> LabelFile:
        keypoint_numbers = self._keypoint_numbers[os.path.dirname(path)]
        return LabelFile(None, _read_rows(path, self.names_for(path), keypoint_numbers, self.options.rows))

    def finish(self, labels: LabelSet) -> LabelSet:
        warnings = list(labels.warnings)
        if repeats := [str(item) for image in labels.images for item in _remove_repeats(image.objects)]:
            warnings.append(f'left out {len(repeats)} lines that repeat an earlier one: {some(repeats)}.')
        objects = [item for image in labels.images for item in image.objects]
        used = {item.class_name for item in objects}
        for names in filter(None, self.names_by_folder.values()):
            _refuse_shared_names(names, used)
        if self.options.rows is None:
            _refuse_false_polygons(objects)
        return labels._replace(in_fractions=True, warnings=tuple(warnings))

    def dependencies(self) -> object:
        return self.names_by_folder, self._keypoint_numbers

    def _count_keypoint_numbers(self, folder: str) -> int:
        if self.options.kpt_shape is None:
            return find_keypoint_numbers(folder, self.options.name_files)
        return _keypoint_numbers_of(self.options.kpt_shape)

    def _refuse_partly_named(self) -> None:
        root = self.options.name_files.root
        unnamed = [within(root, folder) for folder, names in self.names_by_folder.items() if names is None]
        named = next(filter(None, self.names_by_folder.values()), None)
        if named and unnamed:
            raise InputError(
                f'{named.file} names the classes of its own folder, but nothing names those of {some(unnamed)}. Put a '
                'classes.txt there, or name one for all with --cfg-options coco_folder.names=FILE.'
            )


def _keypoint_numbers_of(shape: Any) -> int:
    """How many numbers follow the box in a row, by the setting ``kpt_shape``."""
    if not (isinstance(shape, (list, tuple)) and len(shape) == 2 and all(type(n) is int and n > 0 for n in shape)):
        raise InputError(
            f'kpt_shape must be the count of keypoints and of the numbers that each has, as in 17,3. It is {shape!r}.'
        )
    return math.prod(shape)


def _read_rows(path: str, names: ClassNames | None, keypoint_numbers: int, rows: str | None) -> list[LabelledObject]:
    """Read a file's objects. Without ``names``, a class is named by its number. ``rows`` says what a long row is."""
    further = 'keypoints' if keypoint_numbers else 'further columns'
    objects = []
    for line, text in read_lines(path):
        try:
            class_number, *coordinates = _numbers(text)
            class_name = _class_name(class_number, names)
            has_more = any(coordinates[_BOX:])
            if rows == 'boxes':
                coordinates = coordinates[:_BOX]
            elif keypoint_numbers and rows is None:
                coordinates = _without_keypoints(coordinates, keypoint_numbers)
            box, polygon = _shape(coordinates)
        except _BadRow as fault:
            raise BadLine(path, line, str(fault)) from None
        if polygon:
            objects.append(LabelledObject(line, class_name, box, path, packed_segmentation=packed([polygon])))
        else:
            unread = further if has_more else None
            objects.append(LabelledObject(line, class_name, box, path, box_format='cxcywh', unread=unread))
    return objects


def _remove_repeats(objects: list[LabelledObject]) -> list[LabelledObject]:
    """Remove the objects that equal an earlier one, and return them."""
    first_ones: dict[tuple, LabelledObject] = {}
    repeats = []
    for item in objects:
        if first_ones.setdefault((item.class_name, *item.box, item.packed_segmentation), item) is not item:
            repeats.append(item)
    objects[:] = first_ones.values()
    return repeats


def _refuse_false_polygons(objects: Sequence[LabelledObject]) -> None:
    """Raise if the polygons are boxes with further columns. Those are all of one length, which polygons seldom are."""
    outlined = [item for item in objects if item.packed_segmentation]
    sample = outlined[:: len(outlined) // _ROWS_SAMPLED + 1]
    rows = [item.segmentation()[0] for item in sample]
    if len(set(map(len, rows))) != 1:
        return
    alike = [item for item, row in zip(sample, rows) if _reads_as_a_box(row)]
    if len(alike) > len(sample) / 2:
        raise InputError(
            f'{len(outlined)} rows in {os.path.dirname(str(alike[0].label_file))} could be polygons, but look like a '
            f'box followed by other numbers: {some([str(item) for item in alike])}. {_IF_BOXES} If they are polygons, '
            'set yolo_rows=polygons.'
        )


def _reads_as_a_box(row: list[float]) -> bool:
    """Whether the first four numbers are a box within the image, and the others could belong to it."""
    centre = np.array(row[:2])
    size = np.array(row[2:_BOX])
    following = row[_BOX:]
    if (abs(centre - 0.5) + size / 2 > 0.5 + _ROUNDING).any():
        return False
    if len(row) == _LEAST_POLYGON:  # A score and a track id, or one keypoint, are likelier than triangles throughout.
        return True
    for numbers in _KEYPOINT_NUMBERS:
        if len(following) % numbers:
            continue
        points = np.reshape(following, (-1, numbers))[:, :2]
        points = np.vstack([centre, points[points.any(axis=1)]])  # One that isn't labelled is at 0, 0.
        extent = np.ptp(points, axis=0)
        is_inside = (abs(points - centre) <= size * _KEYPOINT_REACH).all(axis=1).mean() >= _KEYPOINTS_INSIDE
        fills_box = (extent >= size * _KEYPOINT_REACH).any()
        is_size_apart = np.linalg.norm(size - centre) > np.linalg.norm(extent)  # A second corner would be near.
        if is_inside and (fills_box or is_size_apart):
            return True
    return False


def _refuse_shared_names(names: ClassNames, used: set[str]) -> None:
    """Raise if two classes have one name. Placeholders such as ``N/A`` may, as no row has their numbers."""
    for name, count in Counter(names.by_number.values()).items():
        if count > 1 and name in used:
            numbers = ' and '.join(str(number) for number, own in names.by_number.items() if own == name)
            raise InputError(
                f'{names.file}: the classes {numbers} share the name {name!r}. Give each its own name, and if they are '
                'one class, give their rows one number.'
            )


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
    """The box of a row with keypoints. Its length is checked, lest two points of a polygon pass for a box."""
    if len(coordinates) not in (_BOX, _BOX + keypoint_numbers):
        raise _BadRow(
            f'it has {len(coordinates)} numbers after the class, but a box and the keypoints of kpt_shape make '
            f'{_BOX + keypoint_numbers}. Correct kpt_shape, or remove it if the rows are polygons.'
        )
    return coordinates[:_BOX]


def _shape(coordinates: list[float]) -> tuple[list[float], list[float] | None]:
    """The box as x1, y1, x2, y2, and the polygon if it is one."""
    count = len(coordinates)
    if count != _BOX and (count < _LEAST_POLYGON or count % 2):
        raise _BadRow(f'it has {count} numbers after the class. {_FORMS}. {_IF_BOXES if count > _BOX else ""}'.strip())
    if min(coordinates) < -_FARTHEST_OUT or max(coordinates) > 1 + _FARTHEST_OUT:
        begins_with_a_box = count > _BOX and max(map(abs, coordinates[:_BOX])) <= 1 + _FARTHEST_OUT
        fix = _IF_BOXES if begins_with_a_box else 'Divide pixels by its width and its height.'
        raise _BadRow(f'{max(coordinates, key=abs):g} is no fraction of the image. {fix}')
    if count > _BOX:
        return bounds(coordinates), coordinates
    x, y, width, height = coordinates
    if min(width, height) < 0:
        raise _BadRow(f'its width or height is negative. {_FORMS}.')
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2], None
