"""Go through a config, and tell which class a ``type`` stands for. Nothing that a lazy config names gets imported by a walk."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Tuple

from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.registry import Registry

KeyPath = Tuple[Any, ...]
"""Keys and indices from the top of a config."""


def walk(value: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """``value`` and all within it, each with its address. A container comes before its items."""
    yield key_path, value
    if isinstance(value, dict):
        for key, item in list(dict.items(value)):  # The caller may add keys.
            yield from walk(item, (*key_path, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from walk(item, (*key_path, index))


def walk_dicts(value: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """Every dict in ``value``, outermost first, with the keys and indices that lead to it."""
    return ((path, part) for path, part in walk(value, key_path) if isinstance(part, dict))


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict in ``value``, outermost first."""
    return (part for _, part in walk_dicts(value))


def configs_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict with a ``type`` in ``value``, outermost first."""
    return (part for part in dicts_in(value) if 'type' in part)


def plain_copy(value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """``value`` in new, plain containers. All else is shared, or replaced by what ``leaf`` makes of it."""
    if isinstance(value, dict):
        return {key: plain_copy(item, leaf) for key, item in dict.items(value)}
    if type(value) in (list, tuple):
        return type(value)(plain_copy(item, leaf) for item in value)
    return value if leaf is None else leaf(value)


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


def qualified_name(target: Any) -> str:
    """Package and name, as in ``mmdet.Resize``. A subclass, or a class registered under another's name, has its own."""
    if not hasattr(target, '__name__'):
        return ''
    package = (target.__module__ or '').partition('.')[0]
    return f'{package}.{target.__name__}'


def ancestry(kind: Any) -> list[str]:
    """The origins of a class and of its bases."""
    return [qualified_name(base) for base in getattr(kind, '__mro__', ())]


def type_name(config: Any) -> str:
    """The type as the user wrote it."""
    kind = _type_of(config)
    if isinstance(kind, (str, LazyObject, LazyAttr)):
        return str(kind)
    return getattr(kind, '__name__', repr(kind))


def short_type_name(config: Any) -> str:
    """The type as the user wrote it, without its package."""
    return type_name(config).rpartition('.')[2]
