"""The two places for decoded images: a pack in memory for one run, and packs in a folder for many.

Neither evicts anything. An epoch visits every image once, so that would only swap one miss for another. Neither raises
an error when it can't keep an image, since a run can always decode it again.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import logging
import math
import os
import shutil
import socket
import struct
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.logging import print_log
from torch import distributed
from torch.utils.data import get_worker_info

from .._utils import CacheFolder, Entry, available_memory, short_digest
from ._image_pack import Description, Pack, PackedImage

_GB = 10**9
_MEMORY_SHARE = 0.25
_MEMORY_RESERVE = _GB  # Validation starts its workers only once the cache has filled.
_GRANT = 16 * 2**20  # The bytes by which a pack in memory may grow before the memory is looked at again.
_MFD_CLOEXEC = 1
_SECONDS_TO_WAIT_IN_MEMORY = 0.01  # A few decodes. An image that has waited so long is kept in the next epoch.
_SECONDS_BETWEEN_TRIES = 0.0002
_QUOTA = struct.Struct('<3Q?')
_NOTE = Description(bytes(12), bytes(16), bytes(32), (0, 0))
_NO_PIXELS = np.zeros((0, 0), np.uint8)

_PACK_ENDING = '.pack1'  # The number is that of the format.
_SECONDS_TO_WAIT_ON_DISK = 5
_SECONDS_BETWEEN_LISTINGS = 10
_SPARE_SHARE = 0.1
_SPARE_MOST = 10 * _GB


def room_in_memory(taken: int = 0) -> int:
    """Return the bytes that a run's images may take in all, if they have ``taken`` so many already."""
    available = available_memory() + taken
    return max(min(int(available * _MEMORY_SHARE), available - _MEMORY_RESERVE), 0)


class _Quota(NamedTuple):
    """What all processes know of the room in a pack in memory. It lies at the head of the pack."""

    limit: int
    granted: int
    """The size up to which the memory was last found to suffice."""
    images: int
    is_full: bool


class _Address(NamedTuple):
    """Where another process finds a pack in memory. Descriptors are reused, so the inode tells packs apart."""

    path: str
    device: int
    inode: int


class MemoryStore:
    """A pack in a file that has no name, so that it is gone with the last process that has it open.

    Get it from :func:`memory_store`. A copy or a pickle of it is the same store.
    """

    def __init__(self, path: str) -> None:
        self._pack = Pack(path)
        self._pack.path = f'/proc/self/fd/{self._pack.descriptor}'  # This holds in a forked process too.
        self.has_room = True

    def __reduce__(self) -> tuple[Any, ...]:
        return memory_store, (self.address,)

    def __repr__(self) -> str:
        return 'memory'

    @classmethod
    def create(cls) -> MemoryStore | None:
        """Return an empty store, or None on a system that can't share one, or has no memory to spare."""
        limit = room_in_memory()
        # conda's Python is built against an old libc, and so lacks os.memfd_create wherever it runs.
        memfd_create = getattr(ctypes.CDLL(None), 'memfd_create', None) if limit else None
        descriptor = memfd_create(b'mmbatch-images', _MFD_CLOEXEC) if memfd_create else -1
        try:
            with open(descriptor, 'wb', buffering=0) as file:
                os.chmod(descriptor, 0o600)
                file.write(_QUOTA.pack(limit, 0, 0, False))
                return cls(f'/proc/self/fd/{descriptor}')
        except (OSError, ValueError):
            return None

    @classmethod
    def at(cls, address: _Address) -> MemoryStore | None:
        """Return the store of another process, or None if that has ended or is out of reach."""
        with contextlib.suppress(OSError):
            status = os.stat(address.path)
            if (status.st_dev, status.st_ino) == address[1:]:
                return cls(address.path)
        return None

    @property
    def address(self) -> _Address:
        status = self._pack.status
        path = f'/proc/{os.readlink("/proc/self")}/fd/{self._pack.descriptor}'
        return _Address(path, status.st_dev, status.st_ino)

    @property
    def quota(self) -> _Quota:
        return _Quota(*_QUOTA.unpack(self._pack.read(0, _QUOTA.size)))

    def find(self, key: bytes) -> Iterator[PackedImage]:
        return self._pack.find(key)

    def pixels(self, entry: PackedImage) -> np.ndarray | None:
        return self._pack.pixels(entry)

    def add(self, key: bytes, description: Description, image: np.ndarray) -> None:
        if not self.has_room:
            return
        try:
            with self._locked() as is_locked:
                if is_locked and all(entry.description != description for entry in self.find(key)):
                    self._add_if_it_fits(key, description, image)
        except OSError:
            self.has_room = False

    def check_once(self, claim: bytes, check: Callable[[], bool]) -> bool:
        """Return what ``check`` does, unless some process of the run has found the same ``claim`` to be true."""
        key = short_digest(b'note', claim)
        if any(self.find(key)):
            return True
        if not check():
            return False
        self.add(key, _NOTE, _NO_PIXELS)
        return True

    @contextlib.contextmanager
    def _locked(self) -> Iterator[bool]:
        """Yield whether the lock could be had in time. The kernel takes it from a process that is killed."""
        import fcntl

        with open(self._pack.path, 'rb', buffering=0) as file:  # Anew, as forked processes share what was open.
            try:
                yield _lock_in_time(file.fileno())
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Another thread may have forked, and so kept the file open.

    def _add_if_it_fits(self, key: bytes, description: Description, image: np.ndarray) -> None:
        limit, granted, images, is_full = self.quota
        size = self._pack.size
        needed = size + Pack.size_of(image)
        if needed > granted and not is_full:
            # The model, the workers and other jobs have taken their memory since the store was made.
            limit = min(limit, room_in_memory(size))
            granted = min(limit, needed + _GRANT)
            is_full = needed > granted
            if is_full:
                message = (
                    f'The image cache is full: {images} images take {size / _GB:.2f} GB, which is its share of the '
                    'available memory. The others are decoded each time. --cache FOLDER can keep more.'
                )
                print_log(message, logger='current')
        if is_full:
            self.has_room = False
        else:
            self._pack.add(key, description, image)
            images += image.size > 0
        self._pack.write(0, _QUOTA.pack(limit, granted, images, is_full))


def _lock_in_time(descriptor: int) -> bool:
    """Try to lock a file, for a short while: a process that has the lock may have been suspended."""
    import fcntl

    deadline = time.monotonic() + _SECONDS_TO_WAIT_IN_MEMORY
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(_SECONDS_BETWEEN_TRIES)


_stores: weakref.WeakValueDictionary[str, MemoryStore] = weakref.WeakValueDictionary()
"""This process's store, for as long as any loading step has it."""
_store_of_the_ranks: MemoryStore | None = None
"""That store once the ranks share it. It then stays, since another rank may still come for it."""


def memory_store(address: _Address | None = None) -> MemoryStore | None:
    """Return the one store of this run on this node, or None where there can't be one.

    A forked worker has inherited it, and a spawned one gets its ``address`` with the pickle of a loading step. So steps
    that are built later, by a hook or in a worker, find the same store. A worker makes none, as nobody could share it.
    """
    global _store_of_the_ranks
    store = _stores.get('current')
    if address is not None:
        store = store or MemoryStore.at(address)
    elif get_worker_info() is None:
        store = store or MemoryStore.create()
        if store and store is not _store_of_the_ranks and distributed.is_available() and distributed.is_initialized():
            store = _store_of_the_ranks = _first_on_this_node(store)
    if store is not None:
        _stores['current'] = store
    return store


def _first_on_this_node(own: MemoryStore) -> MemoryStore:
    """Return the store of the node's first rank to ask, which may be ``own``.

    The ranks meet in their process group's key-value store, which no other run has. A collective call would hang where
    only one rank builds a dataset.
    """
    with contextlib.suppress(OSError, RuntimeError, AttributeError):
        values = distributed.distributed_c10d._get_default_store()
        key = f'mmbatch/images/{_machine()}/{os.readlink("/proc/self/ns/pid")}'
        ours = json.dumps(own.address)
        first = values.compare_set(key, '', ours).decode()
        while first != ours:
            store = MemoryStore.at(_Address(*json.loads(first)))
            if store is not None:
                return store
            first = values.compare_set(key, first, ours).decode()  # It is left from before a restart.
    return own


def _machine() -> str:
    """Return a name for this machine since it was booted. Host names alone are not always distinct."""
    boot = b''
    with contextlib.suppress(OSError):  # Only Linux tells it.
        boot = Path('/proc/sys/kernel/random/boot_id').read_bytes()
    return short_digest(socket.gethostname().encode(), boot).hex()


class FolderStore:
    """Packs in a folder, up to a limit in GB.

    A machine reads all of them, and adds only to its own: on a network file system, two could write to the same place.
    """

    def __init__(self, folder: str, gigabytes: float) -> None:
        self._folder = CacheFolder(folder, 'mmbatch-images')
        self._gigabytes = gigabytes
        self._name = _machine() + _PACK_ENDING
        self._packs: dict[str, Pack] = {}
        self._listed_at = -math.inf
        self._notes = memory_store()
        self.has_room = True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), '_packs': {}, '_listed_at': -math.inf}

    def __repr__(self) -> str:
        return repr(self._folder.path)

    def find(self, key: bytes) -> Iterator[PackedImage]:
        if time.monotonic() > self._listed_at + _SECONDS_BETWEEN_LISTINGS:
            self._list()
        for pack in list(self._packs.values()):
            yield from pack.find(key)

    def pixels(self, entry: PackedImage) -> np.ndarray | None:
        """Return the image unless it is damaged, as by a power cut or a failing disk."""
        image = entry.pack.pixels(entry)
        if image is None:
            return None
        place = b'%d %d' % (entry.pack.status.st_ino, entry.offset)
        return image if self.check_once(place + entry.checksum, lambda: _checksum(image) == entry.checksum) else None

    def check_once(self, claim: bytes, check: Callable[[], bool]) -> bool:
        """Return what ``check`` does. Where the run has a store in memory, a ``claim`` that is true is noted there."""
        return self._notes.check_once(claim, check) if self._notes else check()

    def add(self, key: bytes, description: Description, image: np.ndarray) -> None:
        if not self.has_room:
            return
        try:
            self._folder.make()
            checksum = _checksum(image)
            with self._folder.locked(self._name, _SECONDS_TO_WAIT_ON_DISK):
                pack = self._own_pack()
                same = (entry for entry in pack.find(key) if entry.description == description)
                if all(self.pixels(entry) is None for entry in same) and self._fits(Pack.size_of(image)):
                    pack.add(key, description, image, checksum)
        except FileNotFoundError:  # Someone is deleting the folder, which they may.
            pass
        except OSError as error:
            self._stop(f'cannot be written ({error})')

    def _list(self) -> None:
        """Open the packs that have appeared, and let go of those that were deleted, so that their room is freed."""
        self._listed_at = time.monotonic()
        names = []
        with contextlib.suppress(OSError):
            names = [name for name in os.listdir(self._folder.path) if name.endswith(_PACK_ENDING)]
        packs = {name: self._opened(name) for name in sorted(names, key=lambda name: name != self._name)}
        self.has_room |= not self._packs.keys() <= packs.keys()
        self._packs = {name: pack for name, pack in packs.items() if pack is not None}

    def _opened(self, name: str) -> Pack | None:
        """Return the pack that has this name now, unless somebody else could have written it."""
        path = os.path.join(self._folder.path, name)
        try:
            pack = self._packs.get(name)
            if pack is None or not os.path.samestat(pack.status, os.stat(path)):
                pack = Pack(path)
        except OSError:
            return None
        return pack if self._folder.trusts(pack.status) else None

    def _own_pack(self) -> Pack:
        pack = self._opened(self._name)
        if pack is None:
            path = Path(self._folder.path, self._name)
            if path.exists() and not self._folder.trusts(path.stat()):
                path.unlink()
            path.touch(0o600)
            pack = Pack(str(path))
        self._packs = {self._name: pack, **{name: other for name, other in self._packs.items() if name != self._name}}
        return pack

    def _fits(self, size: int) -> bool:
        disk = shutil.disk_usage(self._folder.path)
        if disk.free - size < min(_SPARE_SHARE * disk.total, _SPARE_MOST):
            self._stop(f'has stopped growing, as its disk has only {disk.free / _GB:.1f} GB left')
        elif sum(pack.size for pack in self._packs.values()) + size > self._gigabytes * _GB:
            self._stop(
                f'has reached its limit of {self._gigabytes:g} GB. Raise --cache-size, or delete it to start afresh'
            )
        return self.has_room

    def _stop(self, problem: str) -> None:
        self.has_room = False
        message = f'The image cache {self._folder.path} {problem}. Images that it lacks are decoded each time.'
        print_log(message, logger='current', level=logging.WARNING)


def bytes_cached_in(folder: str) -> int:
    """Return the bytes that the images in a cache's folder take."""
    return sum(Pack(str(path)).size for path in Path(folder).glob(f'*/*{_PACK_ENDING}'))


def _checksum(image: np.ndarray) -> bytes:
    return Entry(b'', image.ravel().view(np.uint8)).checksum
