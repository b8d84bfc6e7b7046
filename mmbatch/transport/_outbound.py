"""Tensors that cross from a worker without a copy or a file descriptor of their own.

A collate builds its result from the tensors of :func:`allocate` and :func:`small`, in any structure it likes. They
act as ordinary tensors in the worker, and arrive as ordinary tensors.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import get_worker_info

from ._pool import Pool, view
from ._slots import Slot, receive

Spec = tuple[Sequence[int], torch.dtype]

_ALIGNMENT = 64
_SLOT_PATIENCE = 16  # Also bounds a worker's open descriptors when the reader keeps every batch.


class _Cargo:
    """One use of a slot. Pickle's memo sends it once for all the tensors in it."""

    def __init__(self, slot: Slot, memory: np.ndarray) -> None:
        self.slot, self.memory, self.sent = slot, memory, False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.sent:  # A slot has one reader at a time, so a batch that is sent again goes by value.
            return np.asarray, (self.memory.copy(),)
        self.sent = True
        return receive, (self.slot.send(), len(self.memory))


class _Outbound(Tensor):
    """A tensor in a worker that knows a cheaper way to the training process than torch's."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    place: tuple[_Cargo, int] | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()


def _reduce(tensor: _Outbound) -> tuple[Any, ...]:
    if tensor.place is None:
        return _from_bytes, (tensor.flatten().contiguous().view(torch.uint8).numpy(), tuple(tensor.shape), tensor.dtype)
    cargo, offset = tensor.place
    if tensor.is_contiguous() and tensor.data_ptr() == cargo.memory.ctypes.data + offset:
        return view, (cargo, offset, tuple(tensor.shape), tensor.dtype)
    return reduce_tensor(tensor.clone())  # A wrapper around the collate moved it, in place.


def _from_bytes(data: np.ndarray, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return view(data, 0, shape, dtype).clone()


ForkingPickler.register(_Outbound, _reduce)


@functools.lru_cache(maxsize=2)
def _pool(pid: int, shared: bool) -> Pool:
    """Keyed by process, so that a forked worker doesn't use its parent's blocks."""
    return Pool(Slot, _SLOT_PATIENCE) if shared else Pool()


def allocate(specs: Sequence[Spec]) -> list[Tensor]:
    """Return an uninitialised tensor for each ``(shape, dtype)``, all in one reused buffer.

    Call it once for a batch. Whoever keeps one of the tensors keeps the whole buffer.
    """
    offsets = [0]
    for shape, dtype in specs:
        offsets.append(offsets[-1] + math.ceil(math.prod(shape) * dtype.itemsize / _ALIGNMENT) * _ALIGNMENT)
    # Slots need Linux. Elsewhere torch shares the tensors in its own way.
    shared = get_worker_info() is not None and hasattr(os, 'memfd_create')
    block, memory = _pool(os.getpid(), shared).take(offsets.pop())
    tensors = [view(memory, offset, *spec) for offset, spec in zip(offsets, specs, strict=True)]
    if not isinstance(block, Slot):
        return tensors
    cargo = _Cargo(block, memory)
    return [_outbound(t, (cargo, offset) if t.numel() else None) for t, offset in zip(tensors, offsets, strict=True)]


def small(tensor: Tensor) -> Tensor:
    """Let a small CPU tensor travel inside the message, so that keeping it doesn't keep a buffer of pixels."""
    return tensor if get_worker_info() is None or tensor.requires_grad else _outbound(tensor, None)


def _outbound(tensor: Tensor, place: tuple[_Cargo, int] | None) -> _Outbound:
    outbound = tensor.as_subclass(_Outbound)
    outbound.place = place
    return outbound
