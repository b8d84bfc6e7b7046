"""Replace each run of steps that have twins by one ``Fused``, which stays in the workers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from mmengine.registry import TRANSFORMS

from .._versions import zip_strict
from ..config import Address, Edit, label, origin, resolve, scope_of
from ._loading import LOADER, shrink_loading
from ._multi_scale import multi_scale
from ._options import Options
from ._pipelines import MIX, MIXES, OUR_MIX, Pipeline, find_pipelines
from ._preprocessor import Replacement
from ._result import Conversion, Row, Table
from ._twins import Verdict, can_reject, dicts_in, judge_step, packer_twin

FUSED = 'mmbatch.Fused'
_HOSTS = ('mmcv', 'mmdet', 'mmyolo', 'yolo_world', 'mmbatch')
_CONTAINERS = ('mmcv.Compose', 'mmcv.RandomApply', 'mmcv.RandomChoice', 'mmdet.MultiBranch')


def _judge(pipeline: Pipeline, options: Options) -> list[Verdict]:
    verdicts: list[Verdict] = []
    start = 0
    for index, step in enumerate(pipeline.steps):
        verdict = judge_step(pipeline, index, {}, options)
        if verdict.twin and pipeline.owner not in ('', *MIXES) and step['type'] in pipeline.skipped:
            verdict = Verdict(None, 'its dataset turns it off by name')
        elif verdict.entry not in (None, start):
            verdict = judge_step(pipeline, index, {}, options._replace(partners='dataset'))
        verdicts.append(verdict)
        start = start if verdict.twin else index + 1
    return verdicts


def _fuse(pipeline: Pipeline, verdicts: Sequence[Verdict], options: Options) -> list[Any]:
    """The new steps. Those that stay are the very objects that ``pipeline`` has."""
    steps: list[Any] = []
    for fused, run in itertools.groupby(enumerate(verdicts), lambda item: item[1].twin is not None):
        if fused:
            twins = [_finished(verdict.twin or {}, pipeline, index, options) for index, verdict in run]
            steps.append({'type': FUSED, 'transforms': twins})
        else:
            steps += [pipeline.steps[index] for index, _ in run]
    return steps


def _finished(twin: dict[str, Any], pipeline: Pipeline, index: int, options: Options) -> dict[str, Any]:
    for mixer in list(dicts_in(twin)):
        if mixer.get('partners') == 'dataset' and mixer.get('pre_transform'):
            # A worker builds these steps, and one that was spawned has no default scope.
            scope = scope_of(pipeline.steps[index], pipeline.scope)
            steps = [{'_scope_': scope, **step} if scope else step for step in mixer['pre_transform']]
            own = Pipeline((), steps, scope, after=pipeline.steps[index:])
            mixer['pre_transform'] = _fuse(own, _judge(own, options), options)
    written = pipeline.steps[index]['type']
    if pipeline.owner in MIXES and written != twin['type'].rpartition('.')[2]:
        return {**twin, 'skip_key': written if isinstance(written, str) else None}
    return twin


def _branches(pipeline: Pipeline, index: int) -> Iterator[Pipeline]:
    """The lists of steps within a step that only runs them."""
    step = pipeline.steps[index]
    if origin(resolve(TRANSFORMS, step, pipeline.scope)) not in _CONTAINERS:
        return
    lists = [((key,), value) for key, value in step.items() if isinstance(value, list)]
    if label(step).endswith('RandomChoice'):
        lists = [((*key, number), branch) for key, value in lists for number, branch in enumerate(value)]
    around: dict[str, Any] = {
        'before': [pipeline.wrapped, pipeline.before, pipeline.steps[:index]],
        'after': [pipeline.steps[index + 1 :], pipeline.after],
    }
    for keys, steps in lists:
        if isinstance(steps, list) and any(dicts_in(steps)):
            yield Pipeline((*pipeline.address, index, *keys), steps, scope_of(step, pipeline.scope), **around)


def _judged(pipeline: Pipeline, options: Options) -> Iterator[tuple[Pipeline, list[Verdict]]]:
    """Inner pipelines come first, as their addresses hold only until the outer one is edited."""
    verdicts = _judge(pipeline, options)
    for index, verdict in enumerate(verdicts):
        if verdict.twin is None and not options.keeps(pipeline.steps[index], pipeline.scope):
            for branch in _branches(pipeline, index):
                yield from _judged(branch, options)
    yield pipeline, verdicts


def _edit(address: Address, old: Sequence[Any], new: Sequence[Any]) -> Edit:
    """Refer to the steps that stay, so that they needn't be plain data, and are not written twice."""
    items: list[Any] = []
    for step in new:
        index = next((index for index, each in enumerate(old) if each is step), None)
        if index is None:
            items.append(step)
        elif items and isinstance(items[-1], slice) and items[-1].stop == index:
            items[-1] = slice(items[-1].start, index + 1)
        else:
            items.append(slice(index or None, index + 1))
    return Edit(address, items)


def _rows(pipeline: Pipeline, verdicts: Sequence[Verdict], new: Sequence[Any]) -> Iterator[Row]:
    fused = [step for step in new if label(step) == FUSED]
    number = 0
    for index, (step, verdict) in enumerate(zip_strict(pipeline.steps, verdicts)):
        if verdict.twin:
            number += index == 0 or verdicts[index - 1].twin is None
            loads = any(twin.get('partners') == 'dataset' for twin in dicts_in(verdict.twin))
            fate = f'fused {number}' if fused[1:] else 'fused'
            yield Row(fate, label(step), 'it loads its partners from the dataset' if loads else '')
        elif not any(step is each for each in new):
            packs = index == len(verdicts) - 1 and label(new[-1]) != LOADER
            yield Row('swapped', label(step), f'for {label(new[-1])}, which skips a copy' if packs else f'for {LOADER}')
        else:
            plain = label(step).rpartition('.')[2].startswith(('Load', 'Pack', 'Fused'))
            yield Row('stays', label(step), '' if plain else verdict.reason)


def _notes(judged: Sequence[tuple[Pipeline, list[Verdict]]]) -> Iterator[str]:
    twins = [verdict.twin for _, verdicts in judged for verdict in verdicts if verdict.twin]
    if not twins:
        return
    yield (
        'Fused steps draw from the same distributions, but not the same numbers. Their moves are joined into one '
        'resample, so pixels differ slightly.'
    )
    if any(verdict.cached for _, verdicts in judged for verdict in verdicts):
        yield (
            "Mosaic and mixup take their partners from each worker's cache of recent images, so each file is decoded "
            'once. --partners dataset loads them from the whole dataset, as the original does, and is slower.'
        )
    if any(can_reject(verdict.twin) for pipeline, verdicts in judged if pipeline.wrapped for verdict in verdicts):
        yield 'If a crop or filter leaves no object, the dataset repeats the whole Fused, and not that step alone.'
    own = {
        label(step): None
        for pipeline, verdicts in judged
        for index, step in enumerate(pipeline.steps)
        if any(verdict.twin for verdict in verdicts[index + 1 :])
        and origin(resolve(TRANSFORMS, step, pipeline.scope)).partition('.')[0] not in _HOSTS
    }
    if own:
        yield (
            f'Fused moves boxes, masks, keypoints and semantic maps. If {" or ".join(own)} adds a target under another '
            'key, it passes through unchanged.'
        )


def _last_twins(pipeline: Pipeline, verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    """The twins that always run right before the packer."""
    pairs = list(zip_strict(pipeline.steps, verdicts))[-2::-1]
    run = list(itertools.takewhile(lambda pair: pair[1].twin, pairs))[::-1]
    return [verdict.twin for step, verdict in run if verdict.twin and step['type'] not in pipeline.skipped]


def fuse_in_workers(settings: dict[str, Any], replacement: Replacement, options: Options) -> Conversion:
    pipelines = find_pipelines(settings)
    judged = [each for pipeline in pipelines for each in _judged(pipeline, options)]
    new = {pipeline.address: _fuse(pipeline, verdicts, options) for pipeline, verdicts in judged}
    result = Conversion(notes=[*_notes(judged), *shrink_loading(settings, pipelines, new, options)])
    for pipeline, verdicts in judged:
        steps = new[pipeline.address]
        packer = packer_twin(pipeline, (), options) if replacement.collates else None
        if packer and label(steps[-1]) != label(packer):
            steps[-1] = packer
        result.tables.append(Table(pipeline.address, tuple(_rows(pipeline, verdicts, steps))))
        if list(map(id, steps)) != list(map(id, pipeline.steps)):
            result.edits.append(_edit(pipeline.address, pipeline.steps, steps))
        if pipeline.owner == MIX and FUSED in map(label, steps):
            result.edits.append(Edit((*pipeline.address[:-1], 'type'), OUR_MIX))
            result.changes.append(f'MultiImageMixDataset -> {OUR_MIX}, whose skip_type_keys reach into Fused')
    if result.edits:
        result.inputs = [pipeline.address for pipeline in pipelines]
        final = [_last_twins(*each) for each in judged if each[0] in pipelines and not any(dicts_in(each[0].after))]
        result += multi_scale(settings, final, replacement, options)
    return result
