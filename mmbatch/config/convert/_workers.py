"""Replace each run of steps that have twins by one ``Fused``, which stays in the workers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mmengine.registry import TRANSFORMS

from ..._utils import KeyPath, configs_in, qualified_name, resolve, scope_of, short_type_name, type_name, zip_strict
from .._build import TOOLBOXES
from .._edits import Edit
from ._loading import LOADER, POLYGON_MASKS, packer_twin, shrink_loading, swap_polygon_masks
from ._pipelines import MIX, MIXES, OUR_MIX, Pipeline, edit_steps, find_pipelines, note_on_partners
from ._preprocessor import Replacement, multi_scale
from ._result import Conversion, Options, ReportTable, Row
from ._toolboxes import SEG_LOADER, swap_seg_steps
from ._twins import Verdict, any_rejects, judge_step

_FUSED = 'mmbatch.Fused'
_HOSTS = ('mmcv', 'mmdet', 'mmyolo', 'yolo_world', 'mmbatch', *TOOLBOXES)
_CONTAINERS = ('mmcv.Compose', 'mmcv.RandomApply', 'mmcv.RandomChoice', 'mmdet.MultiBranch')


class _Judged(NamedTuple):
    pipeline: Pipeline
    verdicts: list[Verdict]


def _judge(pipeline: Pipeline, options: Options) -> list[Verdict]:
    verdicts: list[Verdict] = []
    start = 0  # The place of the first in the run of twins that a step would join.
    for index, step in enumerate(pipeline.steps):
        verdict = judge_step(pipeline, index, {}, options)
        if verdict.twin and pipeline.owner not in ('', *MIXES) and step['type'] in pipeline.skipped:
            verdict = Verdict(None, 'its dataset turns it off by name')
        elif not verdict.suits_a_run_from(start):
            verdict = judge_step(pipeline, index, {}, options._replace(partners='dataset'))
        verdicts.append(verdict)
        if verdict.twin is None:
            start = index + 1
    return verdicts


def _fuse(pipeline: Pipeline, verdicts: Sequence[Verdict], options: Options) -> list[Any]:
    """Return the new steps of a pipeline. Steps that stay are the very objects that ``pipeline`` has."""
    steps: list[Any] = []
    for fused, run in itertools.groupby(enumerate(verdicts), lambda item: item[1].twin is not None):
        if fused:
            twins = [_finished(verdict.twin or {}, pipeline, index, options) for index, verdict in run]
            steps.append({'type': _FUSED, 'transforms': twins})
        else:
            steps += [pipeline.steps[index] for index, _ in run]
    return steps


def _finished(twin: dict[str, Any], pipeline: Pipeline, index: int, options: Options) -> dict[str, Any]:
    """Return a twin with the pipelines of its partners fused, and with the name by which a hook may turn it off."""
    for mixer in list(configs_in(twin)):
        if mixer.get('partners') == 'dataset' and mixer.get('pre_transform'):
            # A worker builds these steps, and one that was spawned has no default scope.
            scope = scope_of(pipeline.steps[index], pipeline.scope)
            steps = [{'_scope_': scope, **step} if scope else step for step in mixer['pre_transform']]
            own = Pipeline((), steps, scope, after=pipeline.steps[index:])
            mixer['pre_transform'] = _fuse(own, _judge(own, options), options)
    written = pipeline.steps[index]['type']
    if pipeline.owner in MIXES and written != short_type_name(twin):
        return {**twin, 'skip_key': written if isinstance(written, str) else None}
    return twin


def _branches(pipeline: Pipeline, index: int) -> Iterator[Pipeline]:
    """Yield the lists of steps within a step that only runs them."""
    step = pipeline.steps[index]
    kind = qualified_name(resolve(TRANSFORMS, step, pipeline.scope))
    if kind not in _CONTAINERS:
        return
    lists: dict[KeyPath, Any] = {}
    for key, value in step.items():
        if isinstance(value, list) and kind == 'mmcv.RandomChoice':
            lists.update({(key, number): branch for number, branch in enumerate(value)})
        else:
            lists[(key,)] = value
    for keys, steps in lists.items():
        if isinstance(steps, list) and any(configs_in(steps)):
            yield Pipeline(
                key_path=(*pipeline.key_path, index, *keys),
                steps=steps,
                scope=scope_of(step, pipeline.scope),
                before=[pipeline.wrapped, pipeline.before, pipeline.steps[:index]],
                after=[pipeline.steps[index + 1 :], pipeline.after],
            )


def _judged(pipeline: Pipeline, options: Options) -> Iterator[_Judged]:
    """Yield a pipeline and its branches, judged. Branches come first, as editing the pipeline changes their paths."""
    verdicts = _judge(pipeline, options)
    for index, verdict in enumerate(verdicts):
        if verdict.twin is None and not options.keeps(pipeline.steps[index], pipeline.scope):
            for branch in _branches(pipeline, index):
                yield from _judged(branch, options)
    yield _Judged(pipeline, verdicts)


def _rows(pipeline: Pipeline, verdicts: Sequence[Verdict], new: Sequence[Any]) -> Iterator[Row]:
    several_runs = sum(type_name(step) == _FUSED for step in new) > 1
    run = 0
    for index, (step, verdict) in enumerate(zip_strict(pipeline.steps, verdicts)):
        if verdict.twin:
            if index == 0 or verdicts[index - 1].twin is None:
                run += 1
            loads = any(twin.get('partners') == 'dataset' for twin in configs_in(verdict.twin))
            fate = f'fused {run}' if several_runs else 'fused'
            yield Row(fate, type_name(step), 'it loads its partners from the dataset' if loads else '')
        elif any(step is each for each in new):
            needs_no_reason = short_type_name(step).startswith(('Load', 'Pack', 'Fused'))
            yield Row('stays', type_name(step), '' if needs_no_reason else verdict.reason)
        elif short_type_name(step) == 'Polygon2Mask':
            yield Row('swapped', type_name(step), f'for {POLYGON_MASKS}, which fills only around each object')
        elif short_type_name(step) == 'LoadAnnotations' and SEG_LOADER in map(type_name, new):
            yield Row('swapped', type_name(step), f'for {SEG_LOADER}')
        elif index == len(verdicts) - 1 and type_name(new[-1]) != LOADER:
            yield Row('swapped', type_name(step), f'for {type_name(new[-1])}, which skips a copy')
        else:
            yield Row('swapped', type_name(step), f'for {LOADER}')


def _own_steps_before_twins(pipeline: Pipeline, verdicts: Sequence[Verdict]) -> Iterator[str]:
    for index, step in enumerate(pipeline.steps):
        package = qualified_name(resolve(TRANSFORMS, step, pipeline.scope)).partition('.')[0]
        if package not in _HOSTS and any(verdict.twin for verdict in verdicts[index + 1 :]):
            yield type_name(step)


def _notes(settings: dict[str, Any], judged: Sequence[_Judged]) -> Iterator[str]:
    twins = [verdict.twin for _, verdicts in judged for verdict in verdicts if verdict.twin]
    if not twins:
        return
    yield 'Fused steps draw from the same distributions, but not the same numbers. Pixels differ by rounding.'
    mixing = [pipeline.key_path for pipeline, verdicts in judged if any(verdict.partners for verdict in verdicts)]
    if mixing:
        yield note_on_partners(settings, mixing)
    if any(any_rejects(verdict.twin) for pipeline, verdicts in judged if pipeline.wrapped for verdict in verdicts):
        yield 'If a crop or filter leaves no object, the dataset repeats the whole Fused, and not that step alone.'
    own = dict.fromkeys(name for each in judged for name in _own_steps_before_twins(*each))
    if own:
        yield (
            f'Fused moves boxes, masks, keypoints and semantic maps. If {" or ".join(own)} adds a target under another '
            'key, it passes through unchanged.'
        )


def _last_twins(pipeline: Pipeline, verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    """Return the twins that always run right before the packer."""
    twins: list[dict[str, Any]] = []
    for step, verdict in zip_strict(pipeline.steps[:-1], verdicts[:-1]):
        if verdict.twin is None:
            twins = []
        elif step['type'] not in pipeline.skipped:
            twins.append(verdict.twin)
    return twins


def fuse_in_workers(settings: dict[str, Any], replacement: Replacement, options: Options) -> Conversion:
    pipelines = find_pipelines(settings, options)
    judged = [each for pipeline in pipelines for each in _judged(pipeline, options)]
    new = {pipeline.key_path: _fuse(pipeline, verdicts, options) for pipeline, verdicts in judged}
    result = Conversion(notes=[*_notes(settings, judged), *shrink_loading(settings, pipelines, new, options)])
    for pipeline, verdicts in judged:
        steps = new[pipeline.key_path]
        swap_polygon_masks(steps, pipeline, options)
        swap_seg_steps(steps, pipeline, settings, options)
        packer = packer_twin(pipeline, (), options) if replacement.collates else None
        if packer and type_name(steps[-1]) != type_name(packer):
            steps[-1] = packer
        if steps:
            result.tables.append(ReportTable(pipeline.key_path, tuple(_rows(pipeline, verdicts, steps))))
        result.edits += edit_steps(pipeline, steps)
        if pipeline.owner == MIX and _FUSED in map(type_name, steps):
            result.edits.append(Edit((*pipeline.key_path[:-1], 'type'), OUR_MIX))
            result.changes.append(f'MultiImageMixDataset -> {OUR_MIX}, whose skip_type_keys reach into Fused')
    if result.edits:
        result.inputs = [pipeline.key_path for pipeline in pipelines]
        final = [each for each in judged if each.pipeline in pipelines and not any(configs_in(each.pipeline.after))]
        result += multi_scale(settings, [_last_twins(*each) for each in final], replacement, options)
    return result
