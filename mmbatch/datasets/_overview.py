"""Parse a split's labels once, though a config asks about them before its dataset is built."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import NamedTuple

from ._cache_entry import CacheEntry
from ._fingerprints import digest_of_code
from ._memory import parsing, pickled, return_freed_memory
from .labels import LabelSet, Source

_FILE_NAMES = 50

# Both hold bytes, since objects would pin the memory of the parse.
_overviews: dict[str, bytes] = {}  # by a source's digest
_waiting_files: dict[tuple, tuple[str, bytes]] = {}  # by its key, and with its digest


class Overview(NamedTuple):
    """What a config needs to know of a split's labels."""

    classes: tuple[str, ...]
    file_names: tuple[str, ...]
    """Of some images, spread over the split."""
    has_objects: bool
    counts_from_zero: bool


def overview(source: Source, cache: str | None = None, keep_file: bool = True) -> Overview:
    """If this parses the labels, then with ``keep_file`` the result waits for :func:`read_labels`."""
    digest = source.digest()
    if digest in _overviews:
        return pickle.loads(_overviews[digest])

    entry = CacheEntry(cache, ('overview', *source.key), (digest, digest_of_code())) if cache else None
    stored = entry.read() if entry else None
    if stored:
        _overviews[digest] = stored.value
    else:
        with parsing():
            _parse(source, digest, keep_file)
        if entry and source.digest() == digest:
            entry.write(_overviews[digest])
    return pickle.loads(_overviews[digest])


def _parse(source: Source, digest: str, keep_file: bool) -> None:
    labels = source.read()
    stride = len(labels.images) // _FILE_NAMES + 1
    file_names = tuple(image.file_name for image in labels.images[::stride])
    has_objects = any(image.objects for image in labels.images)
    _overviews[digest] = pickled(Overview(tuple(labels.category_ids), file_names, has_objects, labels.counts_from_zero))
    if keep_file:
        _waiting_files[source.key] = digest, labels.to_bytes()


def read_labels(source: Source) -> LabelSet:
    digest, content = _waiting_files.get(source.key, (None, b''))
    return LabelSet.from_bytes(content) if digest == source.digest() else source.read()


def forget_files(keys: Iterable[tuple]) -> None:
    """No dataset is going to read the sources with these keys."""
    for key in keys:
        if _waiting_files.pop(key, None):
            return_freed_memory()
