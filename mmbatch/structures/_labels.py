"""A tensor type for whatever has one row for each instance."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_KEEP_TYPE = {Tensor.__getitem__, Tensor.clone, Tensor.cpu, Tensor.cuda, Tensor.detach, Tensor.pin_memory, Tensor.to}


class Labels(Tensor):
    """Classes, areas, flags or any ``(N, ...)`` values, which ``typed_collate`` concatenates where it would stack.

    It takes the arguments of ``torch.as_tensor``. Indexing, copying and moving keep the type. Any other operation
    gives a plain tensor, so that a loss doesn't turn into ``Labels``.
    """

    def __new__(cls, data: Any, dtype: torch.dtype | None = None, device: torch.device | str | None = None) -> Labels:
        if dtype is None and isinstance(data, (list, tuple)) and not data:
            dtype = torch.int64  # A background image's classes, which torch would make float.
        return torch.as_tensor(data, dtype=dtype, device=device).as_subclass(cls)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            output = func(*args, **kwargs or {})
        if func in _KEEP_TYPE and isinstance(args[0], cls):
            output = output.as_subclass(cls)
            vars(output).update(vars(args[0]))
        return output

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)
