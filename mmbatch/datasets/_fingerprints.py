"""Short values that change whenever a file, a setting or the code of a class does."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Tuple

from .._errors import InputError
from ._memory import pickled

Stamp = Tuple[int, int, int]

_CHUNK = 2**20
_SETTLED_NS = 3 * 10**9  # Some file systems count time in steps of two seconds.
_known_digests: dict[tuple[str, Stamp], str] = {}


def digest_of(*values: Any) -> str:
    return hashlib.sha256(pickled(values)).hexdigest()


def stamp_of(path: str) -> Stamp | None:
    """A file's size and times, or None if it isn't there. No tool can set the ctime back."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_settled(stamp: Stamp) -> bool:
    """A file that was written just now could be written again, and keep its times."""
    return time.time_ns() - max(stamp[1:]) > _SETTLED_NS


def fingerprint_of(path: str) -> Stamp | str:
    """For one of many small files: its stamp, where that can be trusted."""
    stamp = stamp_of(path)
    return stamp if stamp and _is_settled(stamp) else digest_of_file(path)


def digest_of_file(path: str) -> str:
    """Of its content. A run asks several times, and a file that has not changed since is not read again."""
    stamp = stamp_of(path)
    if stamp is None:
        raise InputError(f'the annotation file {path} does not exist.')
    key = os.path.abspath(path), stamp
    if key in _known_digests:
        return _known_digests[key]

    is_settled = _is_settled(stamp)
    digest = hashlib.sha256()
    with open(path, 'rb') as file:
        for chunk in iter(functools.partial(file.read, _CHUNK), b''):
            digest.update(chunk)
    if is_settled:
        _known_digests[key] = digest.hexdigest()
    return digest.hexdigest()


def digest_of_code(classes: Iterable[type] = ()) -> str:
    """Of this folder's source, and of each file that gives one of ``classes`` a method, be it by patching."""
    files = {str(path) for path in Path(__file__).parent.rglob('*.py')}
    for each in classes:
        for base in each.__mro__:
            files.update(method.__code__.co_filename for method in vars(base).values() if inspect.isfunction(method))
    # What was typed at a prompt has no file.
    return digest_of(sorted(digest_of_file(file) if os.path.isfile(file) else file for file in files))
