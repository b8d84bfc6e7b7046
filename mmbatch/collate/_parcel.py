"""Objects of any kind that cross from a worker together, where torch would spend a descriptor on each tensor."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from ..structures._pool import view
from ._transport import allocate

SMALL_BYTES = 1 << 15  # Up to this size a tensor travels inside the message.


class _Parcel(tuple):
    """Packed only when it is sent, so that code around the collate still sees and edits the real objects."""


def parcel(items: Iterable[Any]) -> tuple[Any, ...]:
    """Return a tuple whose large tensors and arrays, however deep they lie, will share one buffer."""
    return tuple(items) if get_worker_info() is None else _Parcel(items)


def is_plain_data(tensor: Tensor) -> bool:
    """Whether the tensor is no more than its bytes, shape and dtype."""
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested
    return tensor.is_cpu and tensor.layout == torch.strided and not special


class _Packer(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, Tensor) or type(obj).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            if not is_plain_data(obj) or type(obj).__reduce_ex__ is not Tensor.__reduce_ex__:
                return NotImplemented
            # A tensor of one element or none counts as contiguous whatever its stride, which view() refuses.
            flat = obj.resolve_conj().resolve_neg().contiguous().as_strided((obj.numel(),), (1,))
            data = pickle.PickleBuffer(flat.view(torch.uint8).numpy().data)
            return _tensor, (type(obj), data, tuple(obj.shape), obj.dtype), vars(obj) or None, None, None, _set_state


def _tensor(kind: type[Tensor], data: Any, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    tensor = view(np.frombuffer(data, np.uint8), 0, shape, dtype)
    return tensor if kind is Tensor else tensor.as_subclass(kind)


def _set_state(tensor: Tensor, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)


def _pack(items: _Parcel) -> tuple[Any, ...]:
    large: list[memoryview] = []

    def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes <= SMALL_BYTES:
            return True
        large.append(buffer.raw())
        return False

    message = io.BytesIO()
    _Packer(message, protocol=5, buffer_callback=stays_in_message).dump(tuple(items))
    buffers = allocate([((len(source),), torch.uint8) for source in large]) if large else []
    for buffer, source in zip(buffers, large, strict=True):
        buffer.numpy()[:] = source
    return _unpack, (message.getvalue(), buffers)


def _unpack(message: bytes, buffers: list[Tensor]) -> tuple[Any, ...]:
    return pickle.loads(message, buffers=[buffer.numpy() for buffer in buffers])


ForkingPickler.register(_Parcel, _pack)
