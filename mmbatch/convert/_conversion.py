"""Work out the edits that put a config on mmbatch, and all that its owner should be told about them."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from mmengine.config import Config

from .._errors import InputError
from ..config import Address, Edit, find_preprocessor, label, settings_of, value_at
from ..transforms import TWINS
from ._moved_steps import Cut, cut_phase, stages
from ._multi_scale import multi_scale
from ._options import BARE, Options
from ._preprocessor import replace_preprocessor
from ._schedule import Phase, Unreadable, read_schedule
from ._twins import FROM_DATASET, MIXING, dicts_in, twins_in


@dataclass
class Conversion:
    edits: list[Edit]
    changes: list[str]
    notes: list[str]
    cuts: list[tuple[Phase, list[Cut]]] = field(default_factory=list)
    inputs: list[Address] = field(default_factory=list)
    """The settings that the edits replace or depend on. If one of them changes, the edits are out of date."""


def convert(cfg: Config, options: Options = BARE) -> Conversion:
    """Leave ``cfg`` as it is. Raises an ``InputError`` with the reason if nothing in it can be converted."""
    settings = settings_of(cfg)
    for key in ('model', 'train_dataloader'):
        if not isinstance(settings.get(key), dict):
            raise InputError(f'it sets no {key}, so there is no training to speed up.')
    replacement = replace_preprocessor(settings)
    conversion = Conversion(replacement.edits, replacement.changes, replacement.notes)
    try:
        _convert_pipelines(settings, conversion, replacement.stays)
    except Unreadable as reason:
        conversion.changes.append(f'pipelines: stay as they are, as {reason}')
    if conversion.edits:
        edits = sorted(conversion.edits, key=lambda edit: 'data_preprocessor' in edit.address)
        conversion.edits = [*_import_mmbatch(settings), *edits]
        conversion.inputs = _outermost([*conversion.inputs, *(edit.address for edit in conversion.edits)])
    return conversion


def _outermost(addresses: list[Address]) -> list[Address]:
    """Each of ``addresses`` once, without those that lie inside another."""
    return [
        address
        for index, address in enumerate(addresses)
        if address not in addresses[:index] and not any(address[:n] in addresses for n in range(len(address)))
    ]


def _import_mmbatch(settings: dict[str, Any]) -> list[Edit]:
    """mmbatch comes first: without compiled mmcv, the user's modules can import mmdet's models only after it."""
    theirs = settings.get('custom_imports') or {}
    imports = theirs.get('imports') or []
    if 'mmbatch' in ([imports] if isinstance(imports, str) else imports):
        return []
    if not imports:
        return [Edit(('custom_imports',), {'imports': ['mmbatch']})]
    return [Edit(('custom_imports', 'imports'), ['mmbatch', imports if isinstance(imports, str) else slice(None)])]


def _convert_pipelines(settings: dict[str, Any], conversion: Conversion, no_moves: str) -> None:
    address, scope = find_preprocessor(settings)
    preprocessor = value_at(settings, address)
    present = preprocessor.get('transforms') or []
    if twins_in(present) & FROM_DATASET:
        no_moves = "the preprocessor's transforms take partners as the dataset gives them"
    schedule = read_schedule(settings, settings.get('default_scope'))
    barred = dict.fromkeys(TWINS.values(), no_moves) if no_moves else {}
    conversion.cuts = [(phase, cut_phase(phase, barred)) for phase in schedule.phases]
    edits = _shorten(conversion)

    moved = [(phase.begin, list(cuts[0].running.values())) for phase, cuts in conversion.cuts]
    if transforms := stages(moved):
        conversion.notes += [*schedule.notes, *_differences(transforms)]
        if not present and (resize := multi_scale(preprocessor, scope, [twins for _, twins in moved])):
            transforms.append(resize)
            edits.append(Edit((*address, 'batch_augments'), None))
            conversion.changes.append(f'batch_augments: {label(preprocessor["batch_augments"][0])} -> {resize["type"]}')
            conversion.notes.append(
                'MultiScale uses the same sizes equally often, but in shuffled rounds, and from the first step on.'
            )
        edits.append(Edit((*address, 'transforms'), [*transforms, slice(None)] if present else transforms))
    if edits:
        conversion.inputs = [*schedule.inputs, address]
        conversion.edits += edits


def _shorten(conversion: Conversion) -> list[Edit]:
    """Take the moved steps out, and remove each hook that would then switch to the pipeline already in use."""

    def remainder(cut: Cut) -> str:
        return repr([cut.pipeline.scope, list(cut.pipeline.steps[: cut.kept]), cut.packer or cut.pipeline.steps[-1:]])

    idle = [
        phase.hook
        for (_, before), (phase, cuts) in itertools.pairwise(conversion.cuts)
        if phase.hook and remainder(before[0]) == remainder(cuts[0])
    ]
    edits = {}
    for phase, cuts in conversion.cuts:
        if phase.hook in idle:
            conversion.changes.append(
                f'PipelineSwitchHook: removed, as Stage switches in its place at epoch {phase.begin}'
            )
            continue
        for cut in cuts:
            if cut.packer is not None and list(cut.pipeline.steps[cut.kept :]) != [cut.packer]:
                edits[cut.pipeline.address] = [slice(cut.kept), cut.packer] if cut.kept else [cut.packer]
    removals = [Edit((name,), [slice(index), slice(index + 1, None)]) for name, index in sorted(idle, reverse=True)]
    return [*itertools.starmap(Edit, edits.items()), *removals]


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
    if any(
        (twin['type'] == 'mmbatch.RandomCrop' and not twin.get('allow_negative_crop'))
        or (twin['type'] == 'mmbatch.FilterAnnotations' and twin.get('keep_empty', True))
        for twin in dicts_in(transforms)
    ):
        notes.append(
            'If a crop or filter leaves no object, the same image is drawn again, and the tenth draw stands. mmdet '
            'fetches another image, or in a MultiImageMixDataset repeats that step.'
        )
    notes.append(
        "The moved steps run on the model's device. If you train on a CPU, that is in the training process and no "
        'longer in the workers, which can be slower: mmbatch profile tells.'
    )
    return notes
