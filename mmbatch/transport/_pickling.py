"""Pickle tensors as plain bytes. torch sends each one through ``torch.save``, which is far slower."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._pool import as_tensor, view


def is_plain_data(tensor: Tensor) -> bool:
    """Whether the tensor is no more than its bytes, shape and dtype."""
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested
    return tensor.is_cpu and tensor.layout == torch.strided and not special


class TensorPickler(pickle.Pickler):
    """Needs protocol 5."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is Tensor and not obj.__dict__:
            try:  # The usual case, at a third of the cost of the general one.
                array = obj.contiguous().numpy()
            except (TypeError, RuntimeError):  # It is more than an array can be.
                pass
            else:
                return _array_tensor, (pickle.PickleBuffer(array), array.shape, array.dtype)  # type: ignore[arg-type]
        if not isinstance(obj, Tensor) or type(obj).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            if not is_plain_data(obj) or type(obj).__reduce_ex__ is not Tensor.__reduce_ex__:
                return NotImplemented
            # A tensor of one element or none counts as contiguous whatever its stride, which view() refuses.
            flat = obj.resolve_conj().resolve_neg().contiguous().as_strided((obj.numel(),), (1,))
            data = pickle.PickleBuffer(flat.view(torch.uint8).numpy().data)
            return _tensor, (type(obj), data, tuple(obj.shape), obj.dtype), vars(obj) or None, None, None, _set_state


def _array_tensor(data: Any, shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
    return as_tensor(np.ndarray(shape, dtype, data))


def _tensor(kind: type[Tensor], data: Any, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    tensor = view(np.frombuffer(data, np.uint8), 0, shape, dtype)
    return tensor if kind is Tensor else tensor.as_subclass(kind)


def _set_state(tensor: Tensor, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)
