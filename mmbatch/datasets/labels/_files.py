"""Users' files and folders, as their tools and systems name and save them."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..._errors import InputError

_COMMON_SUFFIXES = ('.jpg', '.jpeg', '.jfif', '.mpo', '.png', '.bmp', '.webp', '.tif', '.tiff', '.ppm', '.pgm', '.jp2')
_RARE_SUFFIXES = ('.gif', '.avif', '.heic', '.heif', '.dng')  # Not every decoder reads these, and then we say so.
_SUFFIXES = _COMMON_SUFFIXES + _RARE_SUFFIXES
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


def names_in(folder: str) -> list[str]:
    """What a folder holds, in order, less what systems and notebooks hide there. Nothing if it is no folder."""
    if not os.path.isdir(folder):
        return []
    return sorted(name for name in os.listdir(folder) if not name.startswith('.') and name != '__MACOSX')


def images_under(folder: str, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """The paths of the images in a folder and in all its subfolders, which may be links."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    for name in names_in(folder):
        path = os.path.join(folder, name)
        if is_image(name):
            yield path
        elif not name.lower().endswith(('.txt', '.xml')):  # That saves asking the disk about each.
            yield from images_under(path, (*_above, real))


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
