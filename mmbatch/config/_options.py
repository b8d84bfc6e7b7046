"""Keep ``--cfg-options`` in force beside ``--data``, and remove the steps that ``--without`` names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from mmengine.config import Config

from .._utils import InputError, KeyPath, pip_install, short_type_name, type_name, walk
from ._edits import FlatSettings, dotted, is_within, run_settings, set_setting
from ._variables import is_variable

_KEYS_OF_THE_DATA = ('dataset', 'ann_file', 'type', 'num_classes', 'num_things_classes', 'save_best')


def settings_of_options(
    cfg: Config, keys: Iterable[str], followers: Mapping[str, list[KeyPath]]
) -> dict[str, FlatSettings]:
    """Return the settings that each option has set. ``followers`` has those that followed each variable."""
    settings = run_settings(cfg)
    asked = {}
    for key in keys:
        if key in followers:  # Of several datasets' pipelines, --data keeps one.
            key_paths = [key_path for key_path in followers[key] if 'pipeline' not in key_path]
        else:
            key_paths = [key_path for key_path in settings if is_within(key_path, [key])]
        asked[key] = {key_path: settings.get(key_path) for key_path in key_paths}
    return asked


def keep_options(cfg: Config, asked: Mapping[str, FlatSettings]) -> None:
    """After ``coco_folder`` has been expanded, set the options that it overrode again, or stop if they name data.

    What followed a variable is not set again, since it would give way in an edited file too.
    """
    settings = run_settings(cfg)
    unwrapped = {_unwrapped(dotted(key_path)): value for key_path, value in settings.items()}
    for key, wanted in asked.items():
        for key_path, value in wanted.items():
            place = _unwrapped(dotted(key_path))
            now = unwrapped.get(place)
            advice = 'The settings of coco_folder choose the files and the classes, as in coco_folder.train=FILE.'
            if key_path[-2:] == ('filter_cfg', 'filter_empty_gt'):
                now = bool(unwrapped.get(place.replace('filter_cfg.filter_empty_gt', 'skip_empty')))
                advice = f'Its counterpart is coco_folder.skip_empty={value}.'
            if repr(now) == repr(value) or cfg.get(key_path[0]) is None or key_path[-1] == '_delete_':
                continue
            if key_path not in settings or any(part in _KEYS_OF_THE_DATA for part in key_path):
                raise InputError(
                    f'--cfg-options {key}=... would be dropped: with --data, {dotted(key_path)} follows from the '
                    f'folder. Leave out one of the two. {advice}'
                )
            if not is_variable(key):
                set_setting(cfg, key_path, value)


def _unwrapped(key: str) -> str:
    """Return the key of a dataset's setting once the first of several datasets has taken the place of them all."""
    return re.sub(r'\.datasets\.0(\.datasets\.0|\.dataset)*(?=\.)', '', key)


def _training_pipelines(cfg: Config) -> Iterator[list]:
    """Yield the lists of steps that a config trains with."""
    for key_path, part in walk([cfg.get('train_dataloader'), cfg.get('custom_hooks')]):
        keys = [key for key in key_path if isinstance(key, str)]
        if isinstance(part, list) and keys and keys[-1].endswith(('pipeline', 'transform', 'transforms')):
            yield part


def _steps_named(cfg: Config, name: str) -> list[tuple[list, Any]]:
    """Return each training step of that name, with or without its package, and the list that it is in."""
    return [
        (steps, step)
        for steps in _training_pipelines(cfg)
        for step in steps
        if name in (type_name(step), short_type_name(step))
    ]


@contextmanager
def removing_steps(cfg: Config, names: Sequence[str]) -> Iterator[None]:
    """Remove the named steps from the training pipelines, be they a dataset's, a hook's or a partner's.

    Until the context ends, empty dicts stand in for them, so that the others keep their keys for ``--cfg-options``.
    """
    for name in dict.fromkeys(names):
        found = _steps_named(cfg, name)
        if not found:
            raise InputError(f'--without names {name}, but {cfg.filename} trains with no such step.')
        for steps, step in found:
            steps[:] = [{} if each is step else each for each in steps]
    yield
    for steps in list(_training_pipelines(cfg)) if names else ():
        steps[:] = [each for each in steps if each != {}]


def remove_steps(cfg: Config, names: Sequence[str]) -> None:
    with removing_steps(cfg, names):
        pass


def check_steps(cfg: Config) -> None:
    """Stop if the config trains with an ``Albu`` step, and albumentations isn't installed."""
    if _steps_named(cfg, 'Albu') and find_spec('albumentations') is None:
        raise InputError(
            "the config's Albu step needs albumentations, which is not installed. Add --without Albu to go on without "
            f'that step, or {pip_install("albumentations")}'
        )
