"""Transfer tensors and objects from a worker, without a copy or a file descriptor for each.

A collate builds its result from the tensors of :func:`allocate` and :func:`small`, in any structure it likes. They act
as ordinary tensors in the worker, and arrive as ordinary tensors. Objects that the collate didn't build, such as a
user's targets, go into a :func:`parcel`.
"""

from __future__ import annotations

import functools
import io
import math
import os
import pickle
import sys
import warnings
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any, Sequence, Tuple

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import get_worker_info

from .._utils import Pool, TensorPickler, item_size, view, zip_strict
from ._slots import Slot, receive, why_unavailable

Spec = Tuple[Sequence[int], torch.dtype]
"""The shape and the dtype of a tensor that is yet to be allocated."""

SMALL_BYTES = 1 << 15
"""Up to this size, a tensor travels inside the queue's message."""

_ALIGNMENT = 64  # Bytes.
_SLOT_PATIENCE = 16  # The pool's patience also bounds a worker's open descriptors when the reader keeps every batch.


class _SlotTransfer:
    """One use of a slot. Pickle's memo sends it once for all the tensors in it."""

    def __init__(self, slot: Slot, memory: np.ndarray) -> None:
        self.slot = slot
        self.memory = memory
        self.sent = False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.sent:  # A slot has one reader at a time, so a batch that is sent again goes by value.
            return np.asarray, (self.memory.copy(),)
        self.sent = True
        return receive, (self.slot.send(), len(self.memory))


class _Outbound(Tensor):
    """A tensor in a worker that knows a cheaper way to the training process than torch's."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    route: _SlotTransfer | str | None = None
    """The slot that it lies in, or the reason why there is none. With None it travels inside the queue's message."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()


def _reduce(tensor: _Outbound) -> tuple[Any, ...]:
    route = tensor.route
    shape = tuple(tensor.shape)
    if route is None or not tensor.numel():
        return _from_bytes, (tensor.flatten().contiguous().view(torch.uint8).numpy(), shape, tensor.dtype)
    if isinstance(route, str):
        return _without_slot, (tensor.as_subclass(Tensor), route)
    storage = tensor.untyped_storage()
    start = storage.data_ptr() - route.memory.ctypes.data
    if not 0 <= start < len(route.memory):  # A wrapper around the collate moved it, in place.
        return reduce_tensor(tensor.clone())
    layout = shape, tensor.stride(), tensor.storage_offset()
    return _from_slot, (route, start, storage.nbytes() // tensor.element_size(), tensor.dtype, layout)


def _from_bytes(data: np.ndarray, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return view(data.copy(), 0, shape, dtype)


def _from_slot(memory: np.ndarray, start: int, length: int, dtype: torch.dtype, layout: tuple[Any, ...]) -> Tensor:
    return view(memory, start, (length,), dtype).as_strided(*layout)


def _without_slot(tensor: Tensor, reason: str) -> Tensor:
    _warn_once(reason)
    return tensor


@functools.lru_cache(maxsize=None)
def _warn_once(reason: str) -> None:
    warnings.warn(f"mmbatch transfers batches in torch's slower way, through /dev/shm: {reason}.", stacklevel=1)


ForkingPickler.register(_Outbound, _reduce)


@functools.lru_cache(maxsize=2)
def _pool(pid: int, sends: bool) -> tuple[Pool, str | None]:
    """Return this process's pool and, if it ``sends`` batches but can't use slots, the reason.

    The cache is keyed by ``pid``, so that a forked child doesn't use its parent's blocks.
    """
    reason = why_unavailable() if sends else None
    return Pool(Slot, _SLOT_PATIENCE) if sends and reason is None else Pool(), reason


def allocate(specs: Sequence[Spec]) -> list[Tensor]:
    """Return an uninitialised tensor for each ``(shape, dtype)``, all in one reused buffer.

    Call it once for a batch. Whoever keeps one of the tensors keeps the whole buffer.
    """
    offsets = [0]
    for shape, dtype in specs:
        offsets.append(offsets[-1] + math.ceil(math.prod(shape) * item_size(dtype) / _ALIGNMENT) * _ALIGNMENT)
    # Slots need Linux. Elsewhere torch shares the tensors in its own way.
    pool, reason = _pool(os.getpid(), get_worker_info() is not None and sys.platform == 'linux')
    block, memory = pool.take(offsets.pop())
    tensors = [view(memory, offset, *spec) for offset, spec in zip_strict(offsets, specs)]
    route = _SlotTransfer(block, memory) if isinstance(block, Slot) else reason
    return tensors if route is None else [_outbound(tensor, route) for tensor in tensors]


def part_of(whole: Tensor, part: Tensor) -> Tensor:
    """Let ``part``, a view of a tensor from :func:`allocate`, cross as that tensor would."""
    return _outbound(part, whole.route) if isinstance(whole, _Outbound) else part


def small(tensor: Tensor) -> Tensor:
    """Let a small CPU tensor travel inside the message, so that keeping it doesn't keep a buffer of pixels."""
    return tensor if get_worker_info() is None or tensor.requires_grad else _outbound(tensor, None)


def _outbound(tensor: Tensor, route: _SlotTransfer | str | None) -> _Outbound:
    outbound = tensor.as_subclass(_Outbound)
    outbound.route = route
    return outbound


class _Parcel(tuple):
    """A tuple that is packed only when it is sent, so that code around the collate still edits the real objects."""


class _ListParcel(list):
    """A list that is packed only when it is sent, as a ``_Parcel`` is."""


def parcel(items: Iterable[Any]) -> tuple[Any, ...]:
    """Return a tuple whose large tensors and arrays, however deep they lie, will share one buffer."""
    return tuple(items) if get_worker_info() is None else _Parcel(items)


def list_parcel(items: list[Any]) -> list[Any]:
    """Return a list whose large tensors and arrays, however deep they lie, will share one buffer."""
    return items if get_worker_info() is None else _ListParcel(items)


def _pack(kind: type, items: Iterable[Any]) -> tuple[Any, ...]:
    large: list[memoryview] = []

    def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes <= SMALL_BYTES:
            return True
        large.append(buffer.raw())
        return False

    message = io.BytesIO()
    TensorPickler(message, protocol=5, buffer_callback=stays_in_message).dump(kind(items))
    buffers = allocate([((len(source),), torch.uint8) for source in large]) if large else []
    for buffer, source in zip_strict(buffers, large):
        buffer.numpy()[:] = source
    return _unpack, (message.getvalue(), buffers)


def _unpack(message: bytes, buffers: list[Tensor]) -> Any:
    return pickle.loads(message, buffers=[buffer.numpy() for buffer in buffers])


ForkingPickler.register(_Parcel, functools.partial(_pack, tuple))
ForkingPickler.register(_ListParcel, functools.partial(_pack, list))
