"""Find the pipelines that a config trains with, through dataset wrappers, and the epochs at which hooks change them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mmengine.registry import DATASETS, HOOKS

from ..config import Address, label, origin, resolve, scope_of
from ._pipelines import MIXES, SKIPPED_BY_DEFAULT, TOP, Pipeline, Unreadable, hooks_of, mentions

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
    """Adds the settings that it goes by to ``inputs``."""
    kind = resolve(DATASETS, dataset, scope) if isinstance(dataset, dict) else None
    if not isinstance(kind, type):
        raise Unreadable(f'the dataset {label(dataset)} is not registered here')
    name, scope = origin(kind), scope_of(dataset, scope)
    if name in _WRAPPERS:
        return _pipelines(dataset.get('dataset'), (*address, 'dataset'), scope, inputs)
    if name in _CONCATS and dataset.get('datasets'):
        parts, address = dataset['datasets'], (*address, 'datasets')
        inputs.append((*address, slice(len(parts), None)))  # A further dataset would get the moved steps twice.
        return [found for i, part in enumerate(parts) for found in _pipelines(part, (*address, i), scope, inputs)]
    methods = [getattr(kind, method) for method in ('__getitem__', 'prepare_data') if hasattr(kind, method)]
    if not dataset.get('pipeline') or any(origin(method).partition('.')[0] not in _HOSTS for method in methods):
        raise Unreadable(f'the dataset {label(dataset)} prepares samples in a way of its own')
    wrapped, skipped = (dataset.get('dataset'), dataset.get('skip_type_keys')) if name in MIXES else (None, None)
    inputs += [(*address, key) for key in (('pipeline', 'skip_type_keys') if name in MIXES else ('pipeline',))]
    return [Pipeline((*address, 'pipeline'), dataset['pipeline'], scope, wrapped, skipped or ())]


def read_schedule(settings: dict[str, Any], scope: str | None) -> Schedule:
    """Follow the stock hooks' own arithmetic, so that each phase begins in the very epoch in which they switch."""
    inputs: list[Address] = [('custom_hooks',)]
    first = _pipelines(settings['train_dataloader'].get('dataset'), TOP, scope, inputs)
    top = first[0] if first[0].address[:-1] == TOP else None
    mixes = top is not None and top.wrapped is not None
    schedule = Schedule([Phase(0, first)], inputs=inputs)
    switches = []
    for address, hook in hooks_of(settings):
        kind = resolve(HOOKS, hook, scope)
        name = origin(kind)
        if name == 'mmdet.PipelineSwitchHook' and top is None:
            schedule.notes.append(
                f'{label(hook)} has no effect in your config, as it cannot reach inside a wrapper. That stays so.'
            )
        elif name == 'mmdet.PipelineSwitchHook' and not mixes:
            # The hook builds its pipeline during the run, when its own _scope_ no longer holds.
            pipeline = Pipeline((*address, 'switch_pipeline'), hook['switch_pipeline'], scope)
            inputs.append(address)
            switches.append(
                Phase(max(hook['switch_epoch'], 0), [pipeline], address if 'custom_hooks' in address else ())
            )
        elif top is not None and (
            name == 'mmyolo.YOLOXModeSwitchHook' or (name == 'mmdet.YOLOXModeSwitchHook' and mixes)
        ):
            max_epochs = (settings.get('train_cfg') or {}).get('max_epochs')
            begin = (max_epochs or 1) - hook.get('num_last_epochs', 15) - 1
            inputs += [address] if max_epochs is None else [address, ('train_cfg', 'max_epochs')]
            schedule.notes.append(
                f'{label(hook)} stays, for its extra loss. The moved steps switch with it for max_epochs={max_epochs}. '
                'For another length, convert again, or use --to workers.'
            )
            if name.startswith('mmdet.'):
                skipped = hook.get('skip_type_keys', SKIPPED_BY_DEFAULT)
                switches.append(Phase(max(begin, 0), [replace(top, skipped=skipped)]))
            elif begin >= 0:  # mmyolo's waits for that very epoch.
                steps = hook.get('new_train_pipeline') or ()
                switches.append(Phase(begin, [replace(top, address=(*address, 'new_train_pipeline'), steps=steps)]))
                schedule.notes.append(
                    f"If you resume after epoch {begin}, mmyolo's hook misses its switch, but the moved steps do not."
                )
        elif kind is None:
            raise Unreadable(f'the hook {label(hook)} is not registered here')
        elif mentions(kind, ('pipeline', 'skip_type_keys')):
            raise Unreadable(f'the hook {label(hook)} may change the pipeline during the run')
    schedule.phases += sorted(switches, key=lambda phase: phase.begin)
    return schedule
