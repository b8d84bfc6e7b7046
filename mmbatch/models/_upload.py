"""Move a batch's targets to the model's device in one copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..structures._elements import is_box_type, map_fields


def upload(targets: Any, device: torch.device) -> Any:
    """Return a list of samples, or a flat dict, with its tensors on ``device``. Metainfo stays on the host."""
    tensors: list[Tensor] = []

    def gather(tensor: Tensor) -> Tensor:
        if tensor.is_cpu and device.type != 'cpu':
            tensors.append(tensor)
        return tensor

    _map_tensors(targets, gather)
    offsets = [0]
    for tensor in tensors:
        offsets.append(offsets[-1] + -(-tensor.nbytes // 16) * 16)

    def places(buffer: Tensor) -> list[Tensor]:
        return [buffer[o : o + t.nbytes].view(t.dtype).view(t.shape) for o, t in zip(offsets, tensors, strict=False)]

    # torch's allocator for page-locked memory doesn't reuse a buffer while a copy from it is in flight.
    staging = torch.empty(offsets[-1], dtype=torch.uint8, pin_memory=device.type == 'cuda')
    for place, tensor in zip(places(staging), tensors, strict=True):
        place.copy_(tensor)
    moved = dict(zip(map(id, tensors), places(staging.to(device, non_blocking=True)), strict=True))
    return _map_tensors(targets, lambda tensor: moved[id(tensor)] if id(tensor) in moved else tensor.to(device))


def _map_tensors(targets: Any, function: Callable[[Tensor], Tensor]) -> Any:
    def visit(value: Any) -> Any:
        if isinstance(value, Tensor):
            return function(value)
        return type(value)(function(value.tensor), clone=False) if is_box_type(value) else value

    if isinstance(targets, dict):
        return {key: visit(value) for key, value in targets.items()}
    return [map_fields(sample, visit) if isinstance(sample, BaseDataElement) else sample for sample in targets]
