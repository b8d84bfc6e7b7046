"""Changes to a config: as data, which ``--fast`` applies and ``convert`` writes down, and the removal of steps."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from mmengine.config import Config

from .._utils import InputError, KeyPath, pip_install, plain_copy, short_type_name, type_name, walk


class Edit(NamedTuple):
    """Assign ``value`` at ``key_path``. In a list, a slice stands for that part of the list which is there now."""

    key_path: KeyPath
    value: Any


def settings_of(cfg: Config) -> dict[str, Any]:
    """A copy of ``cfg`` in plain containers, none of them shared. Nothing that a lazy config names gets imported."""
    return plain_copy(cfg._cfg_dict)


def value_at(settings: Any, key_path: KeyPath) -> Any:
    return functools.reduce(operator.getitem, key_path, settings)


def edited(settings: dict[str, Any], edits: Iterable[Edit]) -> dict[str, Any]:
    """A copy of ``settings`` with the changes."""
    settings = plain_copy(settings)
    for key_path, value in edits:
        holder = value_at(settings, key_path[:-1])
        key = key_path[-1]
        if isinstance(value, list):
            items: list[Any] = []
            for item in value:
                items += holder[key][item] if isinstance(item, slice) else [item]
            value = items
        holder[key] = plain_copy(value)
    return settings


def apply_edits(cfg: Config, edits: Sequence[Edit]) -> None:
    """Change ``cfg`` in place."""
    settings = edited(settings_of(cfg), edits)
    for key in dict.fromkeys(edit.key_path[0] for edit in edits):
        cfg[key] = settings[key]


def _lists(cfg: Config) -> Iterator[list]:
    """The lists of steps that a config trains with."""
    for key_path, part in walk([cfg.get('train_dataloader'), cfg.get('custom_hooks')]):
        keys = [key for key in key_path if isinstance(key, str)]
        if isinstance(part, list) and keys and keys[-1].endswith(('pipeline', 'transform', 'transforms')):
            yield part


def _steps(cfg: Config, name: str) -> list[tuple[list, Any]]:
    """Each step of that name, with or without its package, and the list that has it."""
    return [
        (steps, step) for steps in _lists(cfg) for step in steps if name in (type_name(step), short_type_name(step))
    ]


def remove_steps(cfg: Config, names: Sequence[str]) -> None:
    """From the training pipelines, be they a dataset's, a hook's or a partner's."""
    for name in dict.fromkeys(names):
        found = _steps(cfg, name)
        if not found:
            raise InputError(f'--without names {name}, but {cfg.filename} trains with no such step.')
        for steps, step in found:
            steps[:] = [each for each in steps if each is not step]


def check_steps(cfg: Config) -> None:
    if _steps(cfg, 'Albu') and find_spec('albumentations') is None:
        raise InputError(
            "the config's Albu step needs albumentations, which is not installed. Add --without Albu to go on without "
            f'that step, or {pip_install("albumentations")}'
        )
