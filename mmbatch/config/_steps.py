"""Steps of a config's training pipelines that can't run here, and their removal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from mmengine.config import Config

from .._errors import InputError, pip_install
from ._names import label


def _lists(value: Any, key: str = '') -> Iterator[list]:
    if isinstance(value, list) and key.endswith(('pipeline', 'transform', 'transforms')):
        yield value
    if isinstance(value, dict):
        for name, item in dict.items(value):
            yield from _lists(item, str(name))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _lists(item, key)


def _steps(cfg: Config, name: str) -> list[tuple[list, Any]]:
    """Each step of that name, with or without its package, and the list that has it."""
    lists = _lists([cfg.get('train_dataloader'), cfg.get('custom_hooks')])
    return [(steps, step) for steps in lists for step in steps if name in (label(step), label(step).rpartition('.')[2])]


def remove_steps(cfg: Config, names: Sequence[str]) -> None:
    """From the training pipelines, be they a dataset's, a hook's or a partner's."""
    for name in dict.fromkeys(names):
        if not (found := _steps(cfg, name)):
            raise InputError(f'--without names {name}, but {cfg.filename} trains with no such step.')
        for steps, step in found:
            steps[:] = [each for each in steps if each is not step]


def check_steps(cfg: Config) -> None:
    if _steps(cfg, 'Albu') and find_spec('albumentations') is None:
        raise InputError(
            "the config's Albu step needs albumentations, which is not installed. Add --without Albu to go on without "
            f'that step, or {pip_install("albumentations")}'
        )
