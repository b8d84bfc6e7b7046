"""What a config of mmseg, mmpose or mmpretrain gets in the place of a detector's collate, loaders and packer."""

from __future__ import annotations

from typing import Any

from mmengine.registry import MODELS

from ..._utils import InputError, ancestry, qualified_name, resolve, type_name
from ...models import suit_seg_preprocessor
from .._build import find_preprocessor
from .._edits import Edit, value_at
from ._loading import LOADER, plain_step
from ._pipelines import Pipeline
from ._preprocessor import COLLATE, SAMPLE_COLLATES, Replacement, collate_of
from ._result import Conversion, Options

SEG_LOADER = 'mmbatch.LoadSegAnnotations'
_SEG_PACKER = 'mmseg.PackSegInputs'
_CLASSIFIERS = 'mmpretrain.ClsDataPreprocessor'
_SEGMENTERS = 'mmseg.SegDataPreProcessor'
_OUR_SEGMENTERS = 'mmbatch.SegPreprocessor'
_TAKE_LISTS = (_SEGMENTERS, _OUR_SEGMENTERS, 'mmpose.PoseDataPreprocessor', _CLASSIFIERS)


def _preprocessor(settings: dict[str, Any]) -> str:
    """Return the preprocessor's qualified name. A classifier gives a type to one that has none."""
    try:
        key_path, scope = find_preprocessor(settings)
        config = value_at(settings, key_path)
    except InputError:
        config = {}
    if 'type' in config:
        return qualified_name(resolve(MODELS, config, scope)) or type_name(config)
    model = resolve(MODELS, settings['model'], settings.get('default_scope'))
    return (
        _CLASSIFIERS if 'mmpretrain.ImageClassifier' in ancestry(model) else f'that of {type_name(settings["model"])}'
    )


def replace_collate(settings: dict[str, Any]) -> Replacement:
    """Swap in ``packed_collate``, whose batches the toolboxes' preprocessors read as they read a list of samples."""
    config, collate = collate_of(settings)
    preprocessor = _preprocessor(settings)
    stays = 'the toolbox has a preprocessor of its own'
    if collate not in SAMPLE_COLLATES:
        reason = f'collate_fn: {type_name(config)} stays, as it has behaviour of its own'
        return Replacement(Conversion(changes=[reason]), stays, collates=False)
    if preprocessor not in _TAKE_LISTS:
        reason = f'collate_fn: stays, as the preprocessor, {preprocessor}, may need its batches'
        return Replacement(Conversion(changes=[reason]), stays, collates=False)
    conversion = Conversion()
    if collate != 'mmbatch.packed_collate':
        conversion.edits.append(Edit(COLLATE, {'type': 'packed_collate'}))
        conversion.changes.append(f'collate_fn: {type_name(config)} -> packed_collate')
    if preprocessor == _SEGMENTERS:
        conversion += _swap_seg_preprocessor(settings)
    return Replacement(conversion, stays)


def _swap_seg_preprocessor(settings: dict[str, Any]) -> Conversion:
    key_path, _ = find_preprocessor(settings)
    config = value_at(settings, key_path)
    if not suit_seg_preprocessor(config):
        return Conversion(changes=['data_preprocessor: stays, because of its batch_augments or its seg_pad_val'])
    change = f'data_preprocessor: {type_name(config)} -> {_OUR_SEGMENTERS}, which wraps it, and gives the same batches'
    return Conversion([Edit((*key_path, 'type'), _OUR_SEGMENTERS)], [change])


def swap_seg_steps(steps: list[Any], pipeline: Pipeline, settings: dict[str, Any], options: Options) -> None:
    """Among ``steps``, the new ones of ``pipeline``, swap those that load and pack for mmseg."""
    for index, step in enumerate(steps):
        maps = plain_step(step, pipeline.scope, ['mmseg.LoadAnnotations'], options)
        if maps is None:
            continue
        steps[index] = {**maps, 'type': SEG_LOADER, **options.cache_arguments()}
        # Only an image from our loader is left for the collate to render.
        image = plain_step(steps[0], pipeline.scope, ['mmcv.LoadImageFromFile'], options)
        if image is not None:
            steps[0] = {**image, 'type': LOADER, 'transforms': []}
    packer = plain_step(steps[-1], pipeline.scope, [_SEG_PACKER], options) if steps else None
    if packer is None or _preprocessor(settings) != _OUR_SEGMENTERS:
        return
    if {'img', 'gt_seg_map'}.isdisjoint(packer.get('meta_keys', ())):
        steps[-1] = {**packer, 'type': 'mmbatch.PackSegInputs'}
