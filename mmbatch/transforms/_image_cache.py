"""Read image files through a cache of decoded images on disk, which workers, ranks and runs share."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import shutil
import struct
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmengine.fileio import FileClient, HardDiskBackend, LocalBackend, get_file_backend
from mmengine.logging import print_log

from .._utils import CacheFolder, Entry, InputError, absolute_path, is_settled, short_digest, stamp_of
from ..structures import Size

_VERSION = b'3'  # Raise it whenever the same settings come to give other pixels.
# The digests of the file's stamp and content; its height and width; the image's height, width and channels (0 if it
# has no such axis); and its dtype.
_DESCRIPTION = struct.Struct('<16s32s5I4s')
_NO_STAMP = bytes(16)
_BLOCK = 4096
_GB = 10**9
_SPARE_SHARE = 0.1
_SPARE_MOST = 10 * _GB
_CLAIMS_IN_THE_LIMIT = 2000
_SECONDS_TO_WAIT = 5


class CachedImage(NamedTuple):
    image: np.ndarray
    original: Size
    stamp: bytes
    """A digest of its file's stamp."""
    content: bytes
    """A digest of its file's bytes."""


def _on_disk(size: int) -> int:
    return math.ceil(size / _BLOCK) * _BLOCK


class ImageCache:
    """One file for each key, up to a limit in GB.

    Nothing is evicted: an epoch visits every image once, so a full cache would only swap one miss for another.
    """

    def __init__(self, folder: str, gigabytes: float) -> None:
        self._entries = CacheFolder(folder, 'mmbatch-images')
        self.folder = self._entries.path
        self.gigabytes = gigabytes
        self._room: dict[int, float] = {}  # Claimed and not yet used. By process, since a worker gets a copy.
        self._warned = False
        self._broken = False

    def get(self, key: str) -> CachedImage | None:
        entry = self._entries.read(short_digest(os.fsencode(key)).hex(), _VERSION)
        if entry is None:
            return None
        stamp, content, *original, height, width, channels, dtype = _DESCRIPTION.unpack(entry.description)
        shape = (height, width, channels) if channels else (height, width)
        image = np.ndarray(shape, dtype.rstrip(b'\0').decode(), entry.bulk)
        return CachedImage(image, (original[0], original[1]), stamp, content)

    def put(self, key: str, cached: CachedImage) -> None:
        """Keep the image if that is possible. Training goes on if it is not."""
        if self._broken:
            return
        image, original, stamp, content = cached
        channels = image.shape[2] if image.ndim == 3 else 0
        description = _DESCRIPTION.pack(stamp, content, *original, *image.shape[:2], channels, image.dtype.str.encode())
        entry = Entry(description, image.ravel().view(np.uint8))
        name = short_digest(os.fsencode(key)).hex()
        try:
            self._entries.make()
            if self._take_room(entry.size, Path(self.folder, name)):
                self._entries.write(name, _VERSION, entry)
        except FileNotFoundError:  # Someone is deleting the folder, which they may.
            pass
        except OSError as error:
            self._broken = True  # Each further attempt would claim room and leave it unused.
            self._warn(f'cannot be written ({error})')

    def _take_room(self, size: int, path: Path) -> bool:
        """Whether ``size`` bytes may be written to ``path``."""
        disk = shutil.disk_usage(self.folder)
        if disk.free - size < min(_SPARE_SHARE * disk.total, _SPARE_MOST):
            self._warn(f'has stopped growing, as its disk has only {disk.free / _GB:.1f} GB left')
            return False
        needed = _on_disk(size) - _on_disk(path.stat().st_size if path.is_file() else 0)
        room = self._room.get(os.getpid(), 0)
        if room < needed:
            room += self._claim(needed - room)
        if room < needed:
            self._warn(
                f'has reached its limit of {self.gigabytes:g} GB. Raise --cache-size, or delete it to start afresh'
            )
            return False
        self._room = {os.getpid(): room - needed}
        return True

    def _claim(self, least: float) -> float:
        """Add at least so many bytes to the count in the file ``claimed``, and return how many, or 0 if none are left.

        The lock takes a third as long as decoding an image, so room is claimed for several at once.
        """
        limit = self.gigabytes * _GB
        counter = Path(self.folder, 'claimed')
        if counter.exists() and self._claimed(counter) + least > limit:
            return 0
        with self._entries.locked(counter.name, _SECONDS_TO_WAIT):
            claimed = self._claimed(counter)
            if claimed + least > limit:
                return 0
            amount = math.floor(min(max(least, limit / _CLAIMS_IN_THE_LIMIT), limit - claimed))
            counter.touch(0o600)
            with counter.open('r+b') as file:  # In place, so that a reader never finds it empty.
                file.write(b'%20d' % (claimed + amount))
                file.truncate()
        return amount

    def _claimed(self, counter: Path) -> int:
        try:
            return int(counter.read_bytes())
        except (FileNotFoundError, ValueError):
            return sum(_on_disk(file.stat().st_size) for file in counter.parent.iterdir())

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            message = f'The image cache {self.folder} {problem}. Images that it lacks are decoded each time.'
            print_log(message, logger='current', level=logging.WARNING)


class CachedReader:
    """Reads files as ``LoadImageFromFile`` does, and keeps what a loading step decodes from them.

    Args:
        settings: All of the step that decides its pixels, beyond ``kwargs``.
        cache: The cache's folder. With None, nothing is kept.
        cache_size: The most that it may hold, in GB.
        **kwargs: Those of ``LoadImageFromFile``.
    """

    def __init__(self, settings: tuple, cache: str | None, cache_size: float, **kwargs: Any) -> None:
        from mmcv.transforms import LoadImageFromFile

        if not cache_size > 0:
            raise ValueError(f'cache_size must be positive, but is {cache_size}.')
        self.loader = LoadImageFromFile(**kwargs)
        self.cache = None if cache is None else ImageCache(cache, cache_size)
        self._settings = repr((cv2.__version__, self.loader.color_type, self.loader.imdecode_backend, settings))

    def load(self, path: str, decode: Callable[[bytes, str], tuple[np.ndarray, Size]]) -> tuple[np.ndarray, Size]:
        """Return what ``decode`` makes of the file's bytes and path: an image, and the size of its original.

        A local file with the stamp that it had is not read. Any other is told by its bytes, so that machines with a
        copy of the data each can share the entries.
        """
        if self.cache is None:
            return decode(self._read(path), path)
        is_local = self._is_local(path)
        key = self._settings + (absolute_path(path) if is_local else path)
        stamp = stamp_of(path) if is_local else None  # Before the read, so that an edit in between outdates the entry.
        stamp_digest = short_digest(repr(stamp).encode()) if stamp and is_settled(stamp) else _NO_STAMP
        cached = self.cache.get(key)
        if cached is None or stamp_digest == _NO_STAMP or stamp_digest != cached.stamp:
            content = self._read(path)
            content_digest = hashlib.sha256(content).digest()
            if cached is None or content_digest != cached.content:
                cached = CachedImage(*decode(content, path), stamp_digest, content_digest)
                self.cache.put(key, cached)
            elif cached.stamp == _NO_STAMP != stamp_digest:
                self.cache.put(key, cached._replace(stamp=stamp_digest))
        return cached.image, cached.original

    def decode(self, content: bytes, path: str, flag: str | int | None = None) -> tuple[np.ndarray, Size]:
        """Return the image as ``LoadImageFromFile`` gives it, or with another of OpenCV's flags, and its size."""
        from mmcv.image.io import imfrombytes

        backend = self.loader.imdecode_backend
        flag = self.loader.color_type if flag is None else flag
        image = imfrombytes(content, flag, backend=backend) if content else None
        if image is None:
            raise InputError(f'{path} is damaged, or is no image that {backend} reads.')
        return image, (image.shape[0], image.shape[1])

    def backend(self, path: str) -> Any:
        """Return mmengine's file back end for ``path``."""
        if self.loader.file_client_args is not None:
            return FileClient.infer_client(self.loader.file_client_args, path).client
        return get_file_backend(path, backend_args=self.loader.backend_args, enable_singleton=True)

    @cached_property
    def _plain_paths_are_local(self) -> bool:
        """mmengine picks a back end by the settings and the prefix alone, and is slow at it."""
        return type(self.backend('.')) in (LocalBackend, HardDiskBackend)

    def _is_local(self, path: str) -> bool:
        return '://' not in path and self._plain_paths_are_local

    def _read(self, path: str) -> bytes:
        if not self._is_local(path):
            return bytes(self.backend(path).get(path))
        with open(path, 'rb', buffering=0) as file:
            return file.read()
