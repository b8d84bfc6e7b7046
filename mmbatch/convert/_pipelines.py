"""Find every pipeline that a config trains with: in its datasets, however they are wrapped, and in its hooks."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mmengine.registry import DATASETS, HOOKS

from ..config import Address, label, origin, resolve, scope_of

TOP = ('train_dataloader', 'dataset')
MIX, OUR_MIX = MIXES = 'mmdet.MultiImageMixDataset', 'mmbatch.MultiImageMixDataset'
SKIPPED_BY_DEFAULT = ('Mosaic', 'RandomAffine', 'MixUp')  # By mmdet's YOLOXModeSwitchHook.
SWITCHES = ('mmdet.PipelineSwitchHook', 'mmdet.YOLOXModeSwitchHook', 'mmyolo.YOLOXModeSwitchHook')


class Unreadable(Exception):
    """What happens to a sample can't be told from the config."""


@dataclass(frozen=True)
class Pipeline:
    """A list of steps."""

    address: Address
    steps: Sequence[Any]
    scope: str | None
    wrapped: Any = None
    """For the pipeline of a ``MultiImageMixDataset``, the config of the dataset that feeds it."""
    skipped: Sequence[str] = ()
    """The types that such a dataset leaves out."""
    before: Any = None
    """Configs that hold the steps which a sample has been through, other than ``wrapped``."""
    after: Any = None
    """Configs that hold the steps which follow."""
    owner: str = ''
    """Package and class of the dataset whose pipeline this is at the start of the run."""


def hooks_of(settings: dict[str, Any]) -> Iterator[tuple[Address, Any]]:
    for key, hook in (settings.get('default_hooks') or {}).items():
        if hook is not None:
            yield ('default_hooks', key), hook
    for index, hook in enumerate(settings.get('custom_hooks') or ()):
        yield ('custom_hooks', index), hook


def mentions(kind: Any, words: Sequence[str], trusted: Sequence[str] = ()) -> bool:
    """Whether the code of a hook may use one of ``words``. Only its code can tell what it will do during a run."""
    try:
        bases = (base for base in kind.__mro__[:-1] if origin(base) not in trusted)
        text = ''.join(inspect.getsource(base) for base in bases if not origin(base).startswith('mmengine.'))
    except (AttributeError, OSError, TypeError):
        return True
    return any(word in text for word in words)


def _is_steps(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and bool(value)


def _in_dataset(dataset: Any, address: Address, scope: str | None, after: Any = None) -> Iterator[Pipeline]:
    """The outer pipeline comes last."""
    if not isinstance(dataset, dict):
        return
    kind, scope, steps = resolve(DATASETS, dataset, scope), scope_of(dataset, scope), dataset.get('pipeline')
    inner = [((*address, 'dataset'), dataset.get('dataset'))]
    inner += [((*address, 'datasets', index), part) for index, part in enumerate(dataset.get('datasets') or ())]
    for place, part in inner:
        yield from _in_dataset(part, place, scope, [steps, after])
    if steps and _is_steps(steps):
        parts = [part for _, part in inner]
        wrapped = parts[0] if MIX in map(origin, getattr(kind, '__mro__', ())) else None
        skipped = dataset.get('skip_type_keys') or ()
        yield Pipeline((*address, 'pipeline'), steps, scope, wrapped, skipped, parts, after, origin(kind))


def find_pipelines(settings: dict[str, Any]) -> list[Pipeline]:
    """``skipped`` lists all that is left out at some time. Raises ``Unreadable`` if a hook may edit single steps."""
    scope = settings.get('default_scope')
    found = list(_in_dataset(settings['train_dataloader'].get('dataset'), TOP, scope))
    top = found[-1] if found and found[-1].address[:-1] == TOP else Pipeline((), (), scope)
    switched_to, skipped = [], [*top.skipped]
    for address, hook in hooks_of(settings):
        if (kind := resolve(HOOKS, hook, scope)) is None:
            raise Unreadable(f'the hook {label(hook)} is not registered here')
        given = hook if isinstance(hook, dict) else {}
        keys = [key for key, value in given.items() if key.endswith('pipeline') and _is_steps(value)]
        # A hook that is given a pipeline puts it in place as a whole, unless it reaches for the steps.
        if mentions(kind, ('.transforms', 'pipeline[') if keys else ('pipeline',), SWITCHES):
            raise Unreadable(f'the hook {label(hook)} may change single steps during the run')
        bases = set(map(origin, kind.__mro__))
        skipped += given.get('skip_type_keys', SKIPPED_BY_DEFAULT if 'mmdet.YOLOXModeSwitchHook' in bases else ())
        # A hook builds its pipeline during the run, when its own _scope_ no longer holds. mmyolo's builds the dataset.
        built_in = top.scope if 'mmyolo.YOLOXModeSwitchHook' in bases else scope
        switched_to += [
            replace(top, address=(*address, key), steps=hook[key], scope=built_in, owner='') for key in keys
        ]
    return [replace(each, skipped=skipped) if each is top else each for each in found] + switched_to
