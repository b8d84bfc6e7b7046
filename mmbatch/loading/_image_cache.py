"""Decoded images on disk, shared by workers, ranks and runs without a lock."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import math
import os
import shutil
import struct
import uuid

import numpy as np
from mmengine.logging import print_log

from ..structures import Size

_DIGEST = 16
# An entry starts with this: its seal; the original's height and width; the image's height, width and channels (0 if it
# has no such axis); and its dtype. The pixels follow at a multiple of 64, and zeros fill up their last word.
_HEADER = struct.Struct(f'<{_DIGEST}s5I4s24x')
_WORD = 8
_BLOCK = 4096
_GB = 10**9
_SPARE_SHARE = 0.1
_SPARE_MOST = 10 * _GB


def _digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b'\0'.join(parts), digest_size=_DIGEST).digest()


def _seal(key: str, version: str, entry: np.ndarray) -> bytes:
    """Tie all that follows the seal in an entry to its key and version.

    The rename keeps a reader from a write that is under way, but not from the blocks that a power cut leaves unwritten,
    nor from a failing disk. Either can strike at any time, so each read checks each byte. A hash of them would take
    ten times as long as the read. The sum of each block takes a quarter as long, and only the sums are hashed.
    """
    words = entry[_DIGEST:].view(np.uint64)
    sums = np.add.reduceat(words, np.arange(0, len(words), _BLOCK // _WORD))
    return _digest(os.fsencode(key), f'{version} {len(entry)}'.encode(), sums.tobytes())


def _entry_size(image: np.ndarray) -> int:
    return _HEADER.size + math.ceil(image.nbytes / _WORD) * _WORD


def _to_entry(key: str, version: str, image: np.ndarray, original: Size) -> np.ndarray:
    entry = np.zeros(_entry_size(image), np.uint8)
    channels = image.shape[2] if image.ndim == 3 else 0
    _HEADER.pack_into(entry.data, 0, b'', *original, *image.shape[:2], channels, image.dtype.str.encode())
    np.ndarray(image.shape, image.dtype, entry, _HEADER.size)[:] = image
    entry.data[:_DIGEST] = _seal(key, version, entry)
    return entry


def _from_entry(key: str, version: str, entry: np.ndarray) -> tuple[np.ndarray, Size] | None:
    if len(entry) < _HEADER.size or len(entry) % _WORD:
        return None
    seal, original_height, original_width, height, width, channels, dtype = _HEADER.unpack_from(entry.data)
    if seal != _seal(key, version, entry):
        return None
    shape = (height, width, channels) if channels else (height, width)
    image = np.ndarray(shape, dtype.rstrip(b'\0').decode(), entry, _HEADER.size)
    return image, (original_height, original_width)


def _publish(draft: str, path: str) -> None:
    try:
        os.replace(draft, path)
    except PermissionError:  # Windows can't replace a file that is open. The next miss tries again.
        os.remove(draft)


class ImageCache:
    """One file for each ``key``, which is served only if it is whole and of the ``version`` asked for.

    Nothing is evicted: an epoch visits every image once, so a full cache would only swap one miss for another.
    """

    def __init__(self, folder: str, gigabytes: float) -> None:
        self.folder = os.path.join(os.path.abspath(os.path.expanduser(folder)), 'mmbatch-images')
        self.gigabytes = gigabytes
        self._warned = False
        self._broken = False

    def _path(self, key: str) -> str:
        return self.folder + os.sep + _digest(os.fsencode(key)).hex()

    def get(self, key: str, version: str) -> tuple[np.ndarray, Size] | None:
        """Return the image and the size of its original."""
        try:
            with open(self._path(key), 'rb', buffering=0) as file:
                entry = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
                length = file.readinto(entry.data)
        except OSError:
            return None
        return _from_entry(key, version, entry[:length])

    def put(self, key: str, version: str, image: np.ndarray, original: Size) -> None:
        """Keep the image if that is possible. Training goes on if it is not."""
        if self._broken:
            return
        path = self._path(key)
        draft = f'{path}.{uuid.uuid4().hex}'
        try:
            os.makedirs(self.folder, exist_ok=True)
            if self._claim(_entry_size(image), path):
                with open(draft, 'xb') as file:
                    file.write(_to_entry(key, version, image, original).data)
                _publish(draft, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.remove(draft)
            if not isinstance(error, FileNotFoundError):  # Someone is deleting the folder, which they may.
                self._broken = True  # Each further attempt would claim room and leave it unused.
                self._warn(f'cannot be written ({error})')

    def _claim(self, size: int, path: str) -> bool:
        """Claim room for ``size`` bytes at ``path``.

        The file ``claimed`` has a byte for each block that was ever claimed. Appending is atomic, so no two processes
        get the same room, and what a killed one leaves behind is counted.
        """
        disk = shutil.disk_usage(self.folder)
        if disk.free - size < min(_SPARE_SHARE * disk.total, _SPARE_MOST):
            self._warn(f'has stopped growing, as its disk has only {disk.free / _GB:.1f} GB left')
            return False
        replaced = os.path.getsize(path) if os.path.isfile(path) else 0
        blocks = math.ceil(size / _BLOCK) - math.ceil(replaced / _BLOCK)
        if blocks <= 0:
            return True
        limit = self.gigabytes * _GB / (_BLOCK + 1)
        with open(os.path.join(self.folder, 'claimed'), 'ab', buffering=0) as claimed:
            if claimed.tell() + blocks <= limit:
                written = claimed.write(bytes(blocks))
                if written and claimed.tell() <= limit:  # Another process may have come between.
                    return True
        self._warn(f'has reached its limit of {self.gigabytes:g} GB. Raise --cache-size, or delete it to start afresh')
        return False

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            message = f'The image cache {self.folder} {problem}. Images that it lacks are decoded each time.'
            print_log(message, logger='current', level=logging.WARNING)
