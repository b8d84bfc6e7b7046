"""Replace the collate function and the data preprocessor, as far as ours do the same."""

import inspect
from dataclasses import dataclass
from typing import Any

from mmengine.registry import DATASETS, FUNCTIONS, MODELS

from .._errors import InputError
from ..config import Edit, find_preprocessor, label, origin, resolve, value_at
from ..models import BatchPreprocessor

OURS = 'mmbatch.BatchPreprocessor'
_COLLATE = ('train_dataloader', 'collate_fn')
_PACKED = 'mmbatch.packed_collate'
_SAMPLE_COLLATES = ('mmengine.pseudo_collate', 'mmengine.default_collate', _PACKED)
_FLAT_COLLATES = ('mmyolo.yolov5_collate', 'yolo_world.yolow_collate', 'mmbatch.flat_collate')
# Those that BatchPreprocessor does all the work of, and the collates that they train with.
_PREPROCESSORS = {
    'mmdet.DetDataPreprocessor': _SAMPLE_COLLATES,
    'mmyolo.YOLOv5DetDataPreprocessor': _FLAT_COLLATES,
    'yolo_world.YOLOWDetDataPreprocessor': _FLAT_COLLATES,
    OURS: (*_SAMPLE_COLLATES, *_FLAT_COLLATES),
}


@dataclass
class Replacement:
    edits: list[Edit]
    changes: list[str]
    notes: list[str]
    stays: str = ''
    """Why the preprocessor is not replaced, so that no step can move."""


def replace_preprocessor(settings: dict[str, Any]) -> Replacement:
    """Raises an ``InputError`` if neither can be replaced."""
    address, scope = find_preprocessor(settings)
    config, loader = value_at(settings, address), settings['train_dataloader']
    preprocessor = origin(resolve(MODELS, config, scope))
    if not preprocessor:
        raise InputError(
            f'the preprocessor {label(config)} is not registered here. Check custom_imports and the scope.'
        )

    # A project registers its collate functions when its datasets are imported, and the Runner ignores scopes for them.
    resolve(DATASETS, loader.get('dataset'), settings.get('default_scope'))
    collate_config = loader.get('collate_fn', {'type': 'pseudo_collate'})
    collate = origin(resolve(FUNCTIONS, collate_config.get('type') if isinstance(collate_config, dict) else None, None))
    collate_line = f'collate_fn: {label(collate_config)} ->'

    if preprocessor not in _PREPROCESSORS:
        stays = f'the preprocessor {label(config)} has behaviour of its own, which BatchPreprocessor lacks'
        if collate not in _FLAT_COLLATES:
            raise InputError(f'{stays}.')
        options = {key: value for key, value in collate_config.items() if key == 'use_ms_training'}
        if label(collate_config) == 'flat_collate':
            return Replacement([], [], [], stays)
        edit = Edit(_COLLATE, {'type': 'flat_collate', **options})
        return Replacement([edit], [f'{collate_line} flat_collate', f'data_preprocessor: stays, as {stays}'], [], stays)
    if collate not in _PREPROCESSORS[preprocessor]:
        raise InputError(
            f'the collate function {label(collate_config)} is not one that mmbatch can replace beside {label(config)}.'
        )
    if unknown := config.keys() - {'type', '_scope_', *inspect.signature(BatchPreprocessor).parameters}:
        raise InputError(f'the preprocessor has the argument {min(unknown)}, which BatchPreprocessor does not take.')

    result = Replacement([], [], [])
    if collate != _PACKED:
        result.edits.append(Edit(_COLLATE, {'type': 'packed_collate'}))
        result.changes.append(f'{collate_line} packed_collate')
    if preprocessor != OURS:
        result.edits.append(Edit((*address, 'type'), OURS))
        result.changes.append(f'data_preprocessor: {label(config)} -> {OURS}')
        if collate in _FLAT_COLLATES:
            result.edits.append(Edit((*address, 'output'), 'flat'))
            result.changes[-1] += " with output='flat'"
            if (divisor := config.get('pad_size_divisor', 1)) > 1:
                result.notes.append(
                    f'Training batches are now padded to a multiple of pad_size_divisor={divisor}, which '
                    f'{label(config)} does in evaluation only. That matters only if their size is no such multiple.'
                )
    return result
