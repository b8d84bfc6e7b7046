"""Parse a split's labels once, though a config asks about them before its dataset is built."""

from __future__ import annotations

import contextlib
import pickle
import tempfile
import weakref
from functools import lru_cache
from typing import IO, NamedTuple

from .._utils import pickled
from ._cache import CacheEntry, digest_of_code, parsing
from .labels import LabelSet, LabelSource

_SOURCES_KEPT = 8


class Overview(NamedTuple):
    """What a config needs to know of a split's labels."""

    classes: tuple[str, ...]
    file_names: tuple[str, ...]
    has_objects: bool
    most_objects: int
    """The largest number of objects in one image."""
    counts_from_zero: bool


class _Reader:
    """Reads one state of one source, and remembers what it has parsed.

    Nobody knows which splits a command will go on to build, so the parsed labels wait in a temporary file, and take
    none of the process's memory. The overview is kept as bytes, since objects would pin the memory of the parse.
    """

    def __init__(self, digest: str) -> None:
        self._digest = digest
        self._overview: bytes | None = None
        self._parsed: IO[bytes] | None = None

    def overview(self, source: LabelSource, cache: str | None) -> Overview:
        if self._overview is None:
            entry = CacheEntry(cache, ('overview', *source.key), (self._digest, digest_of_code())) if cache else None
            if entry and (stored := entry.read()):
                self._overview = stored.value
            else:
                with parsing():
                    self._overview = self._parse(source)
                if entry and source.digest() == self._digest:
                    entry.write(self._overview)
        return pickle.loads(self._overview)

    def labels(self, source: LabelSource) -> LabelSet:
        if self._parsed is None:
            return source.read()
        self._parsed.seek(0)
        return LabelSet.from_bytes(self._parsed.read())

    def _parse(self, source: LabelSource) -> bytes:
        labels = source.read()
        with contextlib.suppress(OSError):  # Without room for the file, the labels are parsed again.
            self._parsed = self._file_with(labels.to_bytes())
        file_names = tuple(image.file_name for image in labels.images)
        most_objects = max((len(image.objects) for image in labels.images), default=0)
        classes = tuple(labels.category_ids)
        return pickled(Overview(classes, file_names, most_objects > 0, most_objects, labels.counts_from_zero))

    def _file_with(self, content: bytes) -> IO[bytes]:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile())
            file.write(content)
            file.flush()
            weakref.finalize(self, stack.pop_all().close)
        return file


@lru_cache(maxsize=_SOURCES_KEPT)
def reader_of(key: tuple, digest: str) -> _Reader:
    """Return the one reader of the source that has this key and digest."""
    return _Reader(digest)


def overview(source: LabelSource, cache: str | None = None) -> Overview:
    """Return the overview of a split's labels. With ``cache``, a folder, it is kept there for later runs."""
    return reader_of(source.key, source.digest()).overview(source, cache)


def read_labels(source: LabelSource) -> LabelSet:
    """Return a split's labels, without parsing them again if :func:`overview` has just done so."""
    return reader_of(source.key, source.digest()).labels(source)
