"""What a run has learnt from an annotation file, kept on disk for other ranks and later runs."""

from __future__ import annotations

import contextlib
import logging
import mmap
import os
import pickle
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from mmengine.logging import print_log

from ._fingerprints import digest_of

# The version, the checksum of all that follows the header, and the length of the pickled value. The bulk comes last.
_HEADER = struct.Struct('<64sIQ')
_NO_BULK = np.zeros(0, np.uint8)


class Content(NamedTuple):
    value: Any
    bulk: np.ndarray
    """Read-only bytes that are mapped from the file, so that all processes share them."""


class CacheEntry:
    """One file, which is served only if it is whole and of the version asked for. A new version replaces the old.

    Args:
        folder: That of ``--cache``.
        key: Values that tell this entry from the others.
        version: Values that change whenever the entry is out of date.
    """

    def __init__(self, folder: str, key: tuple, version: tuple) -> None:
        self._folder = os.path.join(os.path.abspath(os.path.expanduser(folder)), 'mmbatch-annotations')
        self._path = os.path.join(self._folder, digest_of(*key)[:32])
        self._version = digest_of(*version).encode()
        self._lock = FileLock(f'{self._path}.lock')

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other process that is making this entry. Readers need no lock."""
        with contextlib.ExitStack() as stack:
            # A folder that is read-only, or a file system without locks, costs only the sharing of the work.
            with contextlib.suppress(OSError, NotImplementedError):
                os.makedirs(self._folder, exist_ok=True)
                stack.enter_context(self._lock)
            yield

    def read(self) -> Content | None:
        try:
            with open(self._path, 'rb') as file:
                version, checksum, length = _HEADER.unpack(file.read(_HEADER.size))
                if version != self._version:
                    return None
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, struct.error):
            return None
        body = np.frombuffer(mapped, np.uint8)[_HEADER.size :]
        if _checksum(length, body) != checksum:
            return None
        return Content(pickle.loads(body[:length].data), body[length:])

    def write(self, value: Any, bulk: np.ndarray = _NO_BULK) -> None:
        """Keep them if that is possible. The run goes on if it is not."""
        pickled_value = np.frombuffer(pickle.dumps(value, protocol=4), np.uint8)
        length = len(pickled_value)
        header = _HEADER.pack(self._version, _checksum(length, pickled_value, bulk), length)
        draft = f'{self._path}.draft'  # Always this name, so that what a killed run leaves doesn't pile up.
        with self.locked():
            try:
                with open(draft, 'wb') as file:
                    file.writelines([header, pickled_value.data, bulk.data])
                os.replace(draft, self._path)
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.remove(draft)
                message = f'The cache {self._folder} cannot be written ({error}). The next start will be no faster.'
                print_log(message, logger='current', level=logging.WARNING)


def _checksum(length: int, *parts: np.ndarray) -> int:
    checksum = zlib.crc32(str(length).encode())
    for part in parts:
        checksum = zlib.crc32(part.data, checksum)
    return checksum
