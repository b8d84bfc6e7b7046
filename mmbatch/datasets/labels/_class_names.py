"""Find and read the file that names the classes of labels that have a file for each image."""

from __future__ import annotations

import os.path
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._utils import InputError, absolute_path
from ._data_yaml import DataYaml, find_data_yaml, is_yaml
from ._files import is_image, names_in, read_lines, read_text
from ._json import category_names, read_json
from ._messages import BadLine

_LISTS = ('classes.txt', '_darknet.labels')
_POSSIBLE_LISTS = ('labels.txt', 'names.txt', 'class_names.txt', 'label_list.txt')  # These may hold other things too.
_LABEL_STUDIO_NOTES = 'notes.json'
_NUMBER = re.compile(r'[-+.e\d]+')


class ClassNames(NamedTuple):
    by_number: dict[int, str]
    file: str


class NameFiles(NamedTuple):
    """Where the names of the classes are looked for."""

    root: str
    """The last folder on the way up from the labels."""
    data_yaml: str | None
    """The one that describes the split, if there is one."""
    chosen: str | None
    """The file that the user has named."""


def is_list_of_names(file_name: str) -> bool:
    return _is_surely_a_list(file_name) or file_name.lower() in (*_POSSIBLE_LISTS, _LABEL_STUDIO_NOTES)


def _is_surely_a_list(file_name: str) -> bool:
    return file_name.lower() in _LISTS or file_name.lower().endswith('.names')


def find_names(label_folder: str, files: NameFiles, labels_are_numbers: bool) -> ClassNames | None:
    """The class names in the chosen file, or else in a YAML file, or else in the list that is nearest to the labels."""
    if files.chosen:
        return _from_file(files.chosen)
    folders = _folders_up_to(files.root, label_folder)
    described = next(filter(None, map(_from_yaml, _yaml_files(folders, files.data_yaml))), None)
    listed = _nearest_list(folders, _sure_list)
    if labels_are_numbers:
        listed = _renumbered(listed, folders)
        if listed is None and (described is None or _is_only_a_count(described)):
            listed = _nearest_list(folders, _possible_list)
    return _settled(described, listed)


def find_keypoint_numbers(label_folder: str, files: NameFiles) -> int:
    """How many numbers of keypoints follow the box in a YOLO row, by a ``kpt_shape``. The names may be elsewhere."""
    if files.chosen and is_yaml(files.chosen) and (numbers := DataYaml(files.chosen).keypoint_numbers()):
        return numbers
    for file in _yaml_files(_folders_up_to(files.root, label_folder), files.data_yaml):
        if file.keypoint_numbers() or file.names():
            return file.keypoint_numbers()
    return 0


def _yaml_files(folders: list[str], yaml_file: str | None) -> Iterator[DataYaml]:
    return iter([DataYaml(yaml_file)]) if yaml_file else filter(None, map(find_data_yaml, folders))


def _folders_up_to(root: str, folder: str) -> list[str]:
    start = Path(absolute_path(folder))
    top = Path(absolute_path(root))
    between = [each for each in start.parents if top in each.parents]
    return list(map(str, dict.fromkeys([start, *between, top])))


def _from_yaml(file: DataYaml) -> ClassNames | None:
    names = file.names()
    return ClassNames(names, file.path) if names else None


def _from_file(path: str) -> ClassNames | None:
    """Read the names in a YAML file, which may have none, in the categories of a JSON file, or on each line."""
    if not os.path.isfile(path):
        raise InputError(f'the file of class names {path} does not exist.')
    if is_yaml(path):
        return _from_yaml(DataYaml(path))
    if path.lower().endswith('.json'):
        return _from_categories(path)
    lines = read_lines(path)
    for expected, (number, _) in enumerate(lines, 1):
        if number != expected:
            raise BadLine(path, expected, "it is blank, and a name's line is its class number. Remove or fill it.")
    return ClassNames({number - 1: name for number, name in lines}, path) if lines else None


def _from_categories(path: str) -> ClassNames:
    names = category_names(path, read_json(path))
    by_number = {number: name for number, name in names.items() if isinstance(number, int)}
    if len(by_number) < len(names):
        raise InputError(f'{path}: the id of each category must be its class number.')
    return ClassNames(dict(sorted(by_number.items())), path)


def _sure_list(path: str) -> ClassNames | None:
    return _from_file(path) if _is_surely_a_list(os.path.basename(path)) else None


def _possible_list(path: str) -> ClassNames | None:
    """Read a file such as ``labels.txt``, unless it has the labels of one image, or lists the images."""
    if os.path.basename(path).lower() not in _POSSIBLE_LISTS:
        return None
    rows = [line.split() for _, line in read_lines(path)]
    if any(is_image(words[0]) or (len(words) > 1 and all(map(_NUMBER.fullmatch, words))) for words in rows):
        return None
    return _from_file(path)


def _label_studio_notes(path: str) -> ClassNames | None:
    if os.path.basename(path) != _LABEL_STUDIO_NOTES or '"categories"' not in read_text(path):
        return None
    content = read_json(path)
    return _from_categories(path) if isinstance(content, dict) and content.get('categories') else None


def _renumbered(listed: ClassNames | None, folders: list[str]) -> ClassNames | None:
    """Prefer Label Studio's ``notes.json``, whose ids its rows have. Its ``classes.txt`` may be in another order."""
    beside = [os.path.dirname(listed.file)] if listed else folders
    notes = _nearest_list(beside, _label_studio_notes)
    if listed and notes and listed.by_number != notes.by_number:
        has_same_names = sorted(listed.by_number.values()) == sorted(notes.by_number.values())
        return notes if has_same_names else _settled(listed, notes)
    return listed or notes


def _nearest_list(folders: list[str], read: Callable[[str], ClassNames | None]) -> ClassNames | None:
    for folder in folders:
        found = [read(os.path.join(folder, name)) for name in names_in(folder) if is_list_of_names(name)]
        lists = list(filter(None, found))
        if any(each.by_number != lists[0].by_number for each in lists):
            raise _disagreement(lists)
        if lists:
            return lists[0]
    return None


def _is_only_a_count(names: ClassNames) -> bool:
    return all(name == str(number) for number, name in names.by_number.items())


def _settled(described: ClassNames | None, listed: ClassNames | None) -> ClassNames | None:
    """Choose between two files. The first may rename or leave out the other's classes, but not renumber them."""
    if described is None or listed is None:
        return described or listed
    if _is_only_a_count(described):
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
