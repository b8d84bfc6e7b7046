"""Find every pipeline that a config trains with: in its datasets, however they are wrapped, and in its hooks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import DATASETS

from ..config import Address, Edit, ancestry, dicts_in, label, origin, resolve, scope_of
from ..recipes import line_in_doubt
from ._hooks import REBUILDING_SWITCH, hooks_of
from ._options import Options

TOP = ('train_dataloader', 'dataset')
MIX = 'mmdet.MultiImageMixDataset'
OUR_MIX = 'mmbatch.MultiImageMixDataset'
MIXES = (MIX, OUR_MIX)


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


def edit_steps(pipeline: Pipeline, new: Sequence[Any]) -> list[Edit]:
    """The edit, if any, that gives a pipeline the ``new`` steps, of which those that stay are the very same objects.

    It refers to these by their place, so that they needn't be plain data, and are not written twice.
    """
    if list(map(id, new)) == list(map(id, pipeline.steps)):
        return []
    items: list[Any] = []
    for step in new:
        index = next((index for index, each in enumerate(pipeline.steps) if each is step), None)
        if index is None:
            items.append(step)
        elif items and isinstance(items[-1], slice) and items[-1].stop == index:
            items[-1] = slice(items[-1].start, index + 1)
        else:
            items.append(slice(index or None, index + 1))
    return [Edit(pipeline.address, items)]


def check_code(name: str, kind: Any, line: str | None, options: Options) -> None:
    """Raise ``Unreadable`` unless the hook or dataset ``name`` is trusted, or has no ``line`` that is in doubt."""
    if options.trusts(name):
        return
    if kind is None:
        raise Unreadable(f'the hook {name} is not registered here')
    if line is not None:
        what = 'hook' if issubclass(kind, Hook) else 'dataset'
        raise Unreadable(
            f'the {what} {name} may change single steps during the run, at {line}. If it leaves the steps that '
            f'mmbatch replaces alone, pass --trust-hook {name}'
        )


def check_datasets(settings: dict[str, Any], options: Options) -> None:
    """Raise ``Unreadable`` if a training dataset may edit the steps of its own pipeline."""
    for config in dicts_in(settings['train_dataloader'].get('dataset')):
        kind = resolve(DATASETS, config, settings.get('default_scope')) if 'pipeline' in config else None
        if isinstance(kind, type):
            check_code(label(config), kind, line_in_doubt(kind, {'pipeline'}, switches=True), options)


def pipelines_in(dataset: Any, address: Address, scope: str | None, after: Any = None) -> Iterator[Pipeline]:
    """Those of a dataset and of the ones that it wraps. The outer pipeline comes last."""
    if not isinstance(dataset, dict):
        return
    kind = resolve(DATASETS, dataset, scope)
    scope = scope_of(dataset, scope)
    steps = dataset.get('pipeline')
    inner = {(*address, 'dataset'): dataset.get('dataset')}
    for index, part in enumerate(dataset.get('datasets') or ()):
        inner[(*address, 'datasets', index)] = part
    for place, part in inner.items():
        yield from pipelines_in(part, place, scope, [steps, after])
    if isinstance(steps, (list, tuple)) and steps:
        yield Pipeline(
            address=(*address, 'pipeline'),
            steps=steps,
            scope=scope,
            wrapped=dataset.get('dataset') if MIX in ancestry(kind) else None,
            skipped=dataset.get('skip_type_keys') or (),
            before=list(inner.values()),
            after=after,
            owner=origin(kind),
        )


def find_pipelines(settings: dict[str, Any], options: Options) -> list[Pipeline]:
    """``skipped`` lists all that is left out at some time. Raises ``Unreadable`` if a hook may edit single steps."""
    scope = settings.get('default_scope')
    found = list(pipelines_in(settings['train_dataloader'].get('dataset'), TOP, scope))
    has_top = bool(found) and found[-1].address[:-1] == TOP
    top = found[-1] if has_top else Pipeline((), (), scope)
    switched_to = []
    skipped = list(top.skipped)
    check_datasets(settings, options)
    # A wrapper of the user's own can't turn off a step within a Fused.
    switches = all(each.wrapped is None or each.owner in MIXES for each in found)
    for hook in hooks_of(settings):
        check_code(hook.label, hook.kind, line_in_doubt(hook.kind, switches=switches), options)
        skipped += hook.skipped
        # A hook builds its pipeline during the run, when its own _scope_ no longer holds. mmyolo's builds the dataset.
        later = replace(top, scope=top.scope if hook.switch == REBUILDING_SWITCH else scope, owner='')
        if hook.is_known or options.trusts(hook.label):
            given = hook.pipelines
        elif hook.switch or hook.line_that_changes_pipeline():
            given = {'pipeline': ()}  # It switches to steps of which nothing is known.
        else:
            given = {}
        switched_to += [replace(later, address=(*hook.address, key), steps=steps) for key, steps in given.items()]
    if has_top:
        found[-1] = replace(top, skipped=skipped)
    return found + switched_to
