"""What differs between the versions of Python and of the libraries that mmbatch runs on.

Each entry says which floor makes it needless.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_flatten

_T = TypeVar('_T')

TORCH = tuple(map(int, torch.__version__.split('.')[:2]))
"""The major and the minor version."""

if TORCH < (2, 0):
    raise ImportError(f'mmbatch needs torch 2.0 or later, but this is torch {torch.__version__}.')

# Until Python 3.10: zip(strict=True) and itertools.pairwise.
if sys.version_info >= (3, 10):
    zip_strict = functools.partial(zip, strict=True)
    pairwise = itertools.pairwise
else:

    def zip_strict(*iterables: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        """``zip``, which raises ``ValueError`` unless all of ``iterables`` end together."""
        ended = object()
        for items in itertools.zip_longest(*iterables, fillvalue=ended):
            for item in items:
                if item is ended:
                    raise ValueError('zip() arguments have different lengths')
            yield items

    def pairwise(iterable: Iterable[_T]) -> Iterator[tuple[_T, _T]]:
        """Each item with the next."""
        earlier, later = itertools.tee(iterable)
        next(later, None)
        return zip(earlier, later)


def lcm(*numbers: int) -> int:
    """Until Python 3.9: ``math.lcm``, of positive numbers."""
    return functools.reduce(lambda a, b: a * b // math.gcd(a, b), numbers, 1)


def remove_prefix(text: str, prefix: str) -> str:
    """Until Python 3.9: ``str.removeprefix``."""
    return text[len(prefix) :] if text.startswith(prefix) else text


def remove_suffix(text: str, suffix: str) -> str:
    """Until Python 3.9: ``str.removesuffix``."""
    return text[: len(text) - len(suffix)] if text.endswith(suffix) else text


@functools.lru_cache(maxsize=None)
def item_size(dtype: torch.dtype) -> int:
    """Until torch 2.1: ``dtype.itemsize``."""
    return torch.empty(0, dtype=dtype).element_size()


def byte_count(tensor: Tensor) -> int:
    """Until torch 2.1: ``tensor.nbytes``."""
    return tensor.numel() * tensor.element_size()


def synchronize(device: torch.device) -> None:
    """Wait for a device. Until torch 2.1, the CPU has no function for that."""
    if device.type != 'cpu':
        getattr(torch, device.type).synchronize()


def never_compiled(function: Callable[..., _T]) -> Callable[..., _T]:
    """``torch.compiler.disable``, less the import of the compiler for those who never call it.

    Until torch 2.1, this is more than ``torch._disable_dynamo``.
    """
    if TORCH >= (2, 1):
        return torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> _T:
        dynamo = sys.modules.get('torch._dynamo')
        return (dynamo.disable(function) if dynamo else function)(*args, **kwargs)

    return call


def tree_leaves(tree: Any) -> list[Any]:
    """Until torch 2.2: ``torch.utils._pytree.tree_leaves``."""
    return tree_flatten(tree)[0]


UINT16: torch.dtype | None = getattr(torch, 'uint16', None)
"""Until torch 2.3: ``torch.uint16``, or None, which no tensor's dtype equals."""


def fit_for_torch(array: np.ndarray, wider: type = np.float32) -> np.ndarray:
    """Until torch 2.3: copy a uint16 array to ``wider``, which holds the same values. Return any other as it is."""
    return array.astype(wider) if UINT16 is None and array.dtype == np.uint16 else array


def storage_id(tensor: Tensor) -> int:
    """Until torch 2.2: ``id(tensor.untyped_storage())``. Before that, each call makes a new object."""
    return tensor.untyped_storage()._cdata


def keep_with_storage(tensor: Tensor, lent: np.ndarray, memory: np.ndarray) -> None:
    """Keep ``memory`` for as long as the tensor's storage lives, even if torch moves the storage elsewhere.

    ``lent`` is the view of ``memory`` that the tensor was made from, and only the tensor may go on referring to it.

    Until torch 2.3, this is more than setting an attribute: torch 2.0 and 2.1 never release a storage's attributes.
    """
    storage = tensor.untyped_storage()
    if TORCH >= (2, 3):
        storage._memory = memory  # type: ignore[attr-defined]
    else:
        weakref.finalize(lent, _keep_if_moved, StorageWeakRef(storage), memory).atexit = False


_memory_of_moved: dict[StorageWeakRef, np.ndarray] = {}


def _keep_if_moved(storage: StorageWeakRef, memory: np.ndarray) -> None:
    """Called as torch lets go of a storage's memory. If the storage outlives that, it has been moved."""
    if storage.expired():
        return
    for earlier in list(_memory_of_moved):
        if earlier.expired():
            _memory_of_moved.pop(earlier, None)
    _memory_of_moved[storage] = memory


def stand_in_for_xtcocotools() -> None:
    """Let pycocotools serve mmpose's datasets, since xtcocotools has no wheel for numpy 2.

    This must come before mmyolo's first import, which decides once whether mmpose is there.
    """
    if find_spec('mmpose') and 'xtcocotools' not in sys.modules and not find_spec('xtcocotools'):
        for part in ('', '.coco', '.cocoeval', '.mask'):
            sys.modules[f'xtcocotools{part}'] = import_module(f'pycocotools{part}')
