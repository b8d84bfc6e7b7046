"""Which class a ``type`` in a config stands for. The same word means different classes in different scopes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.registry import Registry


def scope_of(config: Mapping[str, Any], outer: str | None) -> str | None:
    """The scope in which ``config`` and all that it holds is built."""
    return config.get('_scope_') or outer


def resolve(registry: Registry, config: Any, scope: str | None) -> Any:
    """The class or function that ``registry`` would build ``config`` with, or None if that can't be told here."""
    kind = config.get('type') if isinstance(config, Mapping) else config
    try:
        if isinstance(kind, (LazyObject, LazyAttr)):
            return kind.build()
        if not isinstance(kind, str):
            return kind
        if not isinstance(config, Mapping) or (scope := scope_of(config, scope)) is None:
            return registry.get(kind)
        with registry.switch_scope_and_registry(scope) as scoped:
            return scoped.get(kind)
    except ImportError:
        return None


def origin(target: Any) -> str:
    """Package and name, as in ``mmdet.Resize``. A subclass, or a class registered under another's name, has its own."""
    if not hasattr(target, '__name__'):
        return ''
    return f'{target.__module__.partition(".")[0]}.{target.__name__}'


def label(config: Any) -> str:
    """The type as the user wrote it."""
    kind = config.get('type') if isinstance(config, Mapping) else config
    return str(kind) if isinstance(kind, (str, LazyObject, LazyAttr)) else getattr(kind, '__name__', repr(kind))
