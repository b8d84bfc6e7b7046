"""Load mmengine's checkpoints under any torch and numpy, and from torch 2.6 on without running code from the file.

mmengine's checkpoints hold log histories and numpy objects, which ``torch.load`` now refuses, while downloaded ones are
still unpickled without any limit. This module can go once mmengine saves plain data and loads with ``weights_only``.
"""

from __future__ import annotations

import errno
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.optim import OneCycleParamScheduler
from mmengine.runner import CheckpointLoader
from mmengine.runner import checkpoint as stock_module

from ._versions import TORCH

_TRUST = 'TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD'
_RESTRICT = 'TORCH_FORCE_WEIGHTS_ONLY_LOAD'
_PLAIN_KINDS = 'biufcSU'
_NUMPY_2_MODULE = 'numpy._core.multiarray'
_CAN_RESTRICT = TORCH >= (2, 6)
_LACKS_NUMPY_2_MODULE = np.lib.NumpyVersion(np.__version__) < '1.26.1'  # The last numpy for Python 3.8 is 1.24.

IS_NEEDED = _CAN_RESTRICT or _LACKS_NUMPY_2_MODULE

_stock_load = CheckpointLoader.load_checkpoint


def load_checkpoint(*args: Any, **kwargs: Any) -> Any:
    """Stand in for ``CheckpointLoader.load_checkpoint``, through which mmengine loads every file and URL."""
    load = _load_restricted if _CAN_RESTRICT else _stock_load
    if not _LACKS_NUMPY_2_MODULE:
        return load(*args, **kwargs)
    # Arrays that numpy 2 saved name this module. Libraries tell numpy 2 by it, so it exists only while a file loads.
    sys.modules[_NUMPY_2_MODULE] = import_module('numpy.core.multiarray')
    try:
        return load(*args, **kwargs)
    finally:
        sys.modules.pop(_NUMPY_2_MODULE, None)


class _OneCycleCurves:
    """Stands in for ``OneCycleParamScheduler``, so that a file can name its two functions and can't build one."""

    _annealing_cos = OneCycleParamScheduler._annealing_cos
    _annealing_linear = OneCycleParamScheduler._annealing_linear


# Log histories and OneCycleLR keep functions of their class in their state, which a file names by getattr.
_ATTRIBUTES = {
    HistoryBuffer: ('min', 'max', 'mean', 'current'),
    _OneCycleCurves: ('_annealing_cos', '_annealing_linear'),
}


def _listed_attribute(owner: object, name: str) -> Callable[..., Any]:
    """Stand in for ``getattr``, which reaches any code at all."""
    if not any(owner is cls and name in names for cls, names in _ATTRIBUTES.items()):
        raise pickle.UnpicklingError(f'GLOBAL builtins.getattr was used for {name!r}')
    return getattr(owner, name)


def _plain_dtype(code: str, *flags: bool) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in _PLAIN_KINDS:
        raise pickle.UnpicklingError(f'GLOBAL numpy.dtype({code!r}) is not a type of numbers or text')
    return dtype


def _empty_array(*ignored: Any) -> np.ndarray:
    return np.empty(0)


def _scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype)[0] if data else dtype.type()


def _allowed(listed: list[Any]) -> list[Any]:
    """Pair each object with the name by which a file may ask for it. Ours replace what is ``listed`` under their names.

    Of two objects with one name, torch would take either, by chance.
    """
    pairs = [item if isinstance(item, tuple) else (item, f'{item.__module__}.{item.__qualname__}') for item in listed]
    named = {
        **{name: value for value, name in pairs},
        'builtins.getattr': _listed_attribute,
        'builtins.bytes': bytes,
        'builtins.slice': slice,
        'mmengine.logging.history_buffer.HistoryBuffer': HistoryBuffer,
        'mmengine.optim.scheduler.param_scheduler.OneCycleParamScheduler': _OneCycleCurves,
        'mmengine.config.config.ConfigDict': ConfigDict,
        'numpy.dtype': _plain_dtype,
        'numpy.ndarray': _empty_array,
    }
    for core in ('numpy.core', 'numpy._core'):  # numpy 1 and 2
        named[f'{core}.multiarray._reconstruct'] = _empty_array
        named[f'{core}.multiarray.scalar'] = _scalar
    # torch restores the state only of listed types. A name without a dot lists one and keeps it out of a file's reach.
    dtypes = map(np.dtype, np.typecodes['All'])
    stateful: set[type] = {np.ndarray, *(type(dtype) for dtype in dtypes if dtype.kind in _PLAIN_KINDS)}
    return [(value, name) for name, value in named.items()] + [(cls, cls.__name__) for cls in stateful]


@contextmanager
def _weights_only() -> Iterator[None]:
    # The variable reaches every torch.load behind mmengine's schemes, whatever arguments the caller gives it.
    before = os.environ.get(_RESTRICT)
    os.environ[_RESTRICT] = '1'
    listed = torch.serialization.get_safe_globals()
    try:
        torch.serialization.clear_safe_globals()
        torch.serialization.add_safe_globals(_allowed(listed))
        with patch.object(stock_module, 'get_torch_safe_globals', list, create=True):  # OneDL's has the real getattr.
            yield
    finally:
        torch.serialization.clear_safe_globals()
        torch.serialization.add_safe_globals(listed)
        del os.environ[_RESTRICT]
        if before is not None:
            os.environ[_RESTRICT] = before


def _load_restricted(filename: str, *args: Any, **kwargs: Any) -> Any:
    if os.environ.get(_TRUST, '').lower() in ('1', 'y', 'yes', 'true'):
        with patch.dict(os.environ, {_TRUST: '1'}):  # Some versions of torch take no capitals.
            return _stock_load(filename, *args, **kwargs)
    try:
        with _weights_only():
            checkpoint = _stock_load(filename, *args, **kwargs)
    except pickle.UnpicklingError as error:
        culprit = re.search(r'GLOBAL (\S+)', str(error))
        problem = f'holds {culprit[1]}, which could run code' if culprit else 'is not a checkpoint of plain data'
        raise pickle.UnpicklingError(
            f'{filename} {problem}, so it was not loaded. If you trust the file, set {_TRUST}=1.'
        ) from error
    except (EOFError, RuntimeError, OSError) as error:
        cut_short = isinstance(error, EOFError) or 'PytorchStreamReader' in str(error)
        if cut_short or getattr(error, 'errno', None) == errno.EINVAL:  # torch seeks before the start of a short file
            raise pickle.UnpicklingError(f'{filename} is damaged, or was not written to its end.') from error
        raise
    if isinstance(checkpoint, dict) and isinstance(checkpoint.get('meta'), dict):
        # Runner.resume would execute this text. Only mmcv 1.x wrote it; mmengine's own key is 'cfg'.
        checkpoint['meta'].pop('config', None)
    return checkpoint
