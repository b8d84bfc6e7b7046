"""Work out the edits that put a config on mmbatch."""

from __future__ import annotations

from typing import Any

from mmengine.config import Config

from .._errors import InputError
from ..config import Address, Edit, edited, label, settings_of
from ._device import move_to_device
from ._options import BARE, Options
from ._pipelines import Unreadable, hooks_of
from ._preprocessor import Irreplaceable, Replacement, replace_preprocessor
from ._result import Conversion
from ._twins import dicts_in
from ._workers import fuse_in_workers


def convert(cfg: Config, options: Options = BARE) -> Conversion:
    """Leave ``cfg`` as it is. Raises an ``InputError`` with the reason if nothing in it can be converted."""
    settings = settings_of(cfg)
    _check(settings, options)
    try:
        conversion = _convert(settings, options)
    except Irreplaceable as reason:
        better = options.to != 'workers' and '--to' not in str(reason) and _fused_steps(settings, options)
        raise InputError(f'{reason}' + ' With --to workers, its pipeline can still be fused.' * bool(better)) from None
    if options.to is None and conversion.edits and (fused := _fused_steps(settings, options)):
        conversion.notes.append(
            f'--to workers is the better choice, unless you have a GPU and few cores: it fuses {fused} steps where '
            f'this moves {conversion.replaced}, keeps the training thread free, and follows later changes of the '
            'schedule.'
        )
    return conversion


def _check(settings: dict[str, Any], options: Options) -> None:
    if 'train_dataloader' not in settings and isinstance(settings.get('data'), dict) and 'train' in settings['data']:
        raise InputError(
            'it is in the format of mmdet 2.x (data=dict(train=...)), and mmbatch needs that of 3.x. Port it first, '
            'with the guide "Migrate Configuration File from MMDetection 2.x to 3.x" in the manual of mmdet.'
        )
    for key in ('model', 'train_dataloader'):
        if not isinstance(settings.get(key), dict):
            raise InputError(f'it sets no {key}, so there is no training to speed up.')
    if options.partners == 'dataset' and options.to != 'workers':
        raise InputError('--partners dataset needs --to workers: the device has no dataset to load from.')
    augments = [each.get('batch_augments') for each in dicts_in([settings['model'], settings.get('data_preprocessor')])]
    steps = list(dicts_in([settings['train_dataloader'], augments, list(hooks_of(settings))]))
    for name in options.keep:
        if not any(Options(keep=(name,)).keeps(step, settings.get('default_scope')) for step in steps):
            known = {label(step): None for each in steps for step in dicts_in(each.get('pipeline'))}
            raise InputError(f'--keep names {name}, which is none of its steps: {", ".join(known)}.')


def _fused_steps(settings: dict[str, Any], options: Options) -> int:
    try:
        return _convert(settings, options._replace(to='workers')).replaced
    except Irreplaceable:
        return 0


def _convert(settings: dict[str, Any], options: Options) -> Conversion:
    refusal = None
    try:
        replacement = replace_preprocessor(settings, options)
    except Irreplaceable as reason:
        if options.to != 'workers':
            raise
        stay = Conversion(changes=[f'collate_fn and data_preprocessor: stay, as {reason}'])
        refusal, replacement = reason, Replacement(stay, collates=False, stays=str(reason))
    conversion = replacement.conversion
    try:
        if options.keep_pipeline:
            raise Unreadable('you asked')
        place = fuse_in_workers if options.to == 'workers' else move_to_device
        conversion += place(edited(settings, conversion.edits), replacement, options)
    except Unreadable as reason:
        conversion.changes.append(f'pipelines: stay as they are, as {reason}')
    if conversion.edits:
        edits = sorted(conversion.edits, key=lambda edit: 'data_preprocessor' in edit.address)
        conversion.edits = [*_import_mmbatch(settings), *edits]
        conversion.inputs = _outermost([*conversion.inputs, *(edit.address for edit in conversion.edits)])
    elif refusal and not any(row.step == 'mmbatch.Fused' for table in conversion.tables for row in table.rows):
        raise refusal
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
