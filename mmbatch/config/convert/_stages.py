"""For ``--to device``: read a run's phases, cut each pipeline in two, and join the moved steps into stages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mmengine.registry import DATASETS

from ..._utils import KeyPath, qualified_name, resolve, scope_of, type_name, zip_strict
from ._loading import packer_twin
from ._pipelines import (
    MIXES,
    PIPELINE_SWITCH,
    REBUILDING_SWITCH,
    SKIPPING_SWITCH,
    TOP,
    ConfiguredHook,
    Pipeline,
    UnknownPipeline,
    check_code,
    check_datasets,
    hooks_of,
)
from ._result import Options
from ._twins import MIXING, Barred, Twins, Verdict, judge_step

_HOSTS = ('mmengine', 'mmdet', 'mmyolo', 'mmbatch')
_WRAPPERS = ('mmengine.RepeatDataset', 'mmengine.ClassBalancedDataset')
_CONCATS = ('mmengine.ConcatDataset', 'mmdet.ConcatDataset')

_FROM_WRAPPED = 'its partners come from the wrapped dataset, which is possible only if all steps before it move'
_FROM_PRE_TRANSFORM = 'its pre_transform makes other partners than the device would have'


class Phase(NamedTuple):
    """From epoch ``begin`` until the next phase, samples come from ``pipelines``: one for each concatenated dataset."""

    begin: int
    pipelines: list[Pipeline]
    hook: KeyPath = ()
    """The ``PipelineSwitchHook`` in ``custom_hooks`` that starts it, which has no other job."""


@dataclass
class Schedule:
    """The phases of a run, with notes for the report."""

    phases: list[Phase]
    notes: list[str] = field(default_factory=list)
    inputs: list[KeyPath] = field(default_factory=list)
    """The settings that the phases follow from."""


def _pipelines(dataset: Any, key_path: KeyPath, scope: str | None, inputs: list[KeyPath]) -> list[Pipeline]:
    """Return the pipelines that samples come out of, and add the settings that tell so to ``inputs``."""
    kind = resolve(DATASETS, dataset, scope) if isinstance(dataset, dict) else None
    if not isinstance(kind, type):
        raise UnknownPipeline(f'the dataset {type_name(dataset)} is not registered here')
    name = qualified_name(kind)
    scope = scope_of(dataset, scope)
    if name in _WRAPPERS:
        return _pipelines(dataset.get('dataset'), (*key_path, 'dataset'), scope, inputs)
    if name in _CONCATS and dataset.get('datasets'):
        parts = dataset['datasets']
        # A dataset that is added later would get the moved steps twice.
        inputs.append((*key_path, 'datasets', slice(len(parts), None)))
        found = []
        for index, part in enumerate(parts):
            found += _pipelines(part, (*key_path, 'datasets', index), scope, inputs)
        return found
    methods = [getattr(kind, method) for method in ('__getitem__', 'prepare_data') if hasattr(kind, method)]
    if not dataset.get('pipeline') or any(qualified_name(method).partition('.')[0] not in _HOSTS for method in methods):
        raise UnknownPipeline(f'the dataset {type_name(dataset)} prepares samples in a way of its own')
    pipeline = Pipeline((*key_path, 'pipeline'), dataset['pipeline'], scope)
    inputs.append(pipeline.key_path)
    if name in MIXES:
        inputs.append((*key_path, 'skip_type_keys'))
        pipeline = replace(pipeline, wrapped=dataset.get('dataset'), skipped=dataset.get('skip_type_keys') or ())
    return [pipeline]


def _add_pipeline_switch(schedule: Schedule, hook: ConfiguredHook, scope: str | None) -> None:
    # The hook builds its pipeline during the run, when its own _scope_ no longer applies.
    pipeline = Pipeline((*hook.key_path, 'switch_pipeline'), hook.config['switch_pipeline'], scope)
    removable = hook.key_path if 'custom_hooks' in hook.key_path else ()
    schedule.inputs.append(hook.key_path)
    schedule.phases.append(Phase(max(hook.epoch(0), 0), [pipeline], removable))


def _add_mode_switch(schedule: Schedule, hook: ConfiguredHook, top: Pipeline, max_epochs: int | None) -> None:
    begin = hook.epoch(max_epochs or 1)
    schedule.inputs.append(hook.key_path)
    if max_epochs is not None:
        schedule.inputs.append(('train_cfg', 'max_epochs'))
    schedule.notes.append(
        f'{hook.name} stays, for its extra loss. The moved steps switch with it for max_epochs={max_epochs}. '
        'For another length, convert again, or use --to workers.'
    )
    if hook.qualified_name == SKIPPING_SWITCH:
        schedule.phases.append(Phase(max(begin, 0), [replace(top, skipped=hook.skipped)]))
    elif begin >= 0:  # mmyolo's waits for that very epoch.
        key = 'new_train_pipeline'
        pipeline = replace(top, key_path=(*hook.key_path, key), steps=hook.pipelines.get(key, ()))
        schedule.phases.append(Phase(begin, [pipeline]))
        schedule.notes.append(
            f"If you resume after epoch {begin}, mmyolo's hook misses its switch, but the moved steps do not."
        )


def read_schedule(settings: dict[str, Any], options: Options) -> Schedule:
    """Return the phases of a run. Each begins in the very epoch in which a stock hook switches to it."""
    scope = settings.get('default_scope')
    loop = settings.get('train_cfg') or {}
    max_epochs = loop.get('max_epochs')
    inputs: list[KeyPath] = [('custom_hooks',)]
    first = _pipelines(settings['train_dataloader'].get('dataset'), TOP, scope, inputs)
    check_datasets(settings, options)
    top = first[0] if first[0].key_path[:-1] == TOP else None
    mixes = top is not None and top.wrapped is not None
    schedule = Schedule([Phase(0, first)], inputs=inputs)
    for hook in hooks_of(settings):
        if hook.qualified_name == PIPELINE_SWITCH and top is None:
            schedule.notes.append(
                f'{hook.name} has no effect in your config, as it cannot reach inside a wrapper. That stays so.'
            )
        elif hook.qualified_name == PIPELINE_SWITCH and 'max_iters' in loop and hook.epoch(0) > 0:
            schedule.notes.append(
                f'{hook.name} has no effect in your config, as a loop by iterations stays in epoch 0. That stays so.'
            )
        elif hook.qualified_name == PIPELINE_SWITCH and not mixes:
            _add_pipeline_switch(schedule, hook, scope)
        elif top is not None and (
            hook.qualified_name == REBUILDING_SWITCH or (hook.qualified_name == SKIPPING_SWITCH and mixes)
        ):
            _add_mode_switch(schedule, hook, top, max_epochs)
        elif hook.switch and not options.trusts(hook.name):
            raise UnknownPipeline(f'the hook {hook.name} switches the pipeline in a way that a Stage cannot follow')
        else:
            check_code(hook.name, hook.kind, hook.line_that_changes_pipeline(), options)
    schedule.phases.sort(key=lambda phase: phase.begin)
    return schedule


@dataclass
class Cut:
    """A pipeline and the fate of each step before its last. The steps that move are its last."""

    pipeline: Pipeline
    verdicts: list[Verdict]
    options: Options

    @property
    def kept(self) -> int:
        """The number of steps that stay."""
        return sum(verdict.twin is None for verdict in self.verdicts)

    @property
    def packer(self) -> dict[str, Any] | None:
        return packer_twin(self.pipeline, [verdict.twin for verdict in self.verdicts], self.options)

    @property
    def running(self) -> dict[int, dict[str, Any]]:
        """The twins of the steps that move and aren't skipped, by their place in the pipeline."""
        return {
            index: verdict.twin
            for index, verdict in enumerate(self.verdicts)
            if verdict.twin and self.pipeline.steps[index]['type'] not in self.pipeline.skipped
        }

    @property
    def _first_of_last_run(self) -> int:
        """The place after the last step that stays."""
        staying = [index for index, verdict in enumerate(self.verdicts) if verdict.twin is None]
        return staying[-1] + 1 if staying else 0

    def keep(self, index: int, reason: str) -> None:
        """Let a step stay, and with it all before it."""
        self.verdicts[index] = Verdict(None, reason)
        self.settle()

    def settle(self) -> None:
        """Let every step stay that cannot move because of the others."""
        stayer = None
        for index, verdict in reversed(list(enumerate(self.verdicts))):
            if verdict.twin is None:
                stayer = index
            elif stayer is not None:
                reason = f'it comes before {type_name(self.pipeline.steps[stayer])}, which stays'
                self.verdicts[index] = Verdict(None, reason)
            elif not verdict.suits_a_run_from(self._first_of_last_run):
                as_loaded = verdict.partners[0].own_steps == 0
                self.verdicts[index] = Verdict(None, _FROM_WRAPPED if as_loaded else _FROM_PRE_TRANSFORM)
                return self.settle()  # The twins after it now begin at another step.


def _judge(pipeline: Pipeline, barred: Barred, options: Options) -> list[Verdict]:
    before_packer = range(len(pipeline.steps) - 1)
    if packer_twin(pipeline, (), options) is None:
        return [Verdict(None, 'the pipeline does not end in PackDetInputs, or you keep that') for _ in before_packer]
    return [judge_step(pipeline, index, barred, options) for index in before_packer]


def _common_end(lists: Iterable[Sequence[Any]]) -> int:
    """Return the length of the longest ending that all lists have."""
    length = 0
    for items in zip(*map(reversed, lists)):
        if any(item != items[0] for item in items):
            break
        length += 1
    return length


def cut_phase(phase: Phase, barred: Barred, options: Options) -> list[Cut]:
    """Cut the pipelines of ``phase`` so that all give up the same steps, since their samples share batches."""
    if len(phase.pipelines) > 1:
        barred = {**dict.fromkeys(MIXING, 'it mixes within one dataset, and its twin would mix across them'), **barred}
    cuts = [Cut(pipeline, _judge(pipeline, barred, options), options) for pipeline in phase.pipelines]
    for cut in cuts:
        cut.settle()
    shared = _common_end([list(cut.running.values()) for cut in cuts])
    for cut in cuts:
        if len(cut.running) > shared:
            cut.keep(list(cut.running)[-shared - 1], 'the concatenated datasets differ in this step')
    return cuts


def _stage(begin: int, end: int | None, twins: Twins) -> dict[str, Any]:
    stage: dict[str, Any] = {'type': 'mmbatch.Stage'}
    if begin:
        stage['begin'] = begin
    if end:
        stage['end'] = end
    return {**stage, 'transforms': twins}


def stages(moved: Sequence[tuple[int, Twins]]) -> Twins:
    """Return the transforms that run each list of twins from its epoch until the next one's, never in evaluation."""
    ends = [*(begin for begin, _ in moved[1:]), None]
    spans = [(begin, end, twins) for (begin, twins), end in zip_strict(moved, ends) if begin != end]
    shared = _common_end([twins for _, _, twins in spans])
    result = [_stage(begin, end, twins[: len(twins) - shared]) for begin, end, twins in spans]
    _, _, last = spans[-1]
    result.append(_stage(0, None, last[len(last) - shared :]))
    return [stage for stage in result if stage['transforms']]
