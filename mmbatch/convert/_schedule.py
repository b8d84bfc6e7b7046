"""Find the pipelines that a config trains with, through dataset wrappers, and the epochs at which hooks change them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mmengine.registry import DATASETS

from ..config import Address, label, origin, resolve, scope_of
from ._hooks import PIPELINE_SWITCH, REBUILDING_SWITCH, SKIPPING_SWITCH, ConfiguredHook, hooks_of
from ._options import Options
from ._pipelines import MIXES, TOP, Pipeline, Unreadable, check_code, check_datasets

_HOSTS = ('mmengine', 'mmdet', 'mmyolo', 'mmbatch')
_WRAPPERS = ('mmengine.RepeatDataset', 'mmengine.ClassBalancedDataset')
_CONCATS = ('mmengine.ConcatDataset', 'mmdet.ConcatDataset')


class Phase(NamedTuple):
    """From epoch ``begin`` until the next phase, samples come from ``pipelines``: one for each concatenated dataset."""

    begin: int
    pipelines: list[Pipeline]
    hook: Address = ()
    """The ``PipelineSwitchHook`` in ``custom_hooks`` that starts it, which has no other job."""


@dataclass
class Schedule:
    phases: list[Phase]
    notes: list[str] = field(default_factory=list)
    inputs: list[Address] = field(default_factory=list)
    """The settings that the phases follow from."""


def _pipelines(dataset: Any, address: Address, scope: str | None, inputs: list[Address]) -> list[Pipeline]:
    """The pipelines that samples come out of. Adds the settings that it goes by to ``inputs``."""
    kind = resolve(DATASETS, dataset, scope) if isinstance(dataset, dict) else None
    if not isinstance(kind, type):
        raise Unreadable(f'the dataset {label(dataset)} is not registered here')
    name = origin(kind)
    scope = scope_of(dataset, scope)
    if name in _WRAPPERS:
        return _pipelines(dataset.get('dataset'), (*address, 'dataset'), scope, inputs)
    if name in _CONCATS and dataset.get('datasets'):
        parts = dataset['datasets']
        inputs.append((*address, 'datasets', slice(len(parts), None)))  # A further one would get the moved steps twice.
        found = []
        for index, part in enumerate(parts):
            found += _pipelines(part, (*address, 'datasets', index), scope, inputs)
        return found
    methods = [getattr(kind, method) for method in ('__getitem__', 'prepare_data') if hasattr(kind, method)]
    if not dataset.get('pipeline') or any(origin(method).partition('.')[0] not in _HOSTS for method in methods):
        raise Unreadable(f'the dataset {label(dataset)} prepares samples in a way of its own')
    pipeline = Pipeline((*address, 'pipeline'), dataset['pipeline'], scope)
    inputs.append(pipeline.address)
    if name in MIXES:
        inputs.append((*address, 'skip_type_keys'))
        pipeline = replace(pipeline, wrapped=dataset.get('dataset'), skipped=dataset.get('skip_type_keys') or ())
    return [pipeline]


def _add_pipeline_switch(schedule: Schedule, hook: ConfiguredHook, scope: str | None) -> None:
    # The hook builds its pipeline during the run, when its own _scope_ no longer holds.
    pipeline = Pipeline((*hook.address, 'switch_pipeline'), hook.config['switch_pipeline'], scope)
    removable = hook.address if 'custom_hooks' in hook.address else ()
    schedule.inputs.append(hook.address)
    schedule.phases.append(Phase(max(hook.epoch(0), 0), [pipeline], removable))


def _add_mode_switch(schedule: Schedule, hook: ConfiguredHook, top: Pipeline, max_epochs: int | None) -> None:
    begin = hook.epoch(max_epochs or 1)
    schedule.inputs.append(hook.address)
    if max_epochs is not None:
        schedule.inputs.append(('train_cfg', 'max_epochs'))
    schedule.notes.append(
        f'{hook.label} stays, for its extra loss. The moved steps switch with it for max_epochs={max_epochs}. '
        'For another length, convert again, or use --to workers.'
    )
    if hook.origin == SKIPPING_SWITCH:
        schedule.phases.append(Phase(max(begin, 0), [replace(top, skipped=hook.skipped)]))
    elif begin >= 0:  # mmyolo's waits for that very epoch.
        key = 'new_train_pipeline'
        pipeline = replace(top, address=(*hook.address, key), steps=hook.pipelines.get(key, ()))
        schedule.phases.append(Phase(begin, [pipeline]))
        schedule.notes.append(
            f"If you resume after epoch {begin}, mmyolo's hook misses its switch, but the moved steps do not."
        )


def read_schedule(settings: dict[str, Any], options: Options) -> Schedule:
    """Each phase begins in the very epoch in which a stock hook switches to it."""
    scope = settings.get('default_scope')
    loop = settings.get('train_cfg') or {}
    max_epochs = loop.get('max_epochs')
    inputs: list[Address] = [('custom_hooks',)]
    first = _pipelines(settings['train_dataloader'].get('dataset'), TOP, scope, inputs)
    check_datasets(settings, options)
    top = first[0] if first[0].address[:-1] == TOP else None
    mixes = top is not None and top.wrapped is not None
    schedule = Schedule([Phase(0, first)], inputs=inputs)
    for hook in hooks_of(settings):
        if hook.origin == PIPELINE_SWITCH and top is None:
            schedule.notes.append(
                f'{hook.label} has no effect in your config, as it cannot reach inside a wrapper. That stays so.'
            )
        elif hook.origin == PIPELINE_SWITCH and 'max_iters' in loop and hook.epoch(0) > 0:
            schedule.notes.append(
                f'{hook.label} has no effect in your config, as a loop by iterations stays in epoch 0. That stays so.'
            )
        elif hook.origin == PIPELINE_SWITCH and not mixes:
            _add_pipeline_switch(schedule, hook, scope)
        elif top is not None and (hook.origin == REBUILDING_SWITCH or (hook.origin == SKIPPING_SWITCH and mixes)):
            _add_mode_switch(schedule, hook, top, max_epochs)
        elif hook.switch and not options.trusts(hook.label):
            raise Unreadable(f'the hook {hook.label} switches the pipeline in a way that a Stage cannot follow')
        else:
            check_code(hook.label, hook.kind, hook.line_that_changes_pipeline(), options)
    schedule.phases.sort(key=lambda phase: phase.begin)
    return schedule
