"""Count what some code asks of a device. On 'meta' that needs no device, and nothing is computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from .._utils import byte_count, tree_leaves, zip_strict

aten = torch.ops.aten
_ALLOCATIONS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
_OVERWRITES = (aten.copy_, aten.fill_, aten.zero_)
_GATHERS = (aten.index, aten.index_select, aten.gather)


class Work(TorchDispatchMode):
    """Counts within ``with``. It can be entered again, and then goes on following the memory that is still held.

    Attributes:
        launches: Operations that run on the device. Views and allocations run nothing.
        uploads: Copies from the host.
        traffic: Bytes that those read and write on the device, each operand once and as if there were no cache.
        peak: The most bytes that the tensors made within held at once.
    """

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[StorageWeakRef, int] = {}
        self.restart()

    def restart(self) -> None:
        self.launches = self.uploads = self.traffic = 0
        self.peak = self._bytes_held()

    def _bytes_held(self) -> int:
        self._held = {storage: nbytes for storage, nbytes in self._held.items() if not storage.expired()}
        return sum(self._held.values())

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        written = [tensor for tensor in _tensors(result) if not tensor.is_cpu]
        if func.is_view or func.overloadpacket is aten._unsafe_view or not written:
            return result
        for storage in (tensor.untyped_storage() for tensor in written):
            self._held.setdefault(StorageWeakRef(storage), storage.nbytes())
        self.peak = max(self.peak, self._bytes_held())
        if func.overloadpacket in _ALLOCATIONS:
            return result
        operands = _tensors([args, {name: value for name, value in kwargs.items() if name != 'out'}])
        if any(tensor.is_cpu and tensor.ndim for tensor in operands):
            self.uploads += 1
        else:
            self.launches += 1
        reads = [0 if tensor.is_cpu else _bytes(tensor) for tensor in operands]
        writes = sum(map(_bytes, written))
        if func.overloadpacket in _OVERWRITES:
            reads[0] = 0
        elif func.overloadpacket in _GATHERS:
            reads[0] = writes
        elif func.overloadpacket is aten.index_copy_:
            reads[0] = 0
            writes = byte_count(args[3])
        self.traffic += sum(reads) + writes
        return result


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _bytes(tensor: Tensor) -> int:
    """An axis that is only broadcast takes no memory."""
    sizes = [size for size, stride in zip_strict(tensor.shape, tensor.stride()) if stride]
    return torch.Size(sizes).numel() * tensor.element_size()
