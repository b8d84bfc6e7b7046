"""Read a YOLO data set's ``data.yaml``. Nothing in it is ever run, and ``download`` is not even looked at."""

from __future__ import annotations

import os.path
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

from ..._utils import InputError, absolute_path, remove_prefix
from ._files import SPLITS, in_own_copy, is_split, moved_to, names_in, original_of, within
from ._messages import BadLine

_USUAL_NAMES = ('data', 'dataset')
_NOTHING = ('', '~', 'null', 'None')
_MOST_CLASSES = 100_000
_DEEPEST = 20
_MOST_CHARACTERS = 5_000_000  # with its aliases written out
_CHARACTERS_OF_A_VALUE = 10


def is_yaml(path: str) -> bool:
    return path.lower().endswith(('.yaml', '.yml'))


class DataYaml:
    """A ``data.yaml``. Every value is read as text, so the classes ``no`` and ``007`` keep their names."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            content = yaml.load(Path(path).read_bytes(), yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            hint = " Put a path with backslashes in 'single quotes'." if 'escape' in str(error.problem) else ''
            raise BadLine(path, error.problem_mark.line + 1, f'this is not YAML: {error.problem}.{hint}') from None
        except yaml.YAMLError as error:
            raise InputError(f'{path} is not YAML text. Save the file as UTF-8. {error}') from None
        except RecursionError:
            raise _too_large(path) from None
        _check_size(path, content)
        if not isinstance(content, dict):
            raise InputError(f'{path} has no keys such as train and names. Write each as "key: value".')
        self._content = {key: value for key, value in content.items() if value not in _NOTHING}

    @property
    def describes_data(self) -> bool:
        return 'names' in self._content or {'nc', 'train'} <= self._content.keys()

    def keypoint_numbers(self) -> int:
        """How many numbers follow the box in a row, by ``kpt_shape``."""
        shape = self._content.get('kpt_shape', ['0', '0'])
        if not isinstance(shape, list) or len(shape) != 2 or not all(str(side).isdecimal() for side in shape):
            raise InputError(
                f'{self.path}: kpt_shape must be the count of keypoints and of the numbers that each has, as in '
                f'[17, 3]. It is {shape!r}.'
            )
        return int(shape[0]) * int(shape[1])

    def names(self) -> dict[int, str] | None:
        """The name of each class number, or None if the file says nothing of them."""
        names = self._content.get('names')
        count = self._content.get('nc')
        if count is not None and not str(count).isdecimal():
            raise InputError(f'{self.path}: nc must be the number of classes, but is {count!r}.')
        if count is not None and float(count) > _MOST_CLASSES:
            raise InputError(f'{self.path} has nc: {count:.20}, but at most {_MOST_CLASSES:,} classes are read.')
        if names is None:
            return None if count is None else {number: str(number) for number in range(int(count))}
        if isinstance(names, list):
            names = {str(number): name for number, name in enumerate(names)}
        if not isinstance(names, dict) or not all(map(_is_class, names.items())):
            raise InputError(
                f'{self.path}: names must be a list, as in [cat, dog], or a map, as in {{0: cat, 1: dog}}. '
                f'It is {self._content["names"]!r}.'
            )
        if count is not None and int(count) != len(names):
            raise InputError(f'{self.path} has nc: {count}, but {len(names)} names. Correct one of them.')
        return {int(number): names[number] for number in sorted(names, key=int)}

    def entries(self, split: str) -> list[str]:
        """A split's folders and lists of files, as they are written."""
        written: Any = next((value for key, value in self._content.items() if is_split(key, split)), [])
        entries = written if isinstance(written, list) else [written]
        if not all(isinstance(entry, str) for entry in entries):
            raise InputError(f'{self.path}: {split} must be a path or a list of paths, but is {written!r}.')
        return [entry.replace('\\', '/') for entry in entries]

    def places(self, split: str) -> list[str]:
        """Where a split's folders and lists lie. All may be missing, as Roboflow lists splits that it leaves out."""
        places = {entry: self._places.get(entry) for entry in self.entries(split)}
        found = [place for place in places.values() if place]
        lost = [entry for entry, place in places.items() if not place]
        if found and lost:
            raise InputError(f'{self.path} lists {lost[0]} under {split}, which does not exist. Correct or remove it.')
        return found

    @cached_property
    def _places(self) -> dict[str, str]:
        """The path of each entry that exists. A copy of a folder has its own, wherever its file still points."""
        entries = [entry for split in SPLITS for entry in self.entries(split)]
        base = self._base()
        paths = in_own_copy(self._folder, self.path, [self._path_of(entry, base) for entry in entries])
        self._refuse_two_copies(paths)
        places = [
            path if os.path.exists(path) else moved_to(self._folder, entry) for entry, path in zip(entries, paths)
        ]
        return {entry: place for entry, place in zip(entries, places) if place}

    def _path_of(self, entry: str, base: str) -> str:
        if entry.startswith('../') and self._means_own_folder_by_dots():
            return _joined(self._folder, remove_prefix(entry, '../'))
        return _joined(base, os.path.expanduser(entry))

    def _refuse_two_copies(self, paths: list[str]) -> None:
        """Raise if the paths lead to another folder with the same files, and nothing shows which is the copy."""
        other = original_of(self._folder, paths)
        if other is None:
            return
        for path in paths:
            own = os.path.join(self._folder, within(other, path))
            if own != path and set(names_in(own)) & set(names_in(path)):
                raise InputError(
                    f'{self.path} leads to {path}, but {own} has files of the same names. To read its own, write '
                    f'"path: ." and make its other paths relative. To read the others, move the file to {other}.'
                )

    def _means_own_folder_by_dots(self) -> bool:
        """Roboflow writes ``../train`` for the folder beside the file. Above it there may lie another data set."""
        entries = [entry for split in SPLITS for entry in self.entries(split) if entry.startswith('../')]
        return any(os.path.exists(os.path.join(self._folder, remove_prefix(entry, '../'))) for entry in entries)

    @property
    def _folder(self) -> str:
        return os.path.dirname(self.path) or '.'

    def _base(self) -> str:
        """The folder that the entries start from. ``path`` is often that of another machine, or of another program."""
        written = os.path.expanduser(str(self._content.get('path', '')).replace('\\', '/'))
        above = os.path.join(self._folder, '..')
        bases = [os.path.join(self._folder, written), moved_to(self._folder, written), self._folder]
        bases.append(os.path.join(above, written))
        relative = [entry for split in SPLITS for entry in self.entries(split) if not os.path.isabs(entry)]
        for base in filter(None, bases):
            if any(os.path.exists(_joined(base, entry)) for entry in relative):
                return base
        return self._folder


def _joined(base: str, entry: str) -> str:
    return absolute_path(os.path.join(base, entry))


def _check_size(path: str, content: Any) -> None:
    """Refuse content that is too large. A few aliases can stand for billions of values, so it stops at the limit."""
    characters = 0
    waiting = [(content, 0)]
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, (dict, list)):
            items = [*value, *value.values()] if isinstance(value, dict) else value
            waiting += [(item, depth + 1) for item in items]
            characters += _CHARACTERS_OF_A_VALUE * len(items)
        elif value:
            characters += len(value)
        if depth > _DEEPEST or characters > _MOST_CHARACTERS:
            raise _too_large(path)


def _too_large(path: str) -> InputError:
    return InputError(
        f'{path} is nested more than {_DEEPEST} deep, or has more than {_MOST_CHARACTERS:,} characters with its '
        'aliases written out. Keep only its paths and names.'
    )


def _is_class(item: tuple[str, Any]) -> bool:
    number, name = item
    return number.isdecimal() and isinstance(name, str) and name != ''


def find_data_yaml(folder: str) -> DataYaml | None:
    """A folder's YAML file with a usual name, or else its only one that describes data."""
    paths = [os.path.join(folder, name) for name in names_in(folder) if is_yaml(name)]
    for usual in _USUAL_NAMES:
        for path in paths:
            if os.path.splitext(os.path.basename(path))[0].lower() == usual:
                return DataYaml(path)
    found = [each for each in map(_if_it_may_describe_data, paths) if each and each.describes_data]
    if len(found) > 1:
        listing = ', '.join(os.path.basename(each.path) for each in found)
        raise InputError(f'{folder} has several YAML files of data: {listing}. Give --data the one to follow.')
    return found[0] if found else None


def _if_it_may_describe_data(path: str) -> DataYaml | None:
    """Read a YAML file. A fault in it raises only if it has ``names``, as it may be another program's."""
    try:
        return DataYaml(path)
    except InputError:
        with open(path, 'rb') as file:
            if any(line.startswith(b'names:') for line in file):
                raise
        return None
