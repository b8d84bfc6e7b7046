"""Move the last steps of each pipeline into the preprocessor, which runs them on the model's device."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, Dict, List, Sequence, Tuple

from .._versions import pairwise, zip_strict
from ..config import Address, Edit, find_preprocessor, label, value_at
from ..transforms import TWINS, Compose, Detail, Mixing
from ._moved_steps import Cut, cut_phase, stages
from ._multi_scale import multi_scale
from ._options import Options
from ._pipelines import OUR_MIX
from ._preprocessor import Replacement
from ._result import Conversion, Row, Table
from ._schedule import Phase, read_schedule
from ._twins import FROM_DATASET, MIXING, can_reject, twins_in

Phases = Sequence[Tuple[Phase, List[Cut]]]
Caps = Dict[Address, List[Dict[str, Any]]]
"""The step that a pipeline gains in front of its packer."""


def move_to_device(settings: dict[str, Any], replacement: Replacement, options: Options) -> Conversion:
    address, _ = find_preprocessor(settings)
    present, no_moves = value_at(settings, address).get('transforms') or [], replacement.stays
    if twins_in(present) & FROM_DATASET:
        no_moves = "the preprocessor's transforms take partners as the dataset gives them"
    schedule = read_schedule(settings, settings.get('default_scope'))
    barred = dict.fromkeys(TWINS.values(), no_moves) if no_moves else {}
    phases = [(phase, cut_phase(phase, barred, options)) for phase in schedule.phases]
    caps = _caps(phases) if options.to else {}
    result = _shorten(phases, caps) if replacement.collates else Conversion()
    for phase, cuts in phases:
        when = f'from epoch {phase.begin} (counted from 0)' if phases[1:] else ''
        result.tables += [Table(cut.pipeline.address, tuple(_rows(cut)), when) for cut in cuts]

    moved = [(phase.begin, list(cuts[0].running.values())) for phase, cuts in phases]
    if transforms := stages(moved):
        result.notes += [*schedule.notes, *_differences(transforms), *_on_photos(phases, caps) * bool(options.to)]
        resize = multi_scale(settings, [twins for _, twins in moved], replacement, options)
        if resize.edits:
            transforms += resize.edits.pop().value
        result += resize
        result.edits.append(Edit((*address, 'transforms'), [*transforms, slice(None)] if present else transforms))
    result.inputs = [*schedule.inputs, address] if result.edits else []
    return result


def _caps(phases: Phases) -> Caps:
    """Shrink large photos in the worker, as far as the moved steps would in every phase that uses the pipeline."""
    details: dict[Address, list[Detail | None]] = {}
    for cut in (cut for _, cuts in phases for cut in cuts if cut.kept < len(cut.verdicts)):
        recipe = Compose(cut.running.values())
        mixers = (each for each in recipe.modules() if isinstance(each, Mixing) and each.as_loaded)
        details.setdefault(cut.pipeline.address, []).extend([recipe.detail(), *(m.partner_detail() for m in mixers)])
    caps: Caps = {}
    for address, enough in zip_strict(details, map(Detail.of_any, details.values())):
        if enough is not None and enough.scale and not enough.passes:
            shrink = {'type': 'mmbatch.Shrink', 'scale': enough.scale, 'fit': enough.fit}
            caps[address] = [{'type': 'mmbatch.Fused', 'transforms': [shrink]}]
    return caps


def _on_photos(phases: Phases, caps: Caps) -> list[str]:
    whole = any(
        cut.pipeline.address not in caps and all('Load' in label(step) for step in cut.pipeline.steps[: cut.kept])
        for _, cuts in phases
        for cut in cuts
    )
    shrunk = ['mmbatch.Shrink resizes images that are larger than the recipe uses before they leave the worker.']
    return (
        shrunk * bool(caps) + ['A moved step takes images at their own size, so a large photo crosses whole.'] * whole
    )


def _shorten(phases: Phases, caps: Caps) -> Conversion:
    """Take the moved steps out, and remove each hook that would then switch to the pipeline already in use."""

    def remainder(cut: Cut) -> str:
        steps = [*cut.pipeline.steps[: cut.kept], *caps.get(cut.pipeline.address, ())]
        return repr([cut.pipeline.scope, steps, cut.packer or cut.pipeline.steps[-1:]])

    idle = [
        phase.hook
        for (_, before), (phase, cuts) in pairwise(phases)
        if phase.hook and remainder(before[0]) == remainder(cuts[0])
    ]
    edits: dict[Address, Any] = {}
    changes = []
    for phase, cuts in phases:
        if phase.hook in idle:
            changes.append(f'PipelineSwitchHook: removed, as Stage switches in its place at epoch {phase.begin}')
            continue
        for cut in cuts:
            if cut.packer is not None and list(cut.pipeline.steps[cut.kept :]) != [cut.packer]:
                edits[cut.pipeline.address] = [
                    *[slice(cut.kept)] * (cut.kept > 0),
                    *caps.get(cut.pipeline.address, ()),
                    cut.packer,
                ]
                if cut.pipeline.wrapped is not None and cut.pipeline.address in caps:
                    edits[(*cut.pipeline.address[:-1], 'type')] = OUR_MIX  # mmdet's would copy each photo twice.
    removals = [Edit((name,), [slice(index), slice(index + 1, None)]) for name, index in sorted(idle, reverse=True)]
    return Conversion([*itertools.starmap(Edit, edits.items()), *removals], changes)


def _differences(transforms: list[dict[str, Any]]) -> list[str]:
    """The ways in which these twins differ from the steps that they replace."""
    notes = [
        'Twins draw from the same distributions, but not the same numbers. Their moves are joined into one resample, '
        'so pixels differ slightly.'
    ]
    if twins_in(transforms) & MIXING:
        notes.append(
            'Mosaic and mixup take their partners from the batch and from a cache of recent images, where mmdet takes '
            "them from the whole dataset or from each worker's cache."
        )
    if can_reject(transforms):
        notes.append(
            'If a crop or filter leaves no object, the same image is drawn again, and the tenth draw stands. mmdet '
            'fetches another image, or in a MultiImageMixDataset repeats that step.'
        )
    notes.append(
        "The moved steps run on the model's device. If you train on a CPU, that is in the training process and no "
        'longer in the workers, which can be slower: mmbatch profile tells.'
    )
    return notes


def _rows(cut: Cut) -> Iterator[Row]:
    pipeline, running = cut.pipeline, cut.running
    if pipeline.wrapped is not None:
        yield Row('stays', 'the wrapped dataset', 'it supplies the images to mix')
    for index, (step, (twin, reason, *_)) in enumerate(zip(pipeline.steps, cut.verdicts)):
        yield Row('moves' if twin else 'stays', label(step), 'turned off' if twin and index not in running else reason)
    for last in pipeline.steps[-1:]:
        if (packer := cut.packer) is None or packer == last:
            yield Row('stays', label(last))
            continue
        detail = f'for {packer["type"]}, which skips a copy'
        if packer.get('meta_keys') != last.get('meta_keys'):
            detail += '; the meta_keys that moved steps supply now come from their twins'
        yield Row('swapped', label(last), detail)
