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
        if platform.libc_ver()[0] == 'glibc':
            ctypes.CDLL(None).malloc_trim(0)  # It keeps freed pages unless asked.


def pickled(value: Any) -> bytes:
    """Equal values give equal bytes, whichever objects they share. ``value`` must have no cycle."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True  # No table of the objects that it has seen.
    pickler.dump(value)
    return stream.getvalue()
