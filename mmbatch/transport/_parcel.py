"""Objects of any kind that cross from a worker together, where torch would spend a descriptor on each tensor."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from .._versions import zip_strict
from ._outbound import allocate
from ._pickling import TensorPickler

SMALL_BYTES = 1 << 15  # Up to this size a tensor travels inside the message.


class _Parcel(tuple):
    """Packed only when it is sent, so that code around the collate still sees and edits the real objects."""


class _ListParcel(list):
    """The same, for a list."""


def list_parcel(items: list[Any]) -> list[Any]:
    """Like :func:`parcel`, but return a list."""
    return items if get_worker_info() is None else _ListParcel(items)


def parcel(items: Iterable[Any]) -> tuple[Any, ...]:
    """Return a tuple whose large tensors and arrays, however deep they lie, will share one buffer."""
    return tuple(items) if get_worker_info() is None else _Parcel(items)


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
