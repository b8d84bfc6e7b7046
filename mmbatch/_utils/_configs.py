"""Go through configs and dataset wrappers, and tell which class a ``type`` stands for.

A walk imports nothing that a lazy config names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Tuple

from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.registry import Registry

KeyPath = Tuple[Any, ...]
"""Keys and indices from the top of a config."""


def walk(value: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield ``value`` and all within it, each with its key path. A container comes before its items."""
    yield key_path, value
    if isinstance(value, dict):
        for key, item in list(dict.items(value)):  # The caller may add keys.
            yield from walk(item, (*key_path, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from walk(item, (*key_path, index))


def walk_dicts(value: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """Yield every dict in ``value``, outermost first, with the keys and indices that lead to it."""
    return ((path, part) for path, part in walk(value, key_path) if isinstance(part, dict))


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict in ``value``, outermost first."""
    return (part for _, part in walk_dicts(value))


def configs_in(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict with a ``type`` in ``value``, outermost first."""
    return (part for part in dicts_in(value) if 'type' in part)


def wrapped_datasets(dataset: Any) -> dict[KeyPath, Any]:
    """Return the datasets that a wrapper holds directly, by their key paths from it. It may be a config, or built."""
    # Not getattr, since some wrappers pass unknown attributes on to what they wrap.
    parts = dataset if isinstance(dataset, dict) else getattr(dataset, '__dict__', {})
    found: dict[KeyPath, Any] = {('dataset',): parts.get('dataset')}
    if isinstance(parts.get('datasets'), (list, tuple)):
        found.update({('datasets', index): part for index, part in enumerate(parts['datasets'])})
    # A dataset of the user's own may keep its name or its records under these names.
    no_dataset = (str, list) if isinstance(dataset, dict) else (str, list, dict)
    return {path: part for path, part in found.items() if part is not None and not isinstance(part, no_dataset)}


def walk_datasets(dataset: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield a dataset, or its config, and all that it wraps, each with its key path. Wrappers come first."""
    if dataset is not None:
        yield key_path, dataset
        for path, inner in wrapped_datasets(dataset).items():
            yield from walk_datasets(inner, (*key_path, *path))


def datasets_in(dataset: Any) -> list[Any]:
    """Return a dataset, or its config, and all that it wraps. Wrappers come first."""
    return [part for _, part in walk_datasets(dataset)]


def innermost_datasets(dataset: Any) -> list[Any]:
    """Return the datasets that read files, within any wrappers. Given a config, return their configs."""
    return [part for part in datasets_in(dataset) if not wrapped_datasets(part)]


def plain_copy(value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """Return ``value`` in new, plain containers. All else is shared, or is passed through ``leaf``."""
    if isinstance(value, dict):
        return {key: plain_copy(item, leaf) for key, item in dict.items(value)}
    if type(value) in (list, tuple):
        return type(value)(plain_copy(item, leaf) for item in value)
    return value if leaf is None else leaf(value)


def scope_of(config: Mapping[str, Any], outer: str | None) -> str | None:
    """Return the scope in which ``config`` and all within it is built."""
    return config.get('_scope_') or outer


def _type_of(config: Any) -> Any:
    return config.get('type') if isinstance(config, Mapping) else config


def without(config: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Return a shallow copy of ``config`` that lacks ``keys``."""
    return {key: value for key, value in config.items() if key not in keys}


def arguments_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that the class gets when ``config`` is built."""
    return without(config, ('type', '_scope_'))


def resolve(registry: Registry, config: Any, scope: str | None) -> Any:
    """Return the class or function that ``registry`` would build ``config`` with, or None if it is unknown here."""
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
    """Return the package and the name of a class, as in ``mmdet.Resize``, whatever name it is registered under."""
    if not hasattr(target, '__name__'):
        return ''
    package = (target.__module__ or '').partition('.')[0]
    return f'{package}.{target.__name__}'


def ancestry(kind: Any) -> list[str]:
    """Return the qualified names of a class and of its bases."""
    return [qualified_name(base) for base in getattr(kind, '__mro__', ())]


def type_name(config: Any) -> str:
    """Return the type of a config as the user wrote it."""
    kind = _type_of(config)
    if isinstance(kind, (str, LazyObject, LazyAttr)):
        return str(kind)
    return getattr(kind, '__name__', repr(kind))


def short_type_name(config: Any) -> str:
    """Return the type of a config as the user wrote it, without its package."""
    return type_name(config).rpartition('.')[2]
