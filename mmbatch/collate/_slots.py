"""Shared-memory slots that a worker fills and the training process reads, again and again.

A slot is an anonymous ``memfd``. It has no name that a crash could leave behind, and doesn't count against the size
of ``/dev/shm``. The reader opens it once through the worker's ``/proc`` entry, and holds no descriptor for it. One
byte at its head says whose turn it is, so a slot comes back without any message.

A forked child shares its parent's slots and can't tell when it is done with them, so a slot that is in use during a
fork is never written again.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
import time
import weakref
from typing import NamedTuple

import numpy as np
import torch

from .._utils import Block, lease

_HEADER = 64
_FREE, _SENT, _READING, _RETIRED = range(4)
_MFD_CLOEXEC = 1
_PR_GET_DUMPABLE = 3

_forks = 0
_slots: list[weakref.ref[Slot]] = []  # Those that this process writes.
_mappings: dict[_SlotAddress, np.ndarray] = {}  # The slots that this process reads.
_cleaner = threading.Thread()
_exiting = False


def _libc() -> ctypes.CDLL:
    """Return the C library. conda's Python is built against an old one, and so lacks ``os.memfd_create``."""
    return ctypes.CDLL(None, use_errno=True)


def why_unavailable() -> str | None:
    """Return what keeps this process, on Linux, from sending slots to its parent, or None if nothing does."""
    if not hasattr(_libc(), 'memfd_create'):
        return 'the C library has no memfd_create, which came with glibc 2.27'
    if not os.path.isdir('/proc/self/fd'):
        return '/proc is not mounted'
    if _libc().prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) != 1:
        return "the workers' entries in /proc are closed, as they are after os.setuid"
    return None


class _SlotAddress(NamedTuple):
    """Where another process finds a slot. Descriptors are reused, so the inode tells slots apart."""

    path: str
    inode: int

    def exists(self) -> bool:
        try:
            return os.stat(self.path).st_ino == self.inode
        except OSError:
            return False


def _map(fd: int) -> np.ndarray:
    # Unlike Python's mmap, torch's keeps no descriptor open.
    return torch.from_file(f'/proc/self/fd/{fd}', shared=True, size=os.fstat(fd).st_size, dtype=torch.uint8).numpy()


class Slot(Block):
    """A block of a worker's shared memory, which is free only once the reader has let go of it too."""

    _forked = False

    def _allocate(self, capacity: int) -> np.ndarray:
        fd = _libc().memfd_create(b'mmbatch', _MFD_CLOEXEC)
        if fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), 'memfd_create')
        weakref.finalize(self, os.close, fd).atexit = False
        os.ftruncate(fd, _HEADER + capacity)
        self._address = _SlotAddress(f'/proc/{os.readlink("/proc/self")}/fd/{fd}', os.fstat(fd).st_ino)
        self._mapping = _map(fd)
        _slots.append(weakref.ref(self, _slots.remove))
        return self._mapping[_HEADER:]

    @property
    def free(self) -> bool:
        # In this order: the queue's thread marks a slot as sent before it drops the worker's views.
        return super().free and self._mapping[0] == _FREE and not self._forked

    @property
    def disposable(self) -> bool:
        return super().free and self._mapping[0] != _SENT

    def note_fork(self) -> None:
        self._forked |= not super().free

    def send(self) -> _SlotAddress:
        """Pass the slot to whoever calls :func:`receive` with the result."""
        self._mapping[0] = _SENT
        return self._address


def receive(address: _SlotAddress, nbytes: int) -> np.ndarray:
    """Return a slot's memory. The worker gets the slot back when the last view of it is gone."""
    global _cleaner
    mapping = _mappings.get(address)
    if mapping is None:
        with open(address.path, 'r+b', buffering=0) as file:
            if os.fstat(file.fileno()).st_ino != address.inode:
                raise FileNotFoundError(f'the worker that sent this batch is gone: {address.path}')
            mapping = _mappings[address] = _map(file.fileno())
    if not _cleaner.is_alive():
        _cleaner = threading.Thread(target=_forget_closed_slots, name='mmbatch-slots', daemon=True)
        _cleaner.start()
    mapping[0] = _READING
    memory = lease(mapping[_HEADER : _HEADER + nbytes])
    weakref.finalize(memory, _release, mapping, os.getpid(), _forks).atexit = False
    return memory


def _release(mapping: np.ndarray, reader: int, forks: int) -> None:
    if os.getpid() == reader:  # A forked child inherits the views, but doesn't speak for its parent.
        mapping[0] = _FREE if forks == _forks else _RETIRED


def _count_fork() -> None:
    global _forks
    _forks += 1
    for reference in _slots.copy():
        if slot := reference():
            slot.note_fork()


def _forget_closed_slots() -> None:
    while _mappings and not _exiting:
        time.sleep(0.25)
        for address in list(_mappings):
            if not address.exists():
                del _mappings[address]


@atexit.register
def _stop_cleaner() -> None:
    """Wait for the thread. Python ends a daemon thread anywhere, and inside torch's unmapping that aborts."""
    global _exiting
    _exiting = True
    if _cleaner.is_alive():
        _cleaner.join()


if hasattr(os, 'register_at_fork'):
    # Counted on both sides of the fork, since another thread may receive or drop a batch in between.
    os.register_at_fork(before=_count_fork, after_in_parent=_count_fork, after_in_child=_mappings.clear)
