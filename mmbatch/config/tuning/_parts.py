"""The steps, schedulers and hooks of a config with all their arguments, and the changes that a flag makes to them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Iterator
from typing import Any

from mmengine.registry import MODELS, TASK_UTILS, TRANSFORMS, Registry

from ..._utils import InputError, KeyPath, ancestry, arguments_of, resolve, short_type_name, type_name, walk, walk_dicts
from .._edits import dotted, is_within, scope_at, value_at

_HOSTS = ('mmbatch', 'mmcv', 'mmdet', 'mmengine', 'mmpose', 'mmpretrain', 'mmseg', 'mmyolo', 'yolo_world')
_PIPELINES = re.compile(r'.*pipeline.*|(.*_)?transforms?|batch_augments|batch_shapes_cfg')
TRAINING = ('train_dataloader', 'custom_hooks', 'default_hooks', 'model', 'data_preprocessor')
"""The top-level keys under which the steps of training stand."""


class Part:
    """A dict with a ``type`` in a config. ``arguments`` has the defaults of its class too."""

    def __init__(self, settings: dict[str, Any], key_path: KeyPath, *registries: Registry) -> None:
        self.key_path = key_path
        self.config = value_at(settings, key_path)
        scope = scope_at(settings, key_path)
        self.kind: Any = next(filter(None, (resolve(registry, self.config, scope) for registry in registries)), None)
        lineage = [name.partition('.') for name in ancestry(self.kind)]
        self.is_stock = not lineage or lineage[0][0] in _HOSTS
        # An unregistered name, as within an Albu step, stands for itself.
        self.stock_names = [name for package, _, name in lineage if package in _HOSTS] if lineage else [self.name]
        self.arguments = {**_defaults(self.kind), **arguments_of(self.config)}

    @property
    def name(self) -> str:
        return short_type_name(self.config)

    def is_a(self, pattern: str) -> bool:
        """Tell whether the name of its class, or of a stock class that it derives from, matches ``pattern``."""
        return any(re.fullmatch(pattern, name) for name in self.stock_names)

    def inherits(self, argument: str) -> bool:
        """Tell whether an argument is one of a stock class that its class derives from."""
        bases = [base for base in self.kind.__mro__ if base.__module__.partition('.')[0] in _HOSTS]
        return any(argument in inspect.signature(base.__init__).parameters for base in bases)


def _defaults(kind: Any) -> dict[str, Any]:
    """Return the defaults of a constructor, with those of the constructors that it passes its other keywords to."""
    defaults: dict[str, Any] = {}
    for base in getattr(kind, '__mro__', ())[:-1]:
        if '__init__' in vars(base):
            parameters = inspect.signature(base.__init__).parameters.values()
            defaults = {
                **{each.name: each.default for each in parameters if each.default is not each.empty},
                **defaults,
            }
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                break
    return defaults


def is_in_a_pipeline(key_path: KeyPath) -> bool:
    return any(_PIPELINES.fullmatch(str(key)) for key in key_path)


def largest_number(value: Any) -> float:
    """Return the largest magnitude in a number or in nested lists of them. Dicts are parts of their own."""
    if isinstance(value, (list, tuple)):
        return max(map(largest_number, value), default=0)
    return abs(value) if type(value) in (int, float) else 0


class Changes:
    """Changes ``settings`` in place for one flag, except where ``--cfg-options`` has set the dotted keys ``given``."""

    def __init__(self, flag: str, settings: dict[str, Any], given: Collection[str]) -> None:
        self.flag = flag
        self.settings = settings
        self.lines: dict[str, None] = {}
        self.given = given
        self.any_made = False
        self._unknown: list[str] = []

    def parts(self, keys: Collection[str], registry: Registry) -> list[Part]:
        """Return the parts that these top-level keys list, such as the hooks, without the parts within them."""
        return [Part(self.settings, key_path, registry) for key_path in self._typed(keys) if len(key_path) <= 2]

    def steps(self, *keys: str) -> list[Part]:
        """Return the steps, batch augments and batch shapes under these top-level keys."""
        key_paths = filter(is_in_a_pipeline, self._typed(keys))
        return [Part(self.settings, key_path, TRANSFORMS, MODELS, TASK_UTILS) for key_path in key_paths]

    def _typed(self, keys: Collection[str]) -> list[KeyPath]:
        return [path for key in keys for path, part in walk_dicts(self.settings.get(key), (key,)) if 'type' in part]

    def in_model(self, pattern: str) -> Iterator[tuple[KeyPath, Any]]:
        """Yield the model's settings whose keys match ``pattern``, outside its preprocessor."""
        for key_path, value in walk(self.settings.get('model'), ('model',)):
            if re.fullmatch(pattern, str(key_path[-1])) and 'data_preprocessor' not in key_path:
                yield key_path, value

    def is_given(self, key_path: KeyPath) -> bool:
        return is_within(key_path, self.given)

    def set(self, key_path: KeyPath, value: Any, default: Any = None) -> None:
        """Change a setting, and add a line about it. ``default`` is what counts while it is absent."""
        parent = value_at(self.settings, key_path[:-1])
        key = key_path[-1]
        old = parent.get(key, default)
        if old == value:
            return
        is_part = 'type' in parent and (key_path[0] not in ('model', 'train_cfg') or is_in_a_pipeline(key_path))
        name = f'{short_type_name(parent)}.{key}' if is_part else dotted(key_path)
        if self.is_given(key_path):
            self.say(f'{name}: stays {_shown(old)}, by --cfg-options')
        else:
            parent[key] = value
            self.any_made = True
            self.say(f'{name}: {_shown(old)} -> {_shown(value)}')

    def set_argument(self, part: Part, key: str, value: Any) -> None:
        self.set((*part.key_path, key), value, part.arguments.get(key))

    def require(self, key_path: KeyPath, value: Any) -> None:
        """Stop if ``--cfg-options`` gives another value to the very setting that the flag stands for."""
        if self.is_given(key_path) and value_at(self.settings, key_path) != value:
            raise InputError(f'{self.flag} and --cfg-options both set {dotted(key_path)}. Leave out one of the two.')

    def say(self, line: str) -> None:
        self.lines[line] = None

    def note_unknown(self, key_path: KeyPath, value: Any) -> None:
        """Note a setting that may have to follow the flag, by a rule that isn't known."""
        if not self.is_given(key_path):
            parent = value_at(self.settings, key_path[:-1])
            owner = f'  (of {type_name(parent)})' if 'type' in parent else ''
            self._unknown.append(f'{dotted(key_path)}={str(value).replace(", ", ",")}{owner}')

    def refuse_unknown(self, subject: str) -> None:
        if self._unknown:
            raise InputError(
                f'{self.flag} cannot tell whether these settings depend on {subject}, or how. Add each to '
                '--cfg-options with the value that it should have, be it the same. They are now:\n    '
                + '\n    '.join(self._unknown)
            )


def _shown(value: Any) -> str:
    if isinstance(value, list) and len(value) > 3:
        return f'[{value[0]}, ..., {value[-1]}]'
    if isinstance(value, dict):
        return type_name(value)
    return f'{value:g}' if isinstance(value, float) else str(value)
