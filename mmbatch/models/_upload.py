"""Move a batch's targets to the model's device, in one copy for each dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from .._versions import zip_strict
from ..structures import PackedMasks, is_box_type, map_fields
from ..transport import send_all
from ._bits import unpack


def upload(targets: Any, device: torch.device) -> Any:
    """Return a list of samples, or a flat dict, with its tensors on ``device``. Metainfo stays on the host."""
    tensors: dict[int, Tensor] = {}

    def gather(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[id(value)] = value
        elif isinstance(value, PackedMasks):
            tensors[id(value)] = torch.from_numpy(value.data)
        elif is_box_type(value):
            tensors[id(value)] = value.tensor
        return value

    def replace(value: Any) -> Any:
        if id(value) not in moved:
            return value.to(device) if hasattr(value, 'to') else value
        tensor = moved[id(value)]
        if isinstance(value, PackedMasks):
            return _on_device(value, tensor)
        return tensor if isinstance(value, Tensor) else type(value)(tensor, clone=False)

    _map_values(targets, gather)
    moved = dict(zip_strict(tensors, send_all(list(tensors.values()), device)))
    return _map_values(targets, replace)


def _map_values(targets: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(targets, dict):
        return {key: function(value) for key, value in targets.items()}
    return [map_fields(sample, function) if isinstance(sample, BaseDataElement) else sample for sample in targets]


def _on_device(masks: PackedMasks, bits: Tensor) -> Any:
    """Return ``masks`` in their container, given a copy of their data on the device."""
    if masks.container is Tensor:
        return unpack(bits, masks.size[1], torch.bool if masks.dtype == np.bool_ else torch.uint8)
    from ._device_masks import DeviceMasks

    return DeviceMasks.of(masks, bits)
