"""Let a ``Batch`` pin itself. Before 2.11, torch's loader takes any mapping apart without asking for its method.

This module can go with the support for torch 2.10.
"""

from __future__ import annotations

from typing import Any

from torch.utils.data._utils import pin_memory as stock_module

from .._utils import TORCH
from ..collate import Batch

_stock_pin = stock_module.pin_memory


def _pin(data: Any, *args: Any, **kwargs: Any) -> Any:
    return data.pin_memory() if isinstance(data, Batch) else _stock_pin(data, *args, **kwargs)


def install() -> None:
    """Everything but a ``Batch`` is pinned as before."""
    if TORCH < (2, 11):
        stock_module.pin_memory = _pin
