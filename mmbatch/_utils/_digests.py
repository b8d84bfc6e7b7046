"""Digests of values and of files, by which a cache tells that they have changed."""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
from typing import Any

from ._cache_folder import Stamp, is_settled, stamp_of
from ._errors import InputError
from ._files import absolute_path

_CHUNK = 2**20
_known_digests: dict[tuple[str, Stamp], str] = {}


def pickled(value: Any) -> bytes:
    """Pickle a value that has no cycle, so that equal values give equal bytes, whichever objects they share."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True  # No table of the objects that it has seen.
    pickler.dump(value)
    return stream.getvalue()


def digest_of(*values: Any) -> str:
    return hashlib.sha256(pickled(values)).hexdigest()


def fingerprint_of(path: str) -> Stamp | str:
    """Return what tells whether a small file has changed: its stamp where that can be trusted, or else its digest."""
    stamp = stamp_of(path)
    return stamp if stamp and is_settled(stamp) else digest_of_file(path)


def digest_of_file(path: str) -> str:
    """Return the digest of a file's content. A run asks several times, so an unchanged file is read only once."""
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
