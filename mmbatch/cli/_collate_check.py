"""Refuse a collate function whose batches the model cannot take, before the first of them fails obscurely."""

from __future__ import annotations

from mmengine.config import Config
from mmengine.registry import DATASETS, FUNCTIONS
from torch import nn

from .._errors import InputError

_FLAT = ('flat_collate', 'yolov5_collate', 'yolow_collate')
_STACKED = "dict(type='flat_collate')"
_LISTED = "dict(type='flat_collate', use_ms_training=True)"
_SAMPLES = "dict(type='pseudo_collate')"
_PACKED = "dict(type='packed_collate')"

# What the hosts' preprocessors take in training. In evaluation all of them take samples.
_TAKES = {
    'DetDataPreprocessor': _SAMPLES,
    'YOLOv5DetDataPreprocessor': _STACKED,
    'YOLOWDetDataPreprocessor': _STACKED,
    'PPYOLOEDetDataPreprocessor': _LISTED,
}


def _collate_name(loader: dict, line: str) -> str:
    collate = loader.get('collate_fn', {'type': 'pseudo_collate'})
    if not isinstance(collate, dict) or 'type' not in collate:
        raise InputError(f'{line} is {collate!r}, but must be a dict with a type, such as {_PACKED}.')
    name = collate['type']
    if not isinstance(name, str):
        return getattr(name, '__name__', repr(name))
    dataset = loader['dataset'].get('type')
    if isinstance(dataset, str):
        # A project registers its collate functions when its datasets are imported.
        with DATASETS.switch_scope_and_registry(loader['dataset'].get('_scope_')) as registry:
            registry.get(dataset)
    if FUNCTIONS.get(name) is None:
        fix = "Add 'mmbatch.aliases' to custom_imports." if name in _FLAT else 'Check its spelling and custom_imports.'
        raise InputError(f'{line} names {name!r}, which is not registered. {fix}')
    return name.rpartition('.')[2]


def check_collate(cfg: Config, model: nn.Module, split: str) -> None:
    """Raise an error that names the config line to change. Collates and preprocessors of a user's own pass."""
    loader = cfg.get(f'{split}_dataloader')
    line = f'{split}_dataloader.collate_fn'
    if loader is None:
        return
    name = _collate_name(loader, line)
    if name in _FLAT:
        gives = _LISTED if loader['collate_fn'].get('use_ms_training') else _STACKED
    else:
        gives = {'pseudo_collate': _SAMPLES, 'packed_collate': _PACKED}.get(name, '')
    if split != 'train' and name in _FLAT:
        raise InputError(f'{line} is {name}, whose batches lack the metainfo that evaluation needs. Remove that line.')

    while hasattr(model, 'module'):  # distributed and test-time augmentation wrappers
        model = model.get_submodule('module')
    preprocessor = model.get_submodule('data_preprocessor')
    # Go by the class that defines forward, since a subclass with its own may take anything.
    reader = type(preprocessor).forward.__qualname__.partition('.')[0]
    if gives and reader in _TAKES:
        takes = _TAKES[reader] if split == 'train' else _SAMPLES
        if gives != takes:
            output = '' if _TAKES[reader] == _SAMPLES else " with output='flat'"
            raise InputError(
                f'{reader} cannot take the batches of {name}. Set model.data_preprocessor.type to '
                f"'mmbatch.BatchPreprocessor'{output}, or {line} to {takes}."
            )

    head = type(getattr(model, 'bbox_head', model))
    if split == 'train' and getattr(preprocessor, 'output', None) == 'flat' and head.__module__.startswith('mmdet.'):
        raise InputError(f"{head.__name__} cannot take flat targets. Set model.data_preprocessor.output to 'samples'.")
