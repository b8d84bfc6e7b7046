"""Which class a ``type`` in a config stands for. The same word means different classes in different scopes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.registry import Registry


def scope_of(config: Mapping[str, Any], outer: str | None) -> str | None:
    """The scope in which ``config`` and all that it holds is built."""
    return config.get('_scope_') or outer


def _type_of(config: Any) -> Any:
    return config.get('type') if isinstance(config, Mapping) else config


def without(config: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in keys}


def arguments_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the class gets when ``config`` is built."""
    return without(config, ('type', '_scope_'))


def resolve(registry: Registry, config: Any, scope: str | None) -> Any:
    """The class or function that ``registry`` would build ``config`` with, or None if that can't be told here."""
    kind = _type_of(config)
    scope = scope_of(config, scope) if isinstance(config, Mapping) else None
    try:
        if isinstance(kind, (LazyObject, LazyAttr)):
            return kind.build()
        if not isinstance(kind, str):
            return kind
        if scope is None:
            return registry.get(kind)
        with registry.switch_scope_and_registry(scope) as scoped:
            return scoped.get(kind)
    except ImportError:
        return None


def origin(target: Any) -> str:
    """Package and name, as in ``mmdet.Resize``. A subclass, or a class registered under another's name, has its own."""
    if not hasattr(target, '__name__'):
        return ''
    package = (target.__module__ or '').partition('.')[0]
    return f'{package}.{target.__name__}'


def ancestry(kind: Any) -> list[str]:
    """The origins of a class and of its bases."""
    return [origin(base) for base in getattr(kind, '__mro__', ())]


def label(config: Any) -> str:
    """The type as the user wrote it."""
    kind = _type_of(config)
    if isinstance(kind, (str, LazyObject, LazyAttr)):
        return str(kind)
    return getattr(kind, '__name__', repr(kind))


def short_label(config: Any) -> str:
    """The type as the user wrote it, without its package."""
    return label(config).rpartition('.')[2]
