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
    has_keypoints: bool = False
    """Whether each row of a YOLO file goes on with keypoints after its box."""


def is_list_of_names(file_name: str) -> bool:
    return file_name.lower() in _LISTS or file_name.lower().endswith('.names')


def read_names(path: str) -> ClassNames | None:
    """From a YAML file, which may have none, or from a name on each line."""
    if not os.path.isfile(path):
        raise InputError(f'the file of class names {path} does not exist.')
    if is_yaml(path):
        file = DataYaml(path)
        names = file.names()
        return ClassNames(names, path, file.has_keypoints) if names else None
    lines = read_lines(path)
    for expected, (number, _) in enumerate(lines, 1):
        if number != expected:
            raise BadLine(path, expected, "it is blank, and a name's line is its class number. Remove or fill it.")
    return ClassNames({number - 1: name for number, name in lines}, path) if lines else None


def find_names(label_folder: str, root: str) -> ClassNames | None:
    """Those of a YAML file, or else of the nearest list, from ``label_folder`` up to ``root``."""
    start = Path(os.path.abspath(label_folder))
    top = Path(os.path.abspath(root))
    folders = [str(each) for each in (start, *start.parents) if each in (start, top) or top in each.parents]
    if str(top) not in folders:
        folders.append(str(top))

    for file in filter(None, map(find_data_yaml, folders)):
        if names := read_names(file.path):
            return names
    for folder in folders:
        found = [read_names(os.path.join(folder, name)) for name in names_in(folder) if is_list_of_names(name)]
        lists = list(filter(None, found))
        if any(each.by_number != lists[0].by_number for each in lists):
            files = ' and '.join(each.file for each in lists)
            raise InputError(f'{files} name different classes. Choose one with --cfg-options coco_folder.names=FILE.')
        if lists:
            return lists[0]
    return None
