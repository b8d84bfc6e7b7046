"""Find where a user's hook or dataset may get at the steps of a pipeline, which a conversion replaces.

The rule goes by names alone: code that names both the way to a dataset and its steps may change them. That code is the
class's methods, and all of the user's code that they name in turn. What it would do with the steps is not analysed.
"""

from __future__ import annotations

import dis
import inspect
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from importlib import import_module
from importlib.util import find_spec
from os.path import normcase
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from mmengine.dataset import BaseDataset
from mmengine.hooks import Hook
from mmengine.model import BaseModel

from .._utils import pairwise, qualified_name

TRUSTED_HOOKS = 'trusted_hooks'
"""The setting of a config that lists the classes whose code is taken to leave the steps alone."""

_IN_MODELS_AND_HOOKS = (
    'batch_augments',
    'switch_pipeline',
    'switch_epoch',
    'new_train_pipeline_cfg',
    'num_last_epochs',
    'skip_type_keys',
)
_STEPS = ('pipeline', 'update_skip_type_keys', *_IN_MODELS_AND_HOOKS)
_TO_TRAINING = ('train_dataloader', 'train_loop', '_train_loop', *_IN_MODELS_AND_HOOKS)
TO_VALIDATION = ('val_dataloader', 'val_loop', '_val_loop')
_HOSTS = ('mmbatch', 'mmcv', 'mmdet', 'mmengine', 'mmpose', 'mmpretrain', 'mmseg', 'mmyolo')
_LIBRARIES = tuple(map(normcase, [sysconfig.get_path('stdlib'), *site.getsitepackages(), site.getusersitepackages()]))
_KNOWN = {
    # Stock classes that put a whole pipeline in place, or turn steps off by name, which the converter allows for.
    'mmdet.MultiImageMixDataset',
    'mmdet.PipelineSwitchHook',
    'mmdet.YOLOXModeSwitchHook',
    'mmpose.YOLOXPoseModeSwitchHook',
    'mmpretrain.SwitchRecipeHook',
    'mmseg.MultiImageMixDataset',
    'mmyolo.YOLOXModeSwitchHook',
    # Stock hooks that read the dataset or run the loader.
    'mmpretrain.ClassNumCheckHook',
    'mmpretrain.EMAHook',
    'mmpretrain.PreciseBNHook',
    'mmpretrain.SetAdaptiveMarginsHook',
}


def trusted_in(settings: Any) -> list[str]:
    """Return the classes that a config trusts to leave the steps alone."""
    names = settings.get(TRUSTED_HOOKS) or []
    return [names] if isinstance(names, str) else list(names)


def _methods(kind: Any) -> Iterator[tuple[str, FunctionType]]:
    """Yield the methods that a class has from others than mmengine, mmbatch and the known stock classes."""
    for base in getattr(kind, '__mro__', ()):
        if qualified_name(base) in _KNOWN or qualified_name(base).startswith(('mmengine.', 'mmbatch.')):
            continue
        for name, member in vars(base).items():
            function = getattr(member, 'fget', None) or getattr(member, '__func__', member)
            function = inspect.unwrap(function) if isinstance(function, FunctionType) else None
            if isinstance(function, FunctionType) and name != '__repr__':
                yield name, function


def has_own_code(kind: Any) -> bool:
    """Tell whether a class has methods from others than mmengine, mmbatch and the known stock classes."""
    return any(_methods(kind))


class _Use(NamedTuple):
    """A name or a text in a function's code."""

    name: str
    action: str
    """'call', 'set', 'import' or 'read'."""
    is_of_self: bool
    place: str


def _uses(code: CodeType) -> Iterator[_Use]:
    starts = dict(dis.findlinestarts(code))
    line = code.co_firstlineno
    before = ''
    for each, following in pairwise(dis.get_instructions(code)):
        line = starts.get(each.offset) or line
        is_keyword = 'FAST' in following.opname and following.argval == each.argval  # As in f(a=a, **more).
        if isinstance(each.argval, CodeType):  # A comprehension, or a function within this one.
            yield from _uses(each.argval)
        elif isinstance(each.argval, str) and 'FAST' not in each.opname and not (is_keyword and 'CONST' in each.opname):
            is_call = each.opname == 'LOAD_METHOD' or 'NULL|self' in each.argrepr
            action = 'call' if is_call else {'STORE_ATTR': 'set', 'IMPORT_NAME': 'import'}.get(each.opname, 'read')
            yield _Use(each.argval, action, before == 'self', f'{code.co_filename}:{line}')
        before = each.argrepr.rpartition(' ')[2]


def _is_users(module: str, kind: Any) -> bool:
    """Tell whether a module is the user's: in the package of ``kind``, or outside the installed libraries."""
    package = module.partition('.')[0]
    if not package or package in _HOSTS:
        return False
    spec = getattr(sys.modules[package], '__spec__', None) if package in sys.modules else find_spec(package)
    origin = normcase(getattr(spec, 'origin', None) or '')
    return package == kind.__module__.partition('.')[0] or not origin.startswith((*_LIBRARIES, 'built-in', 'frozen'))


def _subclasses(base: Any) -> list[type]:
    return [each for direct in base.__subclasses__() for each in (direct, *_subclasses(direct))]


def _named_functions(function: FunctionType, uses: list[_Use], kind: Any) -> Iterator[FunctionType]:
    """Yield the user's functions that ``function`` names: in modules and classes, and on datasets and models."""
    names = {use.name for use in uses if not use.name.startswith('__')}
    holders = [function.__globals__, inspect.getclosurevars(function).nonlocals]
    package = function.__globals__.get('__package__')
    for name in (use.name for use in uses if use.action == 'import'):
        for module in (f'{package}.{name}'.rstrip('.'), name) if package else (name,):  # It may be relative.
            try:
                holders += [vars(import_module(module))] if _is_users(module, kind) else []
            except ImportError:
                continue
    for holder in holders:  # The list grows as modules are found.
        for value in (holder[name] for name in names if name in holder):
            if inspect.ismodule(value):
                is_new = not any(vars(value) is each for each in holders)
                holders += [vars(value)] if is_new and _is_users(value.__name__, kind) else []
            elif isinstance(value, FunctionType):
                inner = inspect.unwrap(value)
                yield from [inner] if inspect.isfunction(inner) and _is_users(inner.__module__ or '', kind) else []
            else:  # A class, or an object of one.
                owner = value if isinstance(value, type) else type(value)
                yield from (each for _, each in _methods(owner) if _is_users(each.__module__ or '', kind))
    for owner in (kind, *_subclasses(BaseDataset), *_subclasses(BaseModel)):
        if _is_users(owner.__module__, kind):
            yield from (each for name, each in _methods(owner) if name in names and _is_users(each.__module__, kind))


def find_step_access(kind: Any, ways: Collection[str] = _TO_TRAINING, switches: bool = False) -> str | None:
    """Return ``file:line`` of a place at which the class ``kind`` may get at the steps, or None if there is none.

    Args:
        ways: The attributes that lead to the steps.
        switches: Let the class put another whole pipeline in place, and turn steps off by name.
    """
    is_hook = isinstance(kind, type) and issubclass(kind, Hook)
    # A dataset's further methods run only if something names them.
    functions = [
        each for name, each in _methods(kind) if is_hook or name == '__getitem__' or hasattr(BaseDataset, name)
    ]
    uses: list[_Use] = []
    for function in functions:  # The list grows as functions are found.
        own = list(_uses(function.__code__))
        is_hooks_method = is_hook and any(function is each for _, each in _methods(kind))
        uses += [use for use in own if not (is_hooks_method and use.is_of_self)]
        functions += [each for each in dict.fromkeys(_named_functions(function, own, kind)) if each not in functions]

    harmless = {('pipeline', 'call')}
    if switches:
        harmless |= {('pipeline', 'set'), ('update_skip_type_keys', 'call')}
    places = [use.place for use in uses if use.name in _STEPS and (use.name, use.action) not in harmless]
    return places[0] if places and any(use.name in ways for use in uses) else None
