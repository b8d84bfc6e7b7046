"""Changes to a config, as data: ``--fast`` applies them, and ``convert`` writes them down."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mmengine.config import Config

from ._walk import Address, plain_copy


class Edit(NamedTuple):
    """Assign ``value`` at ``address``. In a list, a slice stands for that part of the list which is there now."""

    address: Address
    value: Any


def settings_of(cfg: Config) -> dict[str, Any]:
    """A copy of ``cfg`` in plain containers, none of them shared. Nothing that a lazy config names gets imported."""
    return plain_copy(cfg._cfg_dict)


def value_at(settings: Any, address: Address) -> Any:
    return functools.reduce(operator.getitem, address, settings)


def edited(settings: dict[str, Any], edits: Iterable[Edit]) -> dict[str, Any]:
    """A copy of ``settings`` with the changes."""
    settings = plain_copy(settings)
    for address, value in edits:
        holder = value_at(settings, address[:-1])
        key = address[-1]
        if isinstance(value, list):
            items: list[Any] = []
            for item in value:
                items += holder[key][item] if isinstance(item, slice) else [item]
            value = items
        holder[key] = plain_copy(value)
    return settings


def apply_edits(cfg: Config, edits: Sequence[Edit]) -> None:
    """Change ``cfg`` in place."""
    settings = edited(settings_of(cfg), edits)
    for key in dict.fromkeys(edit.address[0] for edit in edits):
        cfg[key] = settings[key]
