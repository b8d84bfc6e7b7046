"""Find the datasets and metrics that a config builds, with their classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mmengine.registry import Registry

from ..config import Address, resolve, scope_of


class Part(NamedTuple):
    address: Address
    config: dict[str, Any]
    scope: str | None
    kind: Any
    """Its class, or None if that can't be told here."""


def parts_at(
    address: Address, value: Any, scope: str | None, registry: Registry, keys: Sequence[str]
) -> Iterator[Part]:
    """``value``, which is a config or a list of them, and all that those wrap under one of ``keys``."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from parts_at((*address, index), item, scope, registry, keys)
    elif isinstance(value, dict):
        scope = scope_of(value, scope)
        wrapped = [key for key in keys if key in value]
        if 'type' in value and not wrapped:
            yield Part(address, value, scope, resolve(registry, value, scope))
        for key in wrapped:
            yield from parts_at((*address, key), value[key], scope, registry, keys)
