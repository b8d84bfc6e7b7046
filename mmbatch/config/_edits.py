"""Read, compare and change the settings of a config by their key paths.

An ``Edit`` is a change as data, so that ``--fast`` can apply it and ``convert`` can write it down.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Dict, NamedTuple

from mmengine.config import Config

from .._utils import KeyPath, plain_copy, scope_of

RUNNER_KEYS = (
    'default_scope',
    'custom_imports',
    'runner_type',
    'coco_folder',
    'model',
    'data_preprocessor',
    *(f'{split}_{part}' for split in ('test', 'val') for part in ('dataloader', 'evaluator', 'cfg')),
    'tta_model',
    'tta_pipeline',
    'train_dataloader',
    'train_cfg',
    'strategy',
    'optim_wrapper',
    'param_scheduler',
    'auto_scale_lr',
    'custom_hooks',
    'default_hooks',
    'env_cfg',
    'randomness',
    'log_level',
    'log_processor',
    'visualizer',
    'model_wrapper_cfg',
    'find_unused_parameters',
    'sync_bn',
    'activation_checkpointing',
    'efficient_conv_bn_eval',
    'compile',
    'work_dir',
    'experiment_name',
    'load_from',
    'resume',
    'launcher',
)
"""The settings at the top of a config that a run reads. All others only served to write these."""

FlatSettings = Dict[KeyPath, Any]
"""Single settings, by their key paths."""


class Edit(NamedTuple):
    """Assign ``value`` at ``key_path``. In a list, a slice stands for that part of the list which is there now."""

    key_path: KeyPath
    value: Any


def settings_of(cfg: Config) -> dict[str, Any]:
    """Return a copy of ``cfg`` in plain, unshared containers. Nothing that a lazy config names gets imported."""
    return plain_copy(cfg._cfg_dict)


def value_at(settings: Any, key_path: KeyPath) -> Any:
    return functools.reduce(operator.getitem, key_path, settings)


def edited(settings: dict[str, Any], edits: Iterable[Edit]) -> dict[str, Any]:
    """Return a copy of ``settings`` with the edits made."""
    settings = plain_copy(settings)
    for key_path, value in edits:
        parent = value_at(settings, key_path[:-1])
        key = key_path[-1]
        if isinstance(value, list):
            items: list[Any] = []
            for item in value:
                items += parent[key][item] if isinstance(item, slice) else [item]
            value = items
        parent[key] = plain_copy(value)
    return settings


def apply_edits(cfg: Config, edits: Sequence[Edit]) -> None:
    """Make the edits in ``cfg`` itself."""
    settings = edited(settings_of(cfg), edits)
    for key in dict.fromkeys(edit.key_path[0] for edit in edits):
        cfg[key] = settings[key]


def flat_settings(value: Any, key_path: KeyPath = ()) -> FlatSettings:
    """Return each setting of a config by its key path. A list of numbers is one setting. Nothing gets imported."""
    if isinstance(value, Config):
        value = value._cfg_dict
    if isinstance(value, dict):
        items = list(dict.items(value))
    elif isinstance(value, (list, tuple)) and any(map(_has_dict, value)):
        items = list(enumerate(value))
    else:
        return {key_path: value}
    return {place: leaf for key, item in items for place, leaf in flat_settings(item, (*key_path, key)).items()}


def _has_dict(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, (list, tuple)) and any(map(_has_dict, value)))


def differences(before: FlatSettings, after: FlatSettings) -> list[KeyPath]:
    """Return the key paths at which two sets of settings differ. What is absent counts as None."""
    # What a lazy config imports is equal only in its text.
    return [key_path for key_path in {**before, **after} if repr(before.get(key_path)) != repr(after.get(key_path))]


def edits_between(before: Any, after: Any, key_path: KeyPath = ()) -> list[Edit]:
    """Return the smallest edits that turn some settings into others."""
    if repr(before) == repr(after):
        return []
    if isinstance(before, dict) and isinstance(after, dict) and (before.keys() <= after.keys() or not key_path):
        keys = {**before, **after}
        return [edit for key in keys for edit in edits_between(before.get(key), after.get(key), (*key_path, key))]
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after) and _has_dict(after):
        return [edit for i, item in enumerate(after) for edit in edits_between(before[i], item, (*key_path, i))]
    return [Edit(key_path, after)]


def set_setting(cfg: Config, key_path: KeyPath, value: Any) -> None:
    value_at(cfg, key_path[:-1])[key_path[-1]] = value


def dotted(key_path: KeyPath) -> str:
    """Return the key that ``--cfg-options`` takes for ``key_path``."""
    return '.'.join(map(str, key_path))


def run_settings(cfg: Config) -> FlatSettings:
    """Return the single settings that a run reads, which leaves out the variables of the config."""
    return flat_settings({key: value for key, value in dict.items(cfg._cfg_dict) if key in RUNNER_KEYS})


def is_within(key_path: KeyPath, keys: Iterable[str]) -> bool:
    """Tell whether a setting is, or lies inside, one that the dotted ``keys`` name."""
    return any(f'{dotted(key_path)}.'.startswith(f'{key}.') for key in keys)


def scope_at(settings: dict[str, Any], key_path: KeyPath) -> str | None:
    """Return the scope in which the part of a config at ``key_path`` is built."""
    scope = settings.get('default_scope')
    for length in range(1, len(key_path) + 1):
        part = value_at(settings, key_path[:length])
        if isinstance(part, dict):
            scope = scope_of(part, scope)
    return scope


def imports_of(settings: Any) -> list[str]:
    """Return the modules that a config names in ``custom_imports``."""
    names = (settings.get('custom_imports') or {}).get('imports') or []
    return [names] if isinstance(names, str) else list(names)
