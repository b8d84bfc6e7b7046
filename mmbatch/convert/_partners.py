"""Which images a stock mosaic or mixup mixes in, so that its twin can be given the same."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from mmengine.registry import TRANSFORMS

from ..config import label, resolve, scope_of

NOWHERE = -1


def _meaning(value: Any, scope: str | None) -> Any:
    """A form in which configs are equal if they build the same, however their types are spelt."""
    if isinstance(value, dict):
        inner = scope_of(value, scope)
        kind = (resolve(TRANSFORMS, value, scope) or label(value)) if 'type' in value else None
        return kind, {key: _meaning(item, inner) for key, item in value.items() if key not in ('type', '_scope_')}
    return [_meaning(item, scope) for item in value] if isinstance(value, (list, tuple)) else repr(value)


def loads_partners(kind: Any) -> bool:
    """Whether a stock class takes a ``pre_transform``, as mmyolo's and YOLO-World's do."""
    return 'pre_transform' in inspect.signature(kind).parameters


def shared_steps(step: dict[str, Any], scope: str | None, earlier: Sequence[Any], earlier_scope: str | None) -> int:
    """How many of the ``earlier`` steps make an image what ``pre_transform`` makes it, or else ``NOWHERE``."""
    own = _meaning(step.get('pre_transform') or (), scope_of(step, scope))
    return len(own) if own and own == _meaning(earlier[: len(own)], earlier_scope) else NOWHERE
