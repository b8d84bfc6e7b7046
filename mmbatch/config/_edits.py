"""Changes to a config, as data: ``--fast`` applies them, and ``convert`` writes them down."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Tuple

from mmengine.config import Config

Address = Tuple[Any, ...]
"""Keys and indices from the top of a config."""


class Edit(NamedTuple):
    """Assign ``value`` at ``address``. In a list, a slice stands for that part of the list which is there now."""

    address: Address
    value: Any


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in dict.items(value)}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def settings_of(cfg: Config) -> dict[str, Any]:
    """A copy of ``cfg`` in plain containers, none of them shared. Nothing that a lazy config names gets imported."""
    return _plain(cfg._cfg_dict)


def value_at(settings: Any, address: Address) -> Any:
    return functools.reduce(operator.getitem, address, settings)


def edited(settings: dict[str, Any], edits: Iterable[Edit]) -> dict[str, Any]:
    """A copy of ``settings`` with the changes."""
    settings = _plain(settings)
    for address, value in edits:
        holder = value_at(settings, address[:-1])
        if isinstance(value, list):
            parts = (holder[address[-1]][item] if isinstance(item, slice) else [item] for item in value)
            value = [item for part in parts for item in part]
        holder[address[-1]] = _plain(value)
    return settings


def apply_edits(cfg: Config, edits: Sequence[Edit]) -> None:
    """Change ``cfg`` in place."""
    settings = edited(settings_of(cfg), edits)
    for key in dict.fromkeys(edit.address[0] for edit in edits):
        cfg[key] = settings[key]
