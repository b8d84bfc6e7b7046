"""Paths, what a command may write over, and how mmbatch's own output is told from data."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from PIL import Image

from ._errors import InputError

PICTURE_MARK = b'Drawn by mmbatch'
_EXIF_SOFTWARE = 0x0131
_JPEG_QUALITY = 90
_HEAD_BYTES = 4096


def absolute_path(path: str | os.PathLike[str]) -> str:
    """``os.path.abspath``, which still names the same file if a ``..`` follows a link to a folder.

    ``link/..`` is the parent of the link's target, where ``abspath`` and ``normpath`` give the parent of the link.
    Links are resolved only as far as that takes.
    """
    if os.pardir not in os.fspath(path):
        return os.path.abspath(path)
    result = os.getcwd()
    for part in PurePath(path).parts:
        if part == os.pardir and os.name != 'nt' and os.path.islink(result):  # Windows goes by the text.
            result = os.path.realpath(result)
        result = os.path.abspath(os.path.join(result, part))
    return result


def check_output(
    path: str | Path,
    inputs: Iterable[str | Path] = (),
    mark: bytes | None = None,
    force: bool | None = None,
    option: str = '--output',
) -> None:
    """Raise ``InputError`` unless a command may write the file ``path``. Call it before the work begins.

    Args:
        inputs: What the command reads. These are never written over, under any name. URLs may be among them.
        mark: Bytes near the start of every such file that the command writes. A file that has them is replaced.
        force: The value of ``--force``, if the command has that option. It replaces any file but an input.
        option: The option that names ``path``.
    """
    if not os.path.exists(path):
        return
    if os.path.isdir(path):
        raise InputError(f'{path} is a folder, where a file would be written. Choose another {option}.')
    if any(os.path.exists(name) and os.path.samefile(name, path) for name in inputs):
        raise InputError(f'{path} is an input of this command, and is never written over. Choose another {option}.')
    is_empty = os.path.getsize(path) == 0  # As /dev/stdout, and what mktemp makes.
    if force or is_empty or (mark and _has_mark(path, mark)):
        return
    if force is None:
        raise InputError(f'{path} exists, and this command did not write it. Move it, or choose another {option}.')
    raise InputError(f'{path} exists. Pass --force to overwrite it, or choose another {option}.')


def save_picture(picture: Image.Image, path: Path) -> None:
    """Write a PNG or a JPEG that has ``PICTURE_MARK`` as its EXIF software."""
    exif = Image.Exif()
    exif[_EXIF_SOFTWARE] = PICTURE_MARK.decode()
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, exif=exif.tobytes(), quality=_JPEG_QUALITY)


def is_own_picture(path: str | Path) -> bool:
    """Whether ``preview`` or ``predict`` drew this file, wherever it lies now. Only its start is read."""
    return _has_mark(path, PICTURE_MARK)


def _has_mark(path: str | Path, mark: bytes) -> bool:
    try:
        with open(path, 'rb') as file:
            return mark in file.read(_HEAD_BYTES)
    except OSError:
        return False
