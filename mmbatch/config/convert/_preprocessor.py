"""Replace the collate function and the data preprocessor, as far as ours do the same."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from mmengine.registry import DATASETS, FUNCTIONS, MODELS

from ..._utils import InputError, KeyPath, qualified_name, resolve, scope_of, type_name, zip_strict
from ...models import BatchPreprocessor
from ...transforms import find_step_access
from .._build import find_preprocessor
from .._edits import Edit, value_at
from ._pipelines import Pipeline, hooks_of
from ._result import Conversion, Options
from ._twins import Twins, declaration, judge_step

_OURS = 'mmbatch.BatchPreprocessor'
COLLATE = ('train_dataloader', 'collate_fn')
_PACKED = 'mmbatch.packed_collate'
SAMPLE_COLLATES = ('mmengine.pseudo_collate', 'mmengine.default_collate', _PACKED)
_FLAT_COLLATES = ('mmyolo.yolov5_collate', 'yolo_world.yolow_collate', 'mmbatch.flat_collate')
# The preprocessors that BatchPreprocessor does all the work of, and the collates that they train with.
_PREPROCESSORS = {
    'mmdet.DetDataPreprocessor': SAMPLE_COLLATES,
    'mmyolo.YOLOv5DetDataPreprocessor': _FLAT_COLLATES,
    'yolo_world.YOLOWDetDataPreprocessor': _FLAT_COLLATES,
    _OURS: (*SAMPLE_COLLATES, *_FLAT_COLLATES),
}
# PPYOLOE's augments before it normalises, as our transforms do, so it can be replaced if its augments have twins.
_AUGMENTS_FIRST = 'mmyolo.PPYOLOEDetDataPreprocessor'
_RESIZERS = ('mmdet.BatchSyncRandomResize', 'mmyolo.YOLOXBatchSyncRandomResize')


class Irreplaceable(Exception):
    """Raised with the reason why neither the collate function nor the preprocessor can be replaced."""


class Replacement(NamedTuple):
    """What became of the collate function and the preprocessor."""

    conversion: Conversion
    stays: str = ''
    """Why no step can move into the preprocessor."""
    collates: bool = True
    """Whether one of our collates gets the samples."""


def _batch_twins(config: dict[str, Any], scope: str | None, options: Options) -> list[Any]:
    """Return the twins of all of a preprocessor's batch augments, or none if one of them has no twin."""
    augments = Pipeline((), config.get('batch_augments') or (), scope_of(config, scope))
    on_device = options._replace(to='device')
    twins = [judge_step(augments, index, {}, on_device, MODELS).twin for index in range(len(augments.steps))]
    return twins if all(twins) else []


def _hook_may_edit_augments(settings: dict[str, Any], options: Options) -> bool:
    untrusted = [hook for hook in hooks_of(settings) if not options.trusts(hook.name)]
    return any(find_step_access(hook.kind, {'batch_augments'}) for hook in untrusted)


def collate_of(settings: dict[str, Any]) -> tuple[Any, str]:
    """Return the collate function's config, and its qualified name."""
    loader = settings['train_dataloader']
    # A project registers its collate functions when its datasets are imported, and the Runner ignores scopes for them.
    resolve(DATASETS, loader.get('dataset'), settings.get('default_scope'))
    config = loader.get('collate_fn', {'type': 'pseudo_collate'})
    return config, qualified_name(resolve(FUNCTIONS, config.get('type') if isinstance(config, dict) else None, None))


def _collate_alone(collate_config: Any, collate: str, stays: str) -> Replacement:
    if collate not in _FLAT_COLLATES:
        raise Irreplaceable(f'{stays}.')
    conversion = _to_flat_collate(collate_config)
    if conversion.edits:
        conversion.changes.append(f'data_preprocessor: stays, as {stays}')
    return Replacement(conversion, stays)


def _to_flat_collate(config: Any) -> Conversion:
    if type_name(config) == 'flat_collate':
        return Conversion()
    options = {key: value for key, value in config.items() if key == 'use_ms_training'}
    edit = Edit(COLLATE, {'type': 'flat_collate', **options})
    return Conversion([edit], [f'collate_fn: {type_name(config)} -> flat_collate'])


def replace_preprocessor(settings: dict[str, Any], options: Options) -> Replacement:
    try:
        key_path, scope = find_preprocessor(settings)
    except InputError as reason:
        raise Irreplaceable(reason) from None
    config = value_at(settings, key_path)
    preprocessor = qualified_name(resolve(MODELS, config, scope))
    if not preprocessor:
        raise InputError(
            f'the preprocessor {type_name(config)} is not registered here. Check custom_imports and the scope.'
        )
    collate_config, collate = collate_of(settings)
    may_replace_augments = preprocessor == _AUGMENTS_FIRST and not _hook_may_edit_augments(settings, options)
    twins = _batch_twins(config, scope, options) if may_replace_augments else []
    collates = _FLAT_COLLATES if twins else _PREPROCESSORS.get(preprocessor)
    if collates is None:
        stays = f'the preprocessor {type_name(config)} has behaviour of its own, which BatchPreprocessor lacks'
        return _collate_alone(collate_config, collate, stays)
    # Whatever a collate of the user's gives to a stock preprocessor, ours takes too.
    own = collate not in _PREPROCESSORS[_OURS]
    if collate not in collates and not own:
        raise Irreplaceable(
            f'the collate function {type_name(collate_config)} is not one that mmbatch can replace beside '
            f'{type_name(config)}.'
        )
    unknown = config.keys() - {'type', '_scope_', *inspect.signature(BatchPreprocessor).parameters}
    if unknown:
        raise Irreplaceable(f'the preprocessor has the argument {min(unknown)}, which BatchPreprocessor does not take.')

    result = Conversion()
    if own:
        result.changes.append(
            f'collate_fn: {type_name(collate_config)} stays. If it does not yet, let it call mmbatch.packed_collate in '
            'place of the stock collate, and set its own keys on the result.'
        )
    elif collate in _FLAT_COLLATES and options.to == 'workers':
        # The images arrive finished, and hooks see the batch that they know.
        result += _to_flat_collate(collate_config)
    elif collate != _PACKED:
        result.edits.append(Edit(COLLATE, {'type': 'packed_collate'}))
        result.changes.append(f'collate_fn: {type_name(collate_config)} -> packed_collate')
    if preprocessor != _OURS:
        result += _swap(key_path, config, collates == _FLAT_COLLATES)
    if twins:
        result.edits += [Edit((*key_path, 'batch_augments'), None), Edit((*key_path, 'transforms'), twins)]
        result.changes += [
            f'batch_augments: {type_name(old)} -> {type_name(new)}'
            for old, new in zip_strict(config['batch_augments'], twins)
        ]
    if own:
        return Replacement(
            result, f'your collate function {type_name(collate_config)} may depend on it', collates=False
        )
    wrapper = qualified_name(resolve(MODELS, settings['model'], settings.get('default_scope')))
    if 'detector' in key_path and wrapper != 'mmbatch.TiledDetector':
        return Replacement(result, f"{type_name(settings['model'])} may not run its detector's preprocessor")
    return Replacement(result)


def _swap(key_path: KeyPath, config: dict[str, Any], flat: bool) -> Conversion:
    result = Conversion([Edit((*key_path, 'type'), _OURS)], [f'data_preprocessor: {type_name(config)} -> {_OURS}'])
    if flat:
        result.edits.append(Edit((*key_path, 'output'), 'flat'))
        result.changes[-1] += " with output='flat'"
        divisor = config.get('pad_size_divisor', 1)
        if divisor > 1:
            result.notes.append(
                f'Training batches are now padded to a multiple of pad_size_divisor={divisor}, which '
                f'{type_name(config)} does in evaluation only. That matters only if their size is no such multiple.'
            )
    return result


def _square_side(twins: Twins) -> int | None:
    """Return the side of the square that every image leaves ``twins`` as, if they end as YOLOX's pipeline does."""
    sizing = [twin for twin in twins if not declaration(twin).keeps_size][-2:]
    if [twin['type'] for twin in sizing] != ['mmbatch.Resize', 'mmbatch.Pad']:
        return None
    resize, pad = sizing
    if pad.get('pad_to_square') is not True or pad.get('size_divisor'):
        return None
    scale = resize.get('scale')
    is_square = isinstance(scale, (list, tuple)) and len(scale) == 2 and scale[0] == scale[1]
    return resize['scale'][0] if is_square else None


def multi_scale(
    settings: dict[str, Any], endings: Sequence[Twins], replacement: Replacement, options: Options
) -> Conversion:
    """Replace YOLOX's batch resize by ``MultiScale``, if that is exact. The last edit sets the transforms.

    The augment stretches the padded batch, and ``MultiScale`` each image, so the images must fill a square batch.
    ``endings`` has the twins that each of the pipelines ends in.
    """
    if replacement.stays:
        return Conversion()
    key_path, scope = find_preprocessor(settings)
    preprocessor = value_at(settings, key_path)
    augments = preprocessor.get('batch_augments') or []
    scope = scope_of(preprocessor, scope)
    if len(augments) != 1 or qualified_name(resolve(MODELS, augments[0], scope)) not in _RESIZERS:
        return Conversion()
    (augment,) = augments
    if preprocessor.get('transforms') or options.keeps(augment, scope):
        return Conversion()
    sides = {_square_side(twins) for twins in endings}
    side = sides.pop() if len(sides) == 1 else None
    padding = preprocessor.get('pad_size_divisor', 1)
    divisor = augment.get('size_divisor', 32)
    if side is None or side % padding or divisor % padding:
        return Conversion()
    resize = {
        'type': 'mmbatch.MultiScale',
        'size_range': tuple(round(limit / divisor) * divisor for limit in augment['random_size_range']),
        'size_divisor': divisor,
        'interval': augment.get('interval', 10),
    }
    return Conversion(
        [Edit((*key_path, 'batch_augments'), None), Edit((*key_path, 'transforms'), [resize])],
        [f'batch_augments: {type_name(augment)} -> {resize["type"]}'],
        ['MultiScale uses the same sizes equally often, but in shuffled rounds, and from the first iteration on.'],
    )
