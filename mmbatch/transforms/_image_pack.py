"""A pack: decoded images in one file with an index, which many processes read and add to.

The file has a few bytes for its owner, a hash table, and then the entries. A bucket of the table has the offset of its
newest entry, and each entry's header that of the one before. The pixels follow the header.

Entries are only ever appended, and the bucket is written last. So a reader needs no lock, a view of the pixels never
changes, and a writer that is killed leaves only some bytes that nothing points to. All writing is by system calls,
where a full disk or memory is an error. Through a mapping it would be a SIGBUS.
"""

from __future__ import annotations

import math
import mmap
import os
import struct
import sys
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..structures import Size

OWNER_BYTES = 64
"""The first bytes of the file, which the pack leaves to its owner."""
_BUCKETS = 1 << 17
_BUCKET = struct.Struct('<Q')
_FIRST_ENTRY = OWNER_BYTES + _BUCKETS * _BUCKET.size
# The key, the offset of the bucket's previous entry, the checksum of the pixels, the four fields of the description,
# and the image's height, width, channels (0 if it has no such axis) and dtype. A CRC of them follows.
_HEADER = struct.Struct('<16sQ16s12s16s32s2I3I4s')
_HEADER_BYTES = _HEADER.size + 4
_ALIGNMENT = 64
_LONGEST_CHAIN = 256  # A damaged file may have a loop.
_GROWTH_TO_REMAP = 1.25
_SECONDS_TO_REMAP = 10

if sys.platform == 'win32':
    _BINARY = os.O_BINARY
    _seeking = threading.Lock()

    def _pread(descriptor: int, count: int, offset: int) -> bytes:
        with _seeking:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, count)

    def _may_map() -> bool:
        return True

else:
    import resource

    _BINARY = 0
    _pread = os.pread

    def _may_map() -> bool:
        """Whether address space is free. Some schedulers limit it, and a mapping would leave the run less."""
        return resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY


class Description(NamedTuple):
    """What an image was made from."""

    variant: bytes
    """12 bytes that tell it from other images of the same file, such as one of another size."""
    stamp: bytes
    """16 bytes that stand for the file's stamp."""
    content: bytes
    """32 bytes that stand for the file's content."""
    original: Size


class PackedImage(NamedTuple):
    """An entry of a pack."""

    pack: Pack
    offset: int
    """Where its pixels begin."""
    checksum: bytes
    description: Description
    shape: tuple[int, ...]
    dtype: str


class Pack:
    """Opens a file, which may be empty, or raises ``OSError``. Writers must take turns, by a lock of their own."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY | _BINARY)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.status = os.fstat(self.descriptor)
        self._mapping: mmap.mmap | bytes = b''
        self._mapped_at = -math.inf

    @property
    def size(self) -> int:
        """The bytes that its entries take."""
        return max(os.fstat(self.descriptor).st_size - _FIRST_ENTRY, 0)

    @staticmethod
    def size_of(image: np.ndarray) -> int:
        """Return the most that an image adds to :attr:`size`."""
        return _ALIGNMENT + _HEADER_BYTES + image.nbytes

    def read(self, offset: int, count: int) -> bytes:
        """Return bytes of the file, or fewer where it ends or can't be read."""
        try:
            return _pread(self.descriptor, count, offset)
        except (OSError, OverflowError):
            return b''

    def write(self, offset: int, content: bytes) -> None:
        """Overwrite bytes in front of the entries, or raise ``OSError``."""
        with open(self.path, 'r+b', buffering=0) as file:
            file.seek(offset)
            file.write(content)

    def find(self, key: bytes) -> Iterator[PackedImage]:
        """Yield the entries that have this key of 16 random bytes, newest first."""
        offset = self._newest(key)
        for _ in range(_LONGEST_CHAIN):
            header = self.read(offset, _HEADER_BYTES) if offset else b''
            if len(header) < _HEADER_BYTES or header[_HEADER.size :] != _crc(header[: _HEADER.size]):
                return
            found, previous, checksum, *digests, rows, columns, height, width, channels, dtype = _HEADER.unpack_from(
                header
            )
            if found == key:
                variant, stamp, content = digests
                description = Description(variant, stamp, content, (rows, columns))
                shape = (height, width, channels) if channels else (height, width)
                yield PackedImage(self, offset + _HEADER_BYTES, checksum, description, shape, dtype[:3].decode())
            offset = previous

    def pixels(self, entry: PackedImage) -> np.ndarray | None:
        """Return the image, read-only, or None if the file ends before it does."""
        dtype = np.dtype(entry.dtype)
        count = math.prod(entry.shape) * dtype.itemsize
        try:
            size = os.fstat(self.descriptor).st_size
        except OSError:  # Another machine has deleted it.
            return None
        if entry.offset + count > size:
            return None
        if entry.offset + count > len(self._mapping):
            self._remap(size)
        mapping = self._mapping
        if entry.offset + count <= len(mapping):
            return np.ndarray(entry.shape, dtype, mapping, entry.offset)
        content = self.read(entry.offset, count)
        return np.ndarray(entry.shape, dtype, content) if len(content) == count else None

    def add(self, key: bytes, description: Description, image: np.ndarray, checksum: bytes = b'') -> None:
        """Append a contiguous image of two or three axes, or raise ``OSError``."""
        channels = image.shape[2] if image.ndim == 3 else 0
        fields = *description[:3], *description.original, *image.shape[:2], channels, image.dtype.str.encode()
        header = _HEADER.pack(key, self._newest(key), checksum, *fields)
        # Where locks don't work, appending still overwrites nothing. The bucket then points at some other bytes.
        with open(os.open(self.path, os.O_WRONLY | os.O_APPEND | _BINARY), 'wb') as file:
            end = os.fstat(file.fileno()).st_size
            if end < _FIRST_ENTRY:
                self.write(_FIRST_ENTRY - 1, b'\0')
                end = _FIRST_ENTRY
            padding = bytes(-end % _ALIGNMENT)
            file.writelines([padding + header + _crc(header), image.ravel().view(np.uint8).data])
        self.write(_bucket_of(key), _BUCKET.pack(end + len(padding)))

    def _newest(self, key: bytes) -> int:
        """Return the offset of the newest entry in a key's bucket, or 0."""
        return int.from_bytes(self.read(_bucket_of(key), _BUCKET.size), 'little')

    def _remap(self, size: int) -> None:
        """Map the file as it is now, but seldom while it grows: each mapping takes a descriptor and page faults."""
        is_due = size > len(self._mapping) * _GROWTH_TO_REMAP or time.monotonic() > self._mapped_at + _SECONDS_TO_REMAP
        if is_due and _may_map():
            try:
                self._mapping = mmap.mmap(self.descriptor, size, access=mmap.ACCESS_READ)
            except (OSError, ValueError):  # Some file systems can't, and the pixels are then copied.
                return
            self._mapped_at = time.monotonic()


def _bucket_of(key: bytes) -> int:
    return OWNER_BYTES + int.from_bytes(key[:4], 'little') % _BUCKETS * _BUCKET.size


def _crc(header: bytes) -> bytes:
    return zlib.crc32(header).to_bytes(4, 'little')
