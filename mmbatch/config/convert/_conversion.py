"""Work out the edits that put a config on mmbatch, and apply them for ``--fast``."""

from __future__ import annotations

from typing import Any

from mmengine.config import Config

from ..._utils import InputError, KeyPath, configs_in, type_name
from ...transforms import TRUSTED_HOOKS, trusted_in
from .._build import toolbox_of
from .._edits import Edit, apply_edits, edited, imports_of, settings_of
from ._device import move_to_device
from ._loading import convert_image_cache
from ._pipelines import UnknownPipeline, hooks_of
from ._preprocessor import Irreplaceable, Replacement, replace_preprocessor
from ._report import report
from ._result import DEFAULTS, RESUMING, VALIDATION, Conversion, Options
from ._run import convert_datasets, convert_metrics, convert_resuming
from ._toolboxes import replace_collate
from ._validation import convert_validation
from ._workers import fuse_in_workers


def convert(cfg: Config, options: Options = DEFAULTS) -> Conversion:
    """Return the edits for ``cfg``, which stays as it is. Raises an ``InputError`` if nothing can be converted."""
    settings = settings_of(cfg)
    _check_config(settings)
    toolbox = toolbox_of(settings)
    if toolbox and options.to == 'device':
        raise InputError(f"--to device needs a detector's preprocessor, and this is a config of {toolbox}. Use --fast.")
    _check_options(settings, options)
    options = options._replace(trust_hook=tuple(dict.fromkeys([*trusted_in(settings), *options.trust_hook])))
    try:
        return _convert(settings, options)
    except Irreplaceable as reason:
        message = str(reason)
        if options.to != 'workers' and _fused_steps(settings, options):
            message += ' With --to workers, its pipeline can still be fused.'
        raise InputError(message) from None


def _check_config(settings: dict[str, Any]) -> None:
    if 'train_dataloader' not in settings and isinstance(settings.get('data'), dict) and 'train' in settings['data']:
        raise InputError(
            'it is in the format of mmdet 2.x (data=dict(train=...)), and mmbatch needs that of 3.x. Port it first, '
            'with the guide "Migrate Configuration File from MMDetection 2.x to 3.x" in the manual of mmdet.'
        )
    for key in ('model', 'train_dataloader'):
        if not isinstance(settings.get(key), dict):
            raise InputError(f'it sets no {key}, so there is no training to speed up.')


def _check_options(settings: dict[str, Any], options: Options) -> None:
    if options.partners == 'dataset' and options.to != 'workers':
        raise InputError('--partners dataset needs --to workers: the device has no dataset to load from.')
    hooks = hooks_of(settings)
    trustable = [*(hook.config for hook in hooks), *configs_in(settings['train_dataloader'].get('dataset'))]
    for name in options.trust_hook:
        if not any(Options(trust_hook=(name,)).trusts(type_name(each)) for each in trustable):
            known = ', '.join(hook.name for hook in hooks)
            raise InputError(f'--trust-hook names {name}, which is none of its hooks: {known}.')
    parts = [
        settings['train_dataloader'],
        [each.get('batch_augments') for each in configs_in([settings['model'], settings.get('data_preprocessor')])],
        [hook.config for hook in hooks],
    ]
    evaluation = [settings.get(key) for key in ('val_dataloader', 'val_evaluator', 'test_dataloader', 'test_evaluator')]
    scope = settings.get('default_scope')
    for name in options.keep:
        if name in (VALIDATION, RESUMING):
            continue
        if not any(Options(keep=(name,)).keeps(each, scope) for each in configs_in([parts, evaluation])):
            steps = configs_in([each.get('pipeline') for each in configs_in(parts)])
            known = ', '.join(dict.fromkeys(map(type_name, steps)))
            raise InputError(f'--keep names {name}, which is none of its steps: {known}.')


def _fused_steps(settings: dict[str, Any], options: Options) -> int:
    try:
        return _convert(settings, options._replace(to='workers')).replaced
    except Irreplaceable:
        return 0


def _convert(settings: dict[str, Any], options: Options) -> Conversion:
    is_detector = toolbox_of(settings) is None
    refusal = None
    try:
        replacement = replace_preprocessor(settings, options) if is_detector else replace_collate(settings)
    except Irreplaceable as reason:
        if options.to != 'workers':
            raise
        refusal = reason
        stay = Conversion(changes=[f'collate_fn and data_preprocessor: stay, as {reason}'])
        replacement = Replacement(stay, collates=False, stays=str(reason))
    conversion = replacement.conversion
    conversion += _convert_pipelines(edited(settings, conversion.edits), replacement, options)
    is_fused = any(row.step == 'mmbatch.Fused' for table in conversion.tables for row in table.rows)
    if refusal and not conversion.edits and not is_fused:
        raise refusal
    if options.to == 'workers' and not options.keep_pipeline:
        if is_detector:
            conversion += convert_datasets(settings, options)
            conversion += convert_metrics(settings, options)
            conversion += convert_validation(settings, replacement, options)
        conversion += convert_resuming(settings, options)
    if options.no_cache or (options.to == 'workers' and not options.keep_pipeline):
        conversion += convert_image_cache(edited(settings, conversion.edits), options)
    trusted = list(options.trust_hook)
    if trusted != trusted_in(settings):  # The run checks the hooks again, since a config can gain one later.
        conversion.edits.append(Edit((TRUSTED_HOOKS,), trusted))
    if not conversion.edits:
        return conversion
    edits = sorted(conversion.edits, key=lambda edit: 'data_preprocessor' in edit.key_path)
    conversion.edits = [*_import_mmbatch(settings), *edits]
    conversion.inputs = _outermost([*conversion.inputs, *(edit.key_path for edit in conversion.edits)])
    return conversion


def _convert_pipelines(settings: dict[str, Any], replacement: Replacement, options: Options) -> Conversion:
    if options.keep_pipeline:
        return Conversion(changes=['pipelines: stay as they are, as you asked'])
    place = fuse_in_workers if options.to == 'workers' else move_to_device
    try:
        return place(settings, replacement, options)
    except UnknownPipeline as reason:
        return Conversion(changes=[f'pipelines: stay as they are, as {reason}'])


def _outermost(key_paths: list[KeyPath]) -> list[KeyPath]:
    """Return each of ``key_paths`` once, without those that lie inside another."""
    outermost = []
    for key_path in key_paths:
        is_inside = any(key_path[:length] in key_paths for length in range(len(key_path)))
        if not is_inside and key_path not in outermost:
            outermost.append(key_path)
    return outermost


def _import_mmbatch(settings: dict[str, Any]) -> list[Edit]:
    """Import mmbatch first: without compiled mmcv, the user's modules can import mmdet's models only after it."""
    imports = imports_of(settings)
    key_path = ('custom_imports', 'imports')
    if not imports:
        return [Edit(('custom_imports',), {'imports': ['mmbatch']})]
    if 'mmbatch' in imports:
        return []
    is_one_name = isinstance(settings['custom_imports']['imports'], str)
    return [Edit(key_path, ['mmbatch', imports[0] if is_one_name else slice(None)])]


def make_fast(cfg: Config, options: Options = DEFAULTS) -> str:
    """Convert ``cfg`` in place, and return the report."""
    try:
        conversion = convert(cfg, options)
    except InputError as reason:
        raise InputError(f'cannot convert {cfg.filename}: {reason}') from reason
    apply_edits(cfg, conversion.edits)
    return report(conversion)
