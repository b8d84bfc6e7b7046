"""Move the last steps of each pipeline into the preprocessor, which runs them on the model's device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Dict, List, Sequence, Tuple

from ..._utils import KeyPath, pairwise, short_type_name, type_name
from ...transforms import TWINS, Compose, MaxResolution, Mixing
from .._build import find_preprocessor
from .._edits import Edit, value_at
from ._pipelines import OUR_MIX, why_uneven
from ._preprocessor import Replacement, multi_scale
from ._result import Conversion, Options, ReportTable, Row
from ._stages import Cut, Phase, cut_phase, read_schedule, stages
from ._twins import FROM_DATASET, MIXING, Barred, any_rejects, twins_in

_Phases = Sequence[Tuple[Phase, List[Cut]]]
_Caps = Dict[KeyPath, List[Dict[str, Any]]]
"""The step that a pipeline gains in front of its packer."""


def move_to_device(settings: dict[str, Any], replacement: Replacement, options: Options) -> Conversion:
    key_path, _ = find_preprocessor(settings)
    present = value_at(settings, key_path).get('transforms') or []
    why_none_moves = replacement.stays
    if twins_in(present) & FROM_DATASET:
        why_none_moves = "the preprocessor's transforms take partners as the dataset gives them"
    barred = dict.fromkeys(TWINS.values(), why_none_moves) if why_none_moves else {}
    schedule = read_schedule(settings, options)
    phases = [(phase, _cut(settings, phase, barred, options)) for phase in schedule.phases]
    caps = _caps(phases)
    result = _shorten(phases, caps) if replacement.collates else Conversion()
    for phase, cuts in phases:
        when = f'from epoch {phase.begin} (counted from 0)' if len(phases) > 1 else ''
        result.tables += [ReportTable(cut.pipeline.key_path, tuple(_rows(cut)), when) for cut in cuts]

    moved = [(phase.begin, list(cuts[0].running.values())) for phase, cuts in phases]
    transforms = stages(moved)
    if transforms:
        result.notes += [*schedule.notes, *_differences(transforms), *_on_photos(phases, caps)]
        resize = multi_scale(settings, [twins for _, twins in moved], replacement, options)
        if resize.edits:
            transforms += resize.edits.pop().value
        result += resize
        result.edits.append(Edit((*key_path, 'transforms'), [*transforms, slice(None)] if present else transforms))
    result.inputs = [*schedule.inputs, key_path] if result.edits else []
    return result


def _cut(settings: dict[str, Any], phase: Phase, barred: Barred, options: Options) -> list[Cut]:
    """Cut a phase. A step that loads partners stays if the images that reach the device are no fair sample."""
    cuts = cut_phase(phase, barred, options)
    for cut in cuts:
        cause = why_uneven(settings, cut.pipeline.key_path)
        loading = twins_in([verdict.twin for verdict in cut.verdicts if verdict.partners]) & MIXING
        if cause and loading:
            reason = f'{cause} may pick some images more often, and its partners are from the whole dataset'
            return cut_phase(phase, {**dict.fromkeys(loading, reason), **barred}, options)
    return cuts


def _all_cuts(phases: _Phases) -> list[Cut]:
    return [cut for _, cuts in phases for cut in cuts]


def _caps(phases: _Phases) -> _Caps:
    """Shrink large photos in the worker, as far as the moved steps would in every phase that uses the pipeline."""
    resolutions: dict[KeyPath, list[MaxResolution]] = {}
    for cut in _all_cuts(phases):
        if cut.kept == len(cut.verdicts):
            continue
        recipe = Compose(cut.running.values())
        used = resolutions.setdefault(cut.pipeline.key_path, [])
        used.append(recipe.max_resolution())
        used += [each.partner_resolution() for each in recipe.modules() if isinstance(each, Mixing) and each.as_loaded]
    caps: _Caps = {}
    for key_path, used in resolutions.items():
        enough = MaxResolution.of_any(used)
        if enough.scale and not enough.passes:
            shrink = {'type': 'mmbatch.Shrink', 'scale': enough.scale, 'fit': enough.fit}
            caps[key_path] = [{'type': 'mmbatch.Fused', 'transforms': [shrink]}]
    return caps


def _on_photos(phases: _Phases, caps: _Caps) -> Iterator[str]:
    if caps:
        yield 'mmbatch.Shrink resizes images that are larger than the recipe uses before they leave the worker.'
    for cut in _all_cuts(phases):
        only_loads = all(short_type_name(step).startswith('Load') for step in cut.pipeline.steps[: cut.kept])
        if only_loads and cut.pipeline.key_path not in caps:
            yield 'A moved step takes images at their own size, so a large photo crosses whole.'
            return


def _remainder(cut: Cut, caps: _Caps) -> str:
    """Return what is left of a pipeline in the worker, in a form to compare."""
    steps = [*cut.pipeline.steps[: cut.kept], *caps.get(cut.pipeline.key_path, ())]
    return repr([cut.pipeline.scope, steps, cut.packer or cut.pipeline.steps[-1:]])


def _shortened(cut: Cut, caps: _Caps) -> Iterator[Edit]:
    key_path = cut.pipeline.key_path
    if cut.packer is None or list(cut.pipeline.steps[cut.kept :]) == [cut.packer]:
        return
    kept = [slice(cut.kept)] if cut.kept else []
    yield Edit(key_path, [*kept, *caps.get(key_path, ()), cut.packer])
    if cut.pipeline.wrapped is not None and key_path in caps:
        yield Edit((*key_path[:-1], 'type'), OUR_MIX)  # mmdet's would copy each photo twice.


def _shorten(phases: _Phases, caps: _Caps) -> Conversion:
    """Take the moved steps out, and remove each hook that would then switch to the pipeline already in use."""
    idle_hooks = []
    for (_, earlier), (phase, cuts) in pairwise(phases):
        if phase.hook and _remainder(earlier[0], caps) == _remainder(cuts[0], caps):
            idle_hooks.append(phase.hook)
    edits: dict[KeyPath, Edit] = {}  # Two phases may use one pipeline.
    changes = []
    for phase, cuts in phases:
        if phase.hook in idle_hooks:
            changes.append(f'PipelineSwitchHook: removed, as Stage switches in its place at epoch {phase.begin}')
        else:
            edits.update({edit.key_path: edit for cut in cuts for edit in _shortened(cut, caps)})
    result = Conversion(list(edits.values()), changes)
    for key, index in sorted(idle_hooks, reverse=True):
        result.edits.append(Edit((key,), [slice(index), slice(index + 1, None)]))
    return result


def _differences(transforms: list[dict[str, Any]]) -> list[str]:
    """Return the ways in which these twins differ from the steps that they replace."""
    notes = [
        'Twins draw from the same distributions, but not the same numbers. Their warps are joined into one resample, '
        'so pixels differ slightly.'
    ]
    if twins_in(transforms) & MIXING:
        notes.append(
            'Mosaic and mixup take their partners from the batch and from a cache of recent images, where mmdet takes '
            "them from the whole dataset or from each worker's cache."
        )
    if any_rejects(transforms):
        notes.append(
            'If a crop or filter leaves no object, the same image is tried again, and the tenth try stands. mmdet '
            'fetches another image, or in a MultiImageMixDataset repeats that step.'
        )
    notes.append(
        "The moved steps run on the model's device. If you train on a CPU, that is in the training process and no "
        'longer in the workers, which can be slower: mmbatch profile tells.'
    )
    return notes


def _rows(cut: Cut) -> Iterator[Row]:
    pipeline = cut.pipeline
    if pipeline.wrapped is not None:
        yield Row('stays', 'the wrapped dataset', 'it supplies the images to mix')
    for index, (step, verdict) in enumerate(zip(pipeline.steps, cut.verdicts)):
        if verdict.twin is None:
            yield Row('stays', type_name(step), verdict.reason)
        else:
            yield Row('moves', type_name(step), verdict.reason if index in cut.running else 'turned off')
    if not pipeline.steps:
        return
    last = pipeline.steps[-1]
    packer = cut.packer
    if packer is None or packer == last:
        yield Row('stays', type_name(last))
        return
    remark = f'for {packer["type"]}, which skips a copy'
    if packer.get('meta_keys') != last.get('meta_keys'):
        remark += '; the meta_keys that moved steps supply now come from their twins'
    yield Row('swapped', type_name(last), remark)
