"""What the caches of images and of annotations share: a private folder, its locks, stamps and checksums.

An entry with a file of its own is a header, a short description, and the bulk. It is served only if it is whole, of the
version asked for, and the user's own.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import mmap
import os
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple, Tuple

import numpy as np
from filelock import FileLock

from ._files import absolute_path

Stamp = Tuple[int, int, int, int]

_SETTLED_NS = 3 * 10**9  # Some file systems count time in steps of two seconds.
# The digest of the name and the version, the checksum, and the lengths of the description and of the bulk.
_HEADER = struct.Struct('<16s16sQQ')
_ALIGNMENT = 64
_WORD = 8
_WORDS_IN_A_BLOCK = 512
_SECONDS_BETWEEN_TRIES = 0.005


def stamp_of(path: str) -> Stamp | None:
    """Return a file's size, times and inode, or None if it isn't there.

    No tool can set the ctime back. Renaming a folder leaves the times of its files, and only the inode tells them from
    those that had the same paths.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def is_settled(stamp: Stamp) -> bool:
    """Whether a change would show in the stamp. A file that was written just now can be written again, and keep it."""
    _, modified, changed, _ = stamp
    return time.time_ns() - max(modified, changed) > _SETTLED_NS


def short_digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b'\0'.join(parts), digest_size=16).digest()


class Entry(NamedTuple):
    description: bytes
    bulk: np.ndarray
    """The large part of the entry, as a flat array of bytes."""

    @property
    def size(self) -> int:
        """The size of the entry's file, in bytes."""
        return _bulk_start(len(self.description)) + len(self.bulk)

    @property
    def checksum(self) -> bytes:
        """A digest of all its bytes, which shows the blocks that a power cut or a failing disk has spoilt.

        A hash of the bytes would take ten times as long as reading them. The sum of each block takes a quarter as long,
        and only the sums are hashed.
        """
        end = len(self.bulk) // _WORD * _WORD
        words = self.bulk[:end].view(np.uint64)
        sums = np.add.reduceat(words, np.arange(0, len(words), _WORDS_IN_A_BLOCK))
        return short_digest(self.description, b'%d' % len(self.bulk), sums.tobytes(), self.bulk[end:].tobytes())


def _bulk_start(description_length: int) -> int:
    return math.ceil((_HEADER.size + description_length) / _ALIGNMENT) * _ALIGNMENT


def _is_users(status: os.stat_result, barred_modes: int = 0) -> bool:
    """Whether a file is the user's, and has none of those permissions. Windows tells neither."""
    return sys.platform == 'win32' or (status.st_uid == os.geteuid() and not status.st_mode & barred_modes)


def _has_locks(folder: str) -> bool:
    """Whether ``flock`` works in a folder.

    Without it, filelock tries for ever, or waits for a marker file that a dead machine may have left.
    """
    if sys.platform == 'win32':
        return True
    import fcntl

    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


class CacheFolder:
    """The subfolder ``name`` of ``parent``, which only the user can enter.

    If somebody else has that name, the user's number is added to it.
    """

    def __init__(self, parent: str, name: str) -> None:
        self.path = os.path.join(absolute_path(os.path.expanduser(parent)), name)
        if sys.platform != 'win32':
            numbered = f'{self.path}-{os.geteuid()}'
            if os.path.isdir(numbered) or (os.path.isdir(self.path) and not _is_users(os.stat(self.path))):
                self.path = numbered

    def make(self) -> None:
        """Raise ``OSError`` unless the folder is there and private afterwards."""
        os.makedirs(self.path, 0o700, exist_ok=True)
        status = os.stat(self.path)
        if not _is_users(status, 0o077):
            os.chmod(self.path, status.st_mode & 0o700)
            if not _is_users(os.stat(self.path), 0o077):
                raise PermissionError('its file system cannot keep other users out')

    @staticmethod
    def trusts(status: os.stat_result) -> bool:
        """Whether nobody but the user can have written a file."""
        return _is_users(status, 0o022)

    def read(self, name: str, version: bytes) -> Entry | None:
        """Return the entry if it may be served. Its bulk is mapped read-only, so all processes share it."""
        try:
            with open(self.path + os.sep + name, 'rb', buffering=0) as file:
                status = os.fstat(file.fileno())
                if status.st_size < _HEADER.size or not self.trusts(status):
                    return None
                content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        except OSError:
            return None
        identity, checksum, description_length, bulk_length = _HEADER.unpack_from(content.data)
        if identity != short_digest(name.encode(), version):
            return None
        description = content[_HEADER.size :][:description_length].tobytes()
        entry = Entry(description, content[_bulk_start(len(description)) :][:bulk_length])
        return entry if entry.size == len(content) and entry.checksum == checksum else None

    def write(self, name: str, version: bytes, entry: Entry) -> None:
        """Replace the entry in one step, or raise ``OSError``."""
        description, bulk = entry
        header = _HEADER.pack(short_digest(name.encode(), version), entry.checksum, len(description), len(bulk))
        start = (header + description).ljust(_bulk_start(len(description)), b'\0')
        self.make()
        descriptor, draft = tempfile.mkstemp('.draft', name, self.path)  # Only its owner can read it.
        try:
            with open(descriptor, 'wb') as file:
                file.writelines([start, bulk.data])
            with contextlib.suppress(PermissionError):  # Windows can't replace a file that is open.
                os.replace(draft, os.path.join(self.path, name))
        finally:
            with contextlib.suppress(OSError):
                os.remove(draft)

    @contextlib.contextmanager
    def locked(self, name: str, timeout: float = -1) -> Iterator[None]:
        """Hold the lock of that name. Where that can't be done, or not in time, go on without it."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self.make()
                if _has_locks(self.path):
                    lock = FileLock(os.path.join(self.path, f'{name}.lock'))
                    stack.enter_context(lock.acquire(timeout, _SECONDS_BETWEEN_TRIES))
            yield
