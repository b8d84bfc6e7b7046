"""Reuse of large buffers, copies to a device, and tensors pickled as plain bytes."""

from __future__ import annotations

import itertools
import math
import pickle
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._versions import item_size, keep_with_storage, zip_strict

_HEADROOM = 1.5  # Pages that are never written cost nothing, and a slightly larger batch still fits.
_SMALL = 1 << 16  # Below this size the allocator's own free lists are faster.
_PATIENCE = 64  # Requests after which a block that none of them used is given back.


def lease(memory: np.ndarray) -> np.ndarray:
    """Return a view of ``memory`` that stays alive for as long as any array or tensor made from it."""
    # numpy points a view's base at the last array of its chain, and a memoryview ends the chain here.
    return np.frombuffer(memory.data, np.uint8)


def as_tensor(array: np.ndarray) -> Tensor:
    """Like ``torch.from_numpy``, but the array lives as long as the tensor, even if torch moves its storage."""
    lent = array.view()
    tensor = torch.from_numpy(lent)
    if array.size:
        # A queue or share_memory_() gives a storage new memory and drops the old, to which tensor.numpy() still points.
        keep_with_storage(tensor, lent, array)
    return tensor


def view(memory: np.ndarray, offset: int, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Return a tensor over part of ``memory``, with a storage of its own size for the sake of ``deepcopy``."""
    nbytes = math.prod(shape) * item_size(dtype)
    if nbytes == 0:
        return torch.empty(tuple(shape), dtype=dtype)
    lent = memory[offset : offset + nbytes]
    tensor = torch.frombuffer(lent, dtype=dtype)
    keep_with_storage(tensor, lent, memory)
    return tensor.view(tuple(shape))


class Block:
    """Bytes that are lent out whole, and are free again once the last view of them is gone."""

    def __init__(self, capacity: int) -> None:
        self.memory = self._allocate(capacity)
        self.last_request = 0
        self._lease: weakref.ref[np.ndarray] | None = None

    def _allocate(self, capacity: int) -> np.ndarray:
        memory = np.empty(capacity + 64, np.uint8)  # numpy asks for huge pages; torch doesn't.
        return memory[-memory.ctypes.data % 64 :][:capacity]

    @property
    def free(self) -> bool:
        return self._lease is None or self._lease() is None

    @property
    def disposable(self) -> bool:
        """Whether the pool may forget the block. Whoever still holds a view then owns the memory."""
        return True

    def lend(self, nbytes: int) -> np.ndarray:
        memory = lease(self.memory[:nbytes])
        self._lease = weakref.ref(memory)
        return memory


class Pool:
    """Hands out warm memory, and never memory that something still refers to."""

    def __init__(self, block_type: type[Block] = Block, patience: int = _PATIENCE) -> None:
        self._block_type = block_type
        self._patience = patience
        self._blocks: list[Block] = []
        self._requests = 0
        self._next_sweep = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # EMA deep-copies the model that owns a pool. The copy starts empty.
        return Pool, (self._block_type, self._patience)

    def take(self, nbytes: int) -> tuple[Block, np.ndarray]:
        """Return a free block that fits closely, or a new one, and ``nbytes`` of its memory."""
        with self._lock:
            self._requests += 1
            chosen = self._best_free(nbytes)
            chosen.last_request = self._requests
            if self._requests >= self._next_sweep:
                self._sweep()
            return chosen, chosen.lend(nbytes)

    def _best_free(self, nbytes: int) -> Block:
        capacity = int(nbytes * _HEADROOM)
        free = []
        for block in self._blocks:
            if block.free:
                if len(block.memory) == capacity:  # It was made for this very size.
                    return block
                free.append(block)
        free.sort(key=lambda block: len(block.memory))
        for block in free:
            if len(block.memory) >= nbytes:
                return block
        if free:  # Replace the block that came nearest, so that growing sizes don't pile up.
            self._blocks.remove(free[-1])
        self._blocks.append(self._block_type(capacity))
        return self._blocks[-1]

    def _sweep(self) -> None:
        """Forget the blocks that no recent request has used."""
        oldest = self._requests - self._patience
        self._blocks = [block for block in self._blocks if block.last_request > oldest or not block.disposable]
        self._next_sweep = min(block.last_request for block in self._blocks) + self._patience

    def array(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Like ``np.empty``."""
        return np.ndarray(shape, dtype, self.take(math.prod(shape) * dtype.itemsize)[1])

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Like ``torch.empty`` on the CPU."""
        nbytes = math.prod(shape) * item_size(dtype)
        if nbytes < _SMALL:
            return torch.empty(tuple(shape), dtype=dtype)
        return view(self.take(nbytes)[1], 0, shape, dtype)


# These devices copy later, so they are given only torch's own page-locked memory, which its allocator holds back until
# the copy is over. A copy to any other device blocks: MPS, for one, would read a worker's slot after its reuse.
_ASYNCHRONOUS = {'cuda'}


def send(tensor: Tensor, device: torch.device | None) -> Tensor:
    """Return ``tensor`` on ``device``, after one copy at most."""
    if device is not None and device.type in _ASYNCHRONOUS and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def send_all(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Return the tensors on ``device``, as views of one buffer for each dtype: ``torch.save`` refuses a mixed one."""
    moved = list(tensors)
    groups: dict[torch.dtype, list[int]] = {}
    for index, tensor in enumerate(tensors):
        plain = type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.requires_grad
        if plain and tensor.is_cpu and device.type != 'cpu':
            groups.setdefault(tensor.dtype, []).append(index)
        else:
            moved[index] = tensor.to(device)
    for dtype, indices in groups.items():
        *starts, total = itertools.accumulate((tensors[index].numel() for index in indices), initial=0)
        places = {i: (tensors[i].shape, _strides(tensors[i]), start) for i, start in zip_strict(indices, starts)}
        staged = torch.empty(total, dtype=dtype, pin_memory=device.type in _ASYNCHRONOUS)
        for index, place in places.items():
            staged.as_strided(*place).copy_(tensors[index])
        buffer = send(staged, device)
        for index, place in places.items():
            moved[index] = buffer.as_strided(*place)
    return moved


def _strides(tensor: Tensor) -> tuple[int, ...]:
    """Return strides without gaps that keep the order of the axes, so that an interleaved image isn't transposed."""
    return (tensor if tensor.is_contiguous() else torch.empty_like(tensor)).stride()


def is_plain_data(tensor: Tensor) -> bool:
    """Whether the tensor is no more than its bytes, shape and dtype."""
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested
    return tensor.is_cpu and tensor.layout == torch.strided and not special


class TensorPickler(pickle.Pickler):
    """Pickles a tensor as its plain bytes, and never into shared memory. It needs protocol 5."""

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
