"""When numba's compiled loops take over from OpenCV. Whatever is wrong with numba, OpenCV does the work."""

from __future__ import annotations

import functools
import os
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import get_worker_info

from .._errors import pip_install

_WORTH_COMPILING = 100_000  # Values. A run on smaller images would only pay for loading numba.
_SWITCH = 'MMBATCH_JIT'
_INSTEAD = 'OpenCV scales and recolours images instead, more slowly.'


class _Loaded(NamedTuple):
    kernels: Any = None
    fault: str | None = None
    """Why there are no kernels although numba is installed."""


def kernels_for(out: np.ndarray) -> Any:
    """Return the module of kernels if ``out`` is worth them, numba works and ``MMBATCH_JIT`` isn't 0."""
    fits = out.dtype == np.uint8 and out.flags.c_contiguous and out.size >= _WORTH_COMPILING
    if not fits or os.environ.get(_SWITCH) == '0':
        return None
    kernels, fault = _load()
    if fault is not None:
        _do_without()
        worker = get_worker_info()
        if worker is None or worker.id == 0:
            warnings.warn(fault, stacklevel=1)
    return kernels


def load_kernels() -> str | None:
    """Load the kernels before the workers start, so that forked ones share them. Return what to say if that fails."""
    if os.environ.get(_SWITCH) == '0':
        return None
    kernels, fault = _load()
    if kernels is not None:
        return None
    if fault is None:
        return f'numba is not installed. {_INSTEAD} To add it: {pip_install("numba")}'
    _do_without()
    return fault


def _do_without() -> None:
    """Keep this process, and the workers that it starts, from trying again and repeating the warning."""
    os.environ[_SWITCH] = '0'


@functools.lru_cache(maxsize=None)
def _load() -> _Loaded:
    if find_spec('numba') is None:
        return _Loaded()
    try:
        numba = import_module('numba')
    except Exception as error:
        return _failed('cannot be imported', error, f'To mend it: {pip_install("--upgrade numba")}')
    if numba.config.DISABLE_JIT:
        return _Loaded(fault=f'NUMBA_DISABLE_JIT is set. {_INSTEAD} Unset it to use numba.')
    try:
        return _Loaded(import_module('._kernels', __package__))  # This compiles them, or reads them from the cache.
    except Exception as error:
        advice = (
            'If its cache is damaged or read-only, set NUMBA_CACHE_DIR to a new folder. '
            f'If it is older than 0.58: {pip_install("--upgrade numba")}'
        )
        return _failed("cannot compile mmbatch's loops", error, advice)


def _failed(what: str, error: Exception, advice: str) -> _Loaded:
    first_line = str(error).strip().partition('\n')[0]
    return _Loaded(fault=f'numba {what} ({type(error).__name__}: {first_line}). {_INSTEAD} {advice}')
