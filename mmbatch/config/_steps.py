"""Steps of a config's training pipelines that can't run here, and their removal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from mmengine.config import Config

from .._errors import InputError, pip_install
from ._names import label, short_label
from ._walk import walk


def _lists(cfg: Config) -> Iterator[list]:
    """The lists of steps that a config trains with."""
    for address, part in walk([cfg.get('train_dataloader'), cfg.get('custom_hooks')]):
        keys = [key for key in address if isinstance(key, str)]
        if isinstance(part, list) and keys and keys[-1].endswith(('pipeline', 'transform', 'transforms')):
            yield part


def _steps(cfg: Config, name: str) -> list[tuple[list, Any]]:
    """Each step of that name, with or without its package, and the list that has it."""
    return [(steps, step) for steps in _lists(cfg) for step in steps if name in (label(step), short_label(step))]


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
