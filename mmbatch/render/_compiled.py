"""When the compiled loops of the extra ``jit`` take over from OpenCV."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np

_WORTH_COMPILING = 100_000  # Values. A run on smaller images would only pay for loading numba.


def kernels_for(out: np.ndarray) -> Any:
    """Return the module of kernels if they can draw ``out``, numba is installed and ``MMBATCH_JIT`` isn't 0."""
    fits = out.dtype == np.uint8 and out.shape[2] == 3 and out[0].flags.c_contiguous and out.size >= _WORTH_COMPILING
    return _import() if fits and os.environ.get('MMBATCH_JIT') != '0' else None


@functools.lru_cache(maxsize=None)
def _import() -> Any:
    try:
        from . import _kernels
    except (ImportError, RuntimeError):  # The latter if numba finds no folder that it may write to.
        return None
    return _kernels
