"""Parse a large file quickly, and give its memory back afterwards."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import io
import pickle
import platform
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """For a block that makes millions of objects, and frees them before it ends.

    The garbage collector is paused, since it would walk through them again and again, and find no cycle.

    Python returns an arena of memory only when nothing in it is alive, so a few survivors can hold gigabytes. Let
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


def pickled(value: Any) -> bytes:
    """Equal values give equal bytes, whichever objects they share. ``value`` must have no cycle."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True  # No table of the objects that it has seen.
    pickler.dump(value)
    return stream.getvalue()


class PickledEarly:
    """Stands in for ``value`` in something that is about to be pickled, and is ``value`` again when that is loaded.

    So the objects of ``value`` are freed at once, and the next ones reuse their memory.
    """

    def __init__(self, value: Any) -> None:
        self._pickle = pickle.dumps(value, protocol=4)

    def __reduce__(self) -> tuple:
        return pickle.loads, (self._pickle,)
