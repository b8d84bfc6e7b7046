"""Find and read the file that names the classes of YOLO's or VOC's labels."""

from __future__ import annotations

import os.path
from pathlib import Path
from typing import NamedTuple

from ..._errors import InputError
from ._data_yaml import DataYaml, find_data_yaml, is_yaml
from ._files import BadLine, names_in, read_lines

_LISTS = ('classes.txt', '_darknet.labels')


class ClassNames(NamedTuple):
    by_number: dict[int, str]
    file: str
    keypoint_numbers: int = 0
    """How many numbers of keypoints follow the box in a row of a YOLO file."""


def is_list_of_names(file_name: str) -> bool:
    return file_name.lower() in _LISTS or file_name.lower().endswith('.names')


def find_names(label_folder: str, root: str, yaml_file: str | None, chosen_file: str | None) -> ClassNames | None:
    """Those of ``chosen_file``, or else of a YAML file, or else of the nearest list up to ``root``."""
    folders = _folders_up_to(root, label_folder)
    files = [DataYaml(yaml_file)] if yaml_file else filter(None, map(find_data_yaml, folders))
    described = next(filter(None, map(_from_yaml, files)), None)
    names = _from_file(chosen_file) if chosen_file else _settled(described, _nearest_list(folders))
    if names and described and described.keypoint_numbers:
        return names._replace(keypoint_numbers=described.keypoint_numbers)
    return names


def _folders_up_to(root: str, folder: str) -> list[str]:
    start = Path(os.path.abspath(folder))
    top = Path(os.path.abspath(root))
    between = [each for each in start.parents if top in each.parents]
    return list(map(str, dict.fromkeys([start, *between, top])))


def _from_yaml(file: DataYaml) -> ClassNames | None:
    names = file.names()
    return ClassNames(names, file.path, file.keypoint_numbers()) if names else None


def _from_file(path: str) -> ClassNames | None:
    """From a YAML file, which may have none, or from a name on each line."""
    if not os.path.isfile(path):
        raise InputError(f'the file of class names {path} does not exist.')
    if is_yaml(path):
        return _from_yaml(DataYaml(path))
    lines = read_lines(path)
    for expected, (number, _) in enumerate(lines, 1):
        if number != expected:
            raise BadLine(path, expected, "it is blank, and a name's line is its class number. Remove or fill it.")
    return ClassNames({number - 1: name for number, name in lines}, path) if lines else None


def _nearest_list(folders: list[str]) -> ClassNames | None:
    for folder in folders:
        found = [_from_file(os.path.join(folder, name)) for name in names_in(folder) if is_list_of_names(name)]
        lists = list(filter(None, found))
        if any(each.by_number != lists[0].by_number for each in lists):
            raise _disagreement(lists)
        if lists:
            return lists[0]
    return None


def _settled(described: ClassNames | None, listed: ClassNames | None) -> ClassNames | None:
    """A YAML file may rename or leave out the classes of a list, but not number them otherwise."""
    if described is None or listed is None:
        return described or listed
    if all(name == str(number) for number, name in described.by_number.items()):  # It gives only their count.
        return listed
    for number, name in described.by_number.items():
        if name in listed.by_number.values() and listed.by_number.get(number) != name:
            raise _disagreement([described, listed])
    return described


def _disagreement(sources: list[ClassNames]) -> InputError:
    files = ' and '.join(each.file for each in sources)
    return InputError(
        f'{files} differ in their classes. Remove the wrong one, or choose with --cfg-options coco_folder.names=FILE.'
    )
