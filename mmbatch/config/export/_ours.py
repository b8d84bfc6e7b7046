"""Tell which parts of a config need mmbatch."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from mmengine.registry import DATA_SAMPLERS, DATASETS, FUNCTIONS, HOOKS, METRICS, MODELS, TASK_UTILS, TRANSFORMS

from ..._utils import configs_in, resolve, short_type_name, type_name

_REGISTRIES = (MODELS, TRANSFORMS, DATASETS, HOOKS, METRICS, DATA_SAMPLERS, TASK_UTILS)
# What mmbatch patches in these, they do without elsewhere.
_HOSTS = ('builtins', 'torch', 'torchvision', 'mmengine', 'mmcv', 'mmdet', 'mmyolo', 'yolo_world')


class NotStock(Exception):
    """Raised with the reason why a part of a config can't do without mmbatch."""


def our_name(config: Any) -> str | None:
    """Return the name of the class if ``config`` names one of mmbatch's as such, and else None."""
    return short_type_name(config) if isinstance(config, dict) and type_name(config).startswith('mmbatch.') else None


def imports_mmbatch(module_name: str) -> bool:
    """Tell whether an imported module is mmbatch's, or has something of it, itself or in its package."""
    if _package(module_name) in _HOSTS:
        return False
    modules = [module for name, module in sys.modules.copy().items() if f'{name}.'.startswith(f'{module_name}.')]
    return _package(module_name) == 'mmbatch' or any(
        _is_from_mmbatch(value) for module in modules for value in vars(module).values()
    )


def is_from_host(config: dict[str, Any], scope: str | None) -> bool:
    """Tell whether ``config`` names a class of mmdet's, or of another of the packages that mmbatch plugs into."""
    return _package(getattr(_kind_of(config, scope), '__module__', None) or '') in _HOSTS


def refuse_ours(value: Any, scope: str | None) -> None:
    """Raise ``NotStock`` at the first config within ``value`` whose class can't be imported without mmbatch."""
    for config in configs_in(value):
        kind = _kind_of(config, scope)
        modules = [getattr(each, '__module__', None) or '' for each in getattr(kind, '__mro__', [kind])]
        if our_name(config) or _is_our_module(modules[0]):
            raise NotStock(f"{type_name(config)} is mmbatch's own, and mmdet has nothing like it")
        if _package(modules[0]) not in (*_HOSTS, 'mmbatch') and any(map(imports_mmbatch, filter(None, modules))):
            raise NotStock(f'{type_name(config)} is from {modules[0]}, which imports mmbatch')


def _kind_of(config: dict[str, Any], scope: str | None) -> Any:
    """Return the class or function that ``config`` names, in whichever registry it is."""
    # The toolboxes have no registry of functions of their own, and mmengine warns if one is looked for.
    function = FUNCTIONS.module_dict.get(type_name(config))
    return next(filter(None, (resolve(registry, config, scope) for registry in _REGISTRIES)), function)


def _package(module_name: str) -> str:
    return module_name.partition('.')[0]


def _is_our_module(name: str) -> bool:
    """Tell whether a module is mmbatch's. The stand-ins for mmcv's ops don't count, as their users import mmcv."""
    return _package(name) == 'mmbatch' and not name.startswith('mmbatch._utils._mmcv_ops')


def _is_from_mmbatch(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, '__module__', None)
    is_our_registry = getattr(type(value), '__name__', '') == 'Registry' and value.scope == 'mmbatch'
    return is_our_registry or (isinstance(name, str) and _is_our_module(name))
