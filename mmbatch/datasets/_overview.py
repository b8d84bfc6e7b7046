"""Parse an annotation file once, though a config asks about it before its dataset is built."""

from __future__ import annotations

import os.path
import pickle
from collections.abc import Iterable
from typing import NamedTuple

from ._cache_entry import CacheEntry
from ._coco_file import CocoFile, parse_coco_file
from ._fingerprints import digest_of_code, digest_of_file
from ._memory import parsing, pickled, return_freed_memory

_FILE_NAMES = 50

# Both hold bytes, by the digest of a file's content. Objects would pin the memory of the parse.
_overviews: dict[str, bytes] = {}
_waiting_files: dict[str, bytes] = {}


class Overview(NamedTuple):
    """What a config needs to know of an annotation file."""

    classes: tuple[str, ...]
    file_names: tuple[str, ...]
    """Of some images, spread over the file."""
    has_objects: bool


def overview(path: str, cache: str | None = None, keep_file: bool = True) -> Overview:
    """If this parses the file, then with ``keep_file`` the result waits for :func:`read_coco_file`."""
    digest = digest_of_file(path)
    if digest in _overviews:
        return pickle.loads(_overviews[digest])

    entry = CacheEntry(cache, ('overview', os.path.abspath(path)), (digest, digest_of_code())) if cache else None
    stored = entry.read() if entry else None
    if stored:
        _overviews[digest] = stored.value
    else:
        with parsing():
            _parse(path, digest, keep_file)
        if entry and digest_of_file(path) == digest:
            entry.write(_overviews[digest])
    return pickle.loads(_overviews[digest])


def _parse(path: str, digest: str, keep_file: bool) -> None:
    file = parse_coco_file(path)
    stride = len(file.images) // _FILE_NAMES + 1
    file_names = tuple(image.file_name for image in file.images[::stride])
    has_objects = any(image.objects for image in file.images)
    _overviews[digest] = pickled(Overview(tuple(file.category_ids), file_names, has_objects))
    if keep_file:
        _waiting_files[digest] = file.to_bytes()


def read_coco_file(path: str) -> CocoFile:
    waiting = _waiting_files.get(digest_of_file(path))
    return parse_coco_file(path) if waiting is None else CocoFile.from_bytes(waiting)


def forget_files(paths: Iterable[str]) -> None:
    """No dataset is going to read these."""
    for path in paths:
        if _waiting_files and os.path.isfile(path):
            _waiting_files.pop(digest_of_file(path), None)
            return_freed_memory()
