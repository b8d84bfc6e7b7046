"""Copies to a device that don't wait for it, and whose source may be overwritten as soon as they return."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._versions import zip_strict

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
