"""Parse an annotation file once: keep the result for other ranks and later runs, and give the memory back."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import inspect
import logging
import os
import pickle
import platform
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.logging import print_log

from .._utils import CacheFolder, Entry, digest_of, digest_of_file

_NO_BULK = np.zeros(0, np.uint8)
_HOST_LETTERS = 8
_SECONDS_TO_KEEP_UNUSED = 30 * 24 * 3600


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """Speed up a block that makes millions of objects, and give their memory back when it ends.

    The garbage collector is paused, since it would walk through them again and again, and find no cycle.

    Python returns an arena of memory only when nothing in it is alive, so a few survivors can pin gigabytes. Let
    what must outlive the block leave it :func:`pickled`.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
        return_freed_memory()


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == 'glibc':  # It keeps freed pages unless asked.
        ctypes.CDLL(None).malloc_trim(0)


class PickledEarly:
    """Stands in for ``value`` in something that is about to be pickled, and is ``value`` again when that is loaded.

    So the objects of ``value`` are freed at once, and the next ones reuse their memory.
    """

    def __init__(self, value: Any) -> None:
        self._pickle = pickle.dumps(value, protocol=4)

    def __reduce__(self) -> tuple:
        return pickle.loads, (self._pickle,)


def digest_of_code(classes: Iterable[type] = ()) -> str:
    """Return the digest of this folder's source, and of each file that gives or patches a method of ``classes``."""
    files = {str(path) for path in Path(__file__).parent.rglob('*.py')}
    for each in classes:
        for base in each.__mro__:
            files.update(method.__code__.co_filename for method in vars(base).values() if inspect.isfunction(method))
    # What was typed at a prompt has no file.
    return digest_of(sorted(digest_of_file(file) if os.path.isfile(file) else file for file in files))


class Content(NamedTuple):
    value: Any
    bulk: np.ndarray
    """Read-only bytes that are mapped from the file, so that all processes share them."""


class CacheEntry:
    """A value in the cache of annotations, which is served only if it is whole and of the version asked for.

    A machine reads the file that any has written, but replaces only its own. Machines with a copy of the data each
    would otherwise take turns at replacing a file that the others have mapped.

    Args:
        folder: The folder that ``--cache`` names.
        key: Values that tell this entry from the others.
        version: Values that change whenever the entry is out of date.
    """

    def __init__(self, folder: str, key: tuple, version: tuple) -> None:
        self._folder = CacheFolder(folder, 'mmbatch-annotations')
        self._key = digest_of(*key)[:24]
        self._name = self._key + digest_of(socket.gethostname())[:_HOST_LETTERS]
        self._version = digest_of(*version).encode()
        self._is_locked = False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other process that is making this entry. Readers need no lock."""
        was_locked = self._is_locked
        with contextlib.nullcontext() if was_locked else self._folder.locked(self._key):
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = was_locked

    def read(self, is_current: Callable[[Any], bool] = lambda value: True) -> Content | None:
        """Return the first stored value of this version that ``is_current`` accepts, trying this machine's first."""
        for path in sorted(self._files('?' * _HOST_LETTERS), key=lambda path: path.name != self._name):
            entry = self._folder.read(path.name, self._version)
            if entry is None:
                continue
            value = pickle.loads(entry.description)
            if is_current(value):
                with contextlib.suppress(OSError):
                    os.utime(path)  # It is in use.
                return Content(value, entry.bulk)
        return None

    def write(self, value: Any, bulk: np.ndarray = _NO_BULK) -> None:
        """Store a value and its bulk if that is possible. The run goes on if it is not."""
        with self.locked():
            self._remove_leftovers()
            try:
                self._folder.write(self._name, self._version, Entry(pickle.dumps(value, protocol=4), bulk))
            except FileNotFoundError:  # The folder is being deleted, or another rank without a lock came between.
                pass
            except OSError as error:
                message = (
                    f'The cache {self._folder.path} cannot be written ({error}). The next start will be no faster.'
                )
                print_log(message, logger='current', level=logging.WARNING)

    def _files(self, ending: str) -> list[Path]:
        try:
            return list(Path(self._folder.path).glob(self._key + ending))
        except OSError:
            return []

    def _remove_leftovers(self) -> None:
        """Remove what a killed run has left, and the files of machines that have long been gone."""
        with contextlib.suppress(OSError):
            for path in self._files('*.draft'):
                path.unlink()
            for path in self._files('?' * _HOST_LETTERS):
                if time.time() - path.stat().st_mtime > _SECONDS_TO_KEEP_UNUSED:
                    path.unlink()
