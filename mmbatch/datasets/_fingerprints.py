"""Short values that change whenever a file, a setting or the code of a class does."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._errors import InputError
from .._paths import absolute_path
from ..loading import Stamp, is_settled, stamp_of
from ._memory import pickled

_CHUNK = 2**20
_known_digests: dict[tuple[str, Stamp], str] = {}


def digest_of(*values: Any) -> str:
    return hashlib.sha256(pickled(values)).hexdigest()


def fingerprint_of(path: str) -> Stamp | str:
    """For one of many small files: its stamp, where that can be trusted."""
    stamp = stamp_of(path)
    return stamp if stamp and is_settled(stamp) else digest_of_file(path)


def digest_of_file(path: str) -> str:
    """Of its content. A run asks several times, and a file that has not changed since is not read again."""
    stamp = stamp_of(path)
    if stamp is None:
        raise InputError(f'the annotation file {path} does not exist.')
    key = absolute_path(path), stamp
    if key in _known_digests:
        return _known_digests[key]

    may_remember = is_settled(stamp)
    digest = hashlib.sha256()
    with open(path, 'rb') as file:
        for chunk in iter(functools.partial(file.read, _CHUNK), b''):
            digest.update(chunk)
    if may_remember:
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
