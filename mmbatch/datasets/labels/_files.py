"""Users' files and folders, as their tools and systems name and save them."""

from __future__ import annotations

import codecs
import os
import re
from collections import deque
from pathlib import Path

from ..._errors import InputError

_COMMON_SUFFIXES = ('.jpg', '.jpeg', '.jfif', '.mpo', '.png', '.bmp', '.webp', '.tif', '.tiff', '.ppm', '.pgm', '.jp2')
_RARE_SUFFIXES = ('.gif', '.avif', '.heic', '.heif', '.dng')  # Not every decoder reads these, and then we say so.
_SUFFIXES = _COMMON_SUFFIXES + _RARE_SUFFIXES
_LIST_OF_OUTPUTS = '.mmbatch-output'
SPLITS = {'train': 'train(?:ing)?', 'val': 'val(?:id|idation)?', 'test': 'test(?:ing)?'}


class BadLine(InputError):
    """A fault at a line of a user's file."""

    def __init__(self, path: str, line: int, fault: str) -> None:
        super().__init__(f'{path}, line {line}: {fault}')


def is_split(text: str, split: str, pattern: str = 'SPLIT') -> bool:
    """Whether ``text`` is ``pattern`` in any case, with a name of ``split`` and perhaps a year for ``SPLIT``."""
    name = rf'{SPLITS[split]}(?:\d{{4}})?'
    expression = re.escape(pattern).replace('SPLIT', name).replace(r'\*', '.*')
    return re.fullmatch(expression, text, re.IGNORECASE) is not None


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def mark_as_output(path: str | os.PathLike) -> None:
    """Record beside a picture or a folder that mmbatch wrote it, so that it is never listed as data."""
    folder, name = os.path.split(os.path.abspath(path))
    if not is_output(path):
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, _LIST_OF_OUTPUTS), 'ab') as file:
            file.write(os.fsencode(name) + b'\n')


def is_output(path: str | os.PathLike) -> bool:
    """Whether :func:`mark_as_output` was called for this very path."""
    folder, name = os.path.split(os.path.abspath(path))
    return name in _outputs_in(folder)


def _outputs_in(folder: str) -> set[str]:
    file = Path(folder, _LIST_OF_OUTPUTS)
    return set(map(os.fsdecode, file.read_bytes().splitlines())) if file.is_file() else set()


def names_in(folder: str) -> list[str]:
    """What a folder holds, in order, less hidden files and our own output. Nothing if it is no folder."""
    return [entry.name for entry in _entries_in(folder)]


def _entries_in(folder: str) -> list[os.DirEntry[str]]:
    if not os.path.isdir(folder):
        return []
    skipped = {'__MACOSX', *_outputs_in(folder)}
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith('.') and entry.name not in skipped]
    return sorted(kept, key=lambda entry: entry.name)


def images_under(folder: str) -> list[str]:
    """The paths of the images in a folder and in all its subfolders."""
    return [path for path in files_under(folder) if is_image(path)]


def files_under(folder: str) -> list[str]:
    """The paths of the files in a folder and in all its subfolders, in the order of their names.

    Links are followed. A folder that several ways lead to is listed once, by the way with the fewest links.
    """
    files = []
    seen = set()
    waiting = deque([folder])
    while waiting:
        parent = waiting.popleft()
        real = os.path.realpath(parent)
        if real in seen:
            continue
        seen.add(real)
        for entry in _entries_in(parent):
            if not os.path.isdir(entry) if entry.is_symlink() else not entry.is_dir():
                files.append(entry.path)
            elif entry.is_symlink():
                waiting.append(entry.path)
            else:
                waiting.appendleft(entry.path)
    return sorted(files, key=lambda path: path.split(os.sep))


def within(root: str, path: str) -> str:
    """``path`` as it is named from ``root``: relative if it lies within, and otherwise absolute."""
    absolute = os.path.abspath(path)
    top = os.path.join(os.path.abspath(root), '')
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


def read_text(path: str) -> str:
    """UTF-8, with or without a byte-order mark, or UTF-16, or what an XML declaration says."""
    content = Path(path).read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode('utf-16' if is_wide else 'utf-8-sig')
    except UnicodeDecodeError as error:
        line = content.count(b'\n', 0, error.start) + 1
    declared = re.match(rb'<\?xml[^>]*encoding=["\']([\w-]+)', content)
    try:
        return content.decode(declared[1].decode() if declared else 'utf-8')
    except (UnicodeError, LookupError):
        raise BadLine(path, line, 'this is not UTF-8 text. Save the file as UTF-8.') from None


def read_lines(path: str) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = re.split(r'\r\n|\r|\n', read_text(path))
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
