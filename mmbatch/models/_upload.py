"""Move a batch's targets to the model's device, in one copy for each dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from .._versions import zip_strict
from ..structures import CroppedMasks, is_box_type, map_fields
from ..transport import Pool, send_all

_BITS = Pool()


def goes_as_bits(masks: CroppedMasks) -> bool:
    """Whether ``upload`` takes the masks as they are. A user's own subclass of ``BitmapMasks`` must stay what it is."""
    container = masks.container
    is_stock = container.__name__ == 'BitmapMasks' and container.__module__.startswith('mmdet.')
    return (container is Tensor or is_stock) and masks.is_binary


def upload(targets: Any, device: torch.device) -> Any:
    """Return a list of samples, or a flat dict, with its tensors on ``device``. Metainfo stays on the host."""
    on_host: dict[int, Tensor] = {}

    def gather(value: Any) -> Any:
        if isinstance(value, Tensor):
            on_host[id(value)] = value
        elif isinstance(value, CroppedMasks):
            bits = _BITS.empty(value.bits_shape, torch.uint8)
            value.write_bits(bits.numpy())
            on_host[id(value)] = bits
        elif is_box_type(value):
            on_host[id(value)] = value.tensor
        return value

    def replace(value: Any) -> Any:
        if id(value) not in on_device:
            return value.to(device) if hasattr(value, 'to') else value
        tensor = on_device[id(value)]
        if isinstance(value, Tensor):
            return tensor
        if isinstance(value, CroppedMasks):
            return value.on_device(tensor)
        return type(value)(tensor, clone=False)

    _map_values(targets, gather)
    on_device = dict(zip_strict(on_host, send_all(list(on_host.values()), device)))
    return _map_values(targets, replace)


def _map_values(targets: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(targets, dict):
        return {key: function(value) for key, value in targets.items()}
    return [map_fields(sample, function) if isinstance(sample, BaseDataElement) else sample for sample in targets]
