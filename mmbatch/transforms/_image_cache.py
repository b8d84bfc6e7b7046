"""Read image files through a cache of decoded images, in memory or in a folder."""

from __future__ import annotations

import hashlib
import os
from functools import cached_property
from typing import Any, Callable, Tuple

import cv2
import numpy as np
from mmengine.fileio import FileClient, HardDiskBackend, LocalBackend, get_file_backend

from .._utils import InputError, absolute_path, is_settled, short_digest, stamp_of
from ..structures import Size
from ._image_pack import Description
from ._image_stores import FolderStore, MemoryStore, memory_store

_VERSION = 4  # Raise it whenever the same settings come to give other pixels.
_NO_STAMP = bytes(16)
_NO_CONTENT = bytes(32)

Decode = Callable[[bytes, str], Tuple[np.ndarray, Size]]
"""Makes an image of a file's bytes and path, and tells the size of its original."""


class _File:
    """An image file, which is read and hashed only if that is needed, and then once."""

    def __init__(self, path: str, is_local: bool, read: Callable[[str], bytes]) -> None:
        self._path = path
        self._read = read
        stamp = stamp_of(path) if is_local else None  # Before the read, so that an edit in between outdates the entry.
        self.stamp = short_digest(b'%d %d %d %d' % stamp) if stamp and is_settled(stamp) else _NO_STAMP

    @cached_property
    def content(self) -> bytes:
        return self._read(self._path)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.content).digest()

    def gave(self, description: Description, store: MemoryStore | FolderStore) -> bool:
        """Whether an image was made from the file as it is now.

        A local file with the stamp that it had is not read. Any other is told by its bytes, so that machines with a
        copy of the data each can share the entries.
        """
        if self.stamp == description.stamp != _NO_STAMP:
            return True
        if description.content == _NO_CONTENT:
            return False
        if self.stamp == _NO_STAMP:
            return self.digest == description.content
        return store.check_once(self.stamp + description.content, lambda: self.digest == description.content)


class CachedReader:
    """Reads files as ``LoadImageFromFile`` does, and keeps what a loading step decodes from them.

    Args:
        settings: All of the step that decides its pixels, beyond ``kwargs``. Steps with the same share their images.
        cache: True keeps the images in memory, for the run, and a folder keeps them there. Otherwise none is kept.
        cache_size: The most that a folder may take, in GB.
        **kwargs: The arguments of ``LoadImageFromFile``.
    """

    def __init__(self, settings: tuple, cache: str | bool | None, cache_size: float, **kwargs: Any) -> None:
        from mmcv.transforms import LoadImageFromFile

        if not cache_size > 0:
            raise ValueError(f'cache_size must be positive, but is {cache_size}.')
        self.loader = LoadImageFromFile(**kwargs)
        self.store: MemoryStore | FolderStore | None = None
        if cache:
            self.store = memory_store() if cache is True else FolderStore(cache, cache_size)
        decoder = cv2.__version__, self.loader.color_type, self.loader.imdecode_backend
        self._settings = short_digest(repr((_VERSION, decoder, settings)).encode())

    def load(self, path: str, decode: Decode) -> tuple[np.ndarray, Size]:
        """Return what ``decode`` makes of a file, as an array that the caller may edit."""
        image, original = self.borrow(path, decode)
        return np.require(image, requirements='W'), original

    def borrow(
        self, path: str, decode: Decode, variant: Callable[[Size], bytes] = lambda original: bytes(12)
    ) -> tuple[np.ndarray, Size]:
        """Return what ``decode`` makes of a file. From the cache, it is a read-only view that never changes.

        Args:
            path: The file.
            decode: It is called only if the cache lacks the image.
            variant: Gives 12 bytes for what ``decode`` does to an original of some size, if ``settings`` leave it open.
        """
        store = self.store
        if store is None:
            return decode(self._read(path), path)
        is_local = self._is_local(path)
        is_lasting = isinstance(store, FolderStore)
        key = short_digest(self._settings, os.fsencode(absolute_path(path) if is_local and is_lasting else path))
        file = _File(path, is_local, self._read)
        for entry in store.find(key):
            description = entry.description
            if description.variant == variant(description.original) and file.gave(description, store):
                image = store.pixels(entry)
                if image is not None:
                    return image, description.original

        image, original = decode(file.content, path)
        if store.has_room and image.ndim in (2, 3):
            # Within one run, a file whose stamp has changed may as well be decoded again.
            content = file.digest if is_lasting or file.stamp == _NO_STAMP else _NO_CONTENT
            store.add(key, Description(variant(original), file.stamp, content, original), np.ascontiguousarray(image))
        return image, original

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
        """Whether a path without a prefix is a local file. mmengine is slow at picking a back end for each."""
        return type(self.backend('.')) in (LocalBackend, HardDiskBackend)

    def _is_local(self, path: str) -> bool:
        return '://' not in path and self._plain_paths_are_local

    def _read(self, path: str) -> bytes:
        if not self._is_local(path):
            return bytes(self.backend(path).get(path))
        with open(path, 'rb', buffering=0) as file:
            return file.read()
