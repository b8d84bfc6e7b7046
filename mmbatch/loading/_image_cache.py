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
# The original's height and width; the image's height, width and channels (0 if it has no such axis); its dtype.
_HEADER = struct.Struct('<5I4s')
_BLOCK = 4096
_GB = 10**9
_SPARE_SHARE, _SPARE_MOST = 0.1, 10 * _GB


def _digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b'\0'.join(parts), digest_size=_DIGEST).digest()


def _seal(key: str, version: str, header: bytes, pixels: np.ndarray) -> bytes:
    """Hashing every pixel would cost ten times the read, so hash the sum of each block. ``pixels`` is bytes."""
    whole = len(pixels) - len(pixels) % _BLOCK
    sums = pixels[:whole].view(np.uint64).reshape(-1, _BLOCK // 8).sum(axis=1)
    return _digest(os.fsencode(key), version.encode(), header, sums.tobytes(), pixels[whole:].tobytes())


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
        self._warned = self._broken = False

    def _path(self, key: str) -> str:
        return os.path.join(self.folder, _digest(os.fsencode(key)).hex())

    def get(self, key: str, version: str) -> tuple[np.ndarray, Size] | None:
        """Return the image and the size of its original."""
        try:
            with open(self._path(key), 'rb', buffering=0) as file:
                seal, header = file.read(_DIGEST), file.read(_HEADER.size)
                pixels = np.empty(os.fstat(file.fileno()).st_size - file.tell(), np.uint8)
                if file.readinto(pixels.data) != len(pixels) or seal != _seal(key, version, header, pixels):
                    return None
        except OSError:
            return None
        height, width, *shape, dtype = _HEADER.unpack(header)
        return pixels.view(dtype.rstrip(b'\0').decode()).reshape([side for side in shape if side]), (height, width)

    def put(self, key: str, version: str, image: np.ndarray, original: Size) -> None:
        """Keep the image if that is possible. Training goes on if it is not."""
        if self._broken:
            return
        header = _HEADER.pack(*original, *(*image.shape, 0)[:3], image.dtype.str.encode())
        pixels = image.ravel().view(np.uint8)
        path = self._path(key)
        draft = f'{path}.{uuid.uuid4().hex}'
        try:
            os.makedirs(self.folder, exist_ok=True)
            if self._claim(_DIGEST + len(header) + len(pixels), path):
                with open(draft, 'xb') as file:
                    file.writelines([_seal(key, version, header, pixels), header, pixels.data])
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
        blocks = math.ceil(size / _BLOCK) - (math.ceil(os.path.getsize(path) / _BLOCK) if os.path.isfile(path) else 0)
        if blocks <= 0:
            return True
        limit = self.gigabytes * _GB / (_BLOCK + 1)
        with open(os.path.join(self.folder, 'claimed'), 'ab', buffering=0) as claimed:
            if claimed.tell() + blocks <= limit and claimed.write(bytes(blocks)) and claimed.tell() <= limit:
                return True
        self._warn(f'has reached its limit of {self.gigabytes:g} GB. Raise --cache-size, or delete it to start afresh')
        return False

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            message = f'The image cache {self.folder} {problem}. Images that it lacks are decoded each time.'
            print_log(message, logger='current', level=logging.WARNING)
