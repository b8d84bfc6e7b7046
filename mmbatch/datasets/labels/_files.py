"""List and read users' files and folders, as their tools and systems name, save and move them."""

from __future__ import annotations

import os
import re
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path

import webencodings

from ..._utils import absolute_path
from ._messages import BadLine, some

_COMMON_SUFFIXES = ('.jpg', '.jpeg', '.jfif', '.mpo', '.png', '.bmp', '.webp', '.tif', '.tiff', '.ppm', '.pgm', '.jp2')
_RARE_SUFFIXES = ('.gif', '.avif', '.heic', '.heif', '.dng')  # Not every decoder reads these, and then we say so.
_SUFFIXES = _COMMON_SUFFIXES + _RARE_SUFFIXES
_ULTRALYTICS_TASKS = ('detect', 'segment', 'pose', 'obb', 'classify')
_PATHS_TRIED = 20
_DEEPEST = 4
SPLITS = {'train': 'train(?:ing)?', 'val': 'val(?:id|idation)?', 'test': 'test(?:ing)?'}


def is_split(text: str, split: str, pattern: str = 'SPLIT') -> bool:
    """Whether ``text`` is ``pattern`` in any case, with a name of ``split`` and perhaps a year for ``SPLIT``."""
    name = rf'{SPLITS[split]}(?:\d{{4}})?'
    expression = re.escape(pattern).replace('SPLIT', name).replace(r'\*', '.*')
    return re.fullmatch(expression, text, re.IGNORECASE) is not None


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def splits_named_by(path: str) -> set[str]:
    """The splits whose name is a word of ``path``, as in ``obj_train_data/``."""
    return {split for word in re.split(r'[/\\_. -]', path) for split in SPLITS if is_split(word, split)}


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder, less what systems and notebooks hide there. A path that is no folder has none."""
    return sorted(entry.name for entry in _entries_in(folder))


def _entries_in(folder: str) -> list[os.DirEntry[str]]:
    if not os.path.isdir(folder):
        return []
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith('.') and entry.name != '__MACOSX']


def is_run_output(folder: str) -> bool:
    """Whether a folder is where runs write: mmengine's default, a run's own with its log, or one of ultralytics'."""
    parent, name = os.path.split(folder)
    is_of_ultralytics = name in _ULTRALYTICS_TASKS and os.path.basename(parent) == 'runs'
    return name == 'work_dirs' or is_of_ultralytics or os.path.isdir(os.path.join(folder, 'vis_data'))


def images_under(folder: str) -> list[str]:
    """The paths of the images in a folder and in its subfolders, as :func:`files_under` lists them."""
    return [path for path in files_under(folder) if is_image(path)]


def files_under(folder: str, skip_unreadable: bool = False) -> list[str]:
    """The paths of the files in a folder and in its subfolders, in the order of their names, less what runs wrote.

    Links are followed. A folder that several ways lead to is listed once, by the way with the fewest links.
    """
    files = []
    seen = set()
    waiting = deque([folder])
    while waiting:
        parent = waiting.popleft()
        real = os.path.realpath(parent)
        if real in seen or (skip_unreadable and not os.access(parent, os.R_OK | os.X_OK)):
            continue
        seen.add(real)
        for entry in sorted(_entries_in(parent), key=lambda entry: entry.name):
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if not is_folder:
                files.append(entry.path)
            elif is_run_output(entry.path):
                continue
            elif entry.is_symlink():
                waiting.append(entry.path)
            else:
                waiting.appendleft(entry.path)
    return sorted(files, key=lambda path: path.split(os.sep))


def what_is_there(root: str) -> str:
    """A sentence for an error, which lists a folder's images and the files that may be labels."""
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in ('images', '.txt files', '.xml files')}
    single_files = []
    for folder, subfolders, files in os.walk(root):
        is_deepest = len(Path(within(root, folder)).parts) >= _DEEPEST
        subfolders[:] = [] if is_deepest else sorted(name for name in subfolders if not name.startswith('.'))
        subfolders[:] = [name for name in subfolders if not is_run_output(os.path.join(folder, name))]
        for name in sorted(files):
            kind = 'images' if is_image(name) else f'{os.path.splitext(name)[1].lower()} files'
            if kind in counts:
                counts[kind][folder] += 1
            elif kind in ('.yaml files', '.yml files', '.json files', '.csv files', '.zip files'):
                single_files.append(within(root, os.path.join(folder, name)))

    parts = [some(single_files)] if single_files else []
    for kind, folders in counts.items():
        if folders:
            parts.append(f'{sum(folders.values())} {kind} in {some([within(root, each) for each in folders])}')
    if not counts['images']:
        parts.append('no images')
    return f'It has {"; ".join(parts)}.'


def within(root: str, path: str) -> str:
    """``path`` as it is named from ``root``: relative if it lies within, and otherwise absolute."""
    absolute = absolute_path(path)
    top = os.path.join(absolute_path(root), '')
    if os.path.join(absolute, '').startswith(top):
        absolute = absolute[len(top) :] or '.'
    return absolute.replace(os.sep, '/')


def moved_to(folder: str, written: str) -> str | None:
    """Where a path of another machine lies now: the longest end of it that exists in ``folder``.

    That end keeps the name of its split, so that one split is never taken for another.
    """
    parts = [part for part in written.split('/') if part not in ('', '.', '..') and not part.endswith(':')]
    split_places = [place for place, part in enumerate(parts) if any(is_split(part, split) for split in SPLITS)]
    latest_start = max(split_places, default=len(parts) - 1)
    for start in range(latest_start + 1):
        path = os.path.join(folder, *parts[start:])
        if os.path.exists(path):
            return path
    return None


def lies_in(folder: str, path: str) -> bool:
    """Whether ``path`` is ``folder`` or lies within it, as it is written."""
    return not os.path.isabs(within(folder, path))


def original_of(folder: str, paths: Sequence[str]) -> str | None:
    """The other folder into which ``paths`` lead, if none leads into ``folder`` although it has the same ones."""
    if any(lies_in(folder, path) for path in paths):
        return None
    for path in paths[:_PATHS_TRIED]:
        written = absolute_path(path).replace(os.sep, '/')
        own = moved_to(folder, written)
        if own and os.path.exists(path):
            return None if os.path.samefile(own, path) else written[: -len(within(folder, own))]
    return None


def in_own_copy(folder: str, file: str, paths: Sequence[str]) -> list[str]:
    """The ``paths`` that ``file`` names. If ``folder`` was copied with that file from where they lead, its own."""
    original = original_of(folder, paths) if lies_in(folder, file) else None
    if original is None or not os.path.exists(os.path.join(original, within(folder, file))):
        return list(paths)
    return [absolute_path(os.path.join(folder, within(original, path))) for path in paths]


def read_text(path: str) -> str:
    """The text of a file, which is in UTF-8 unless a byte-order mark says otherwise."""
    try:
        text, _ = webencodings.decode(Path(path).read_bytes(), 'utf-8', errors='strict')
    except UnicodeDecodeError as error:
        line = error.object.count(b'\n', 0, error.start) + 1
        raise BadLine(path, line, 'this is not UTF-8 text. Save the file as UTF-8.') from None
    return text


def read_lines(path: str) -> list[tuple[int, str]]:
    """The lines of a file that are not blank, each with its number."""
    lines = re.split(r'\r\n|\r|\n', read_text(path))
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
