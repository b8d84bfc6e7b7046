"""Build a config's loader or preprocessor alone, and tell which toolbox it is for."""

from __future__ import annotations

import copy
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS, MODELS, TRANSFORMS
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from .._utils import (
    InputError,
    KeyPath,
    ancestry,
    configs_in,
    innermost_datasets,
    resolve,
    scope_of,
    short_type_name,
    type_name,
)
from ._edits import settings_of, value_at

TOOLBOXES = ('mmseg', 'mmpose', 'mmpretrain')


def toolbox_of_steps(steps: Any, scope: str | None) -> str | None:
    """Return the toolbox whose samples ``steps`` pack. Only the packer tells, since other parts serve any toolbox."""
    for step in configs_in(steps):
        if short_type_name(step).startswith('Pack'):
            for name in ancestry(resolve(TRANSFORMS, step, scope)):
                if name == 'mmbatch.PackSegInputs':
                    return 'mmseg'
                package = name.partition('.')[0]
                if package in TOOLBOXES:
                    return package
    return None


def toolbox_of(settings: Any) -> str | None:
    """Return the toolbox that a config, or its settings, is for. That is None if it trains a detector."""
    return toolbox_of_steps(settings.get('train_dataloader'), settings.get('default_scope'))


def loader_settings(cfg: Config, split: str = 'train') -> dict[str, Any]:
    """Return a copy of the settings of a split's loader, without workers."""
    settings = copy.deepcopy(cfg[f'{split}_dataloader'])
    settings.update(num_workers=0, persistent_workers=False)
    settings.pop('prefetch_factor', None)
    settings.get('collate_fn', {}).pop('_scope_', None)  # A base from a package adds it, and yolov5_collate fails.
    return settings


def _has_no_images(dataset: dict[str, Any]) -> bool:
    """Tell whether a dataset within this config is empty. mmengine fails obscurely on serialising such a one."""
    parts = [part for part in innermost_datasets(dataset) if 'ann_file' in part]
    try:
        return any(len(DATASETS.build({**part, 'serialize_data': False})) == 0 for part in parts)
    except (TypeError, ValueError):  # It has another fault, or no such argument.
        return False


def build_loader(cfg: Config, seed: int = 0) -> DataLoader:
    """Build the training loader without workers, and stop if it gives no batch."""
    empty = InputError('the training set gives no batch. Check its ann_file, and the classes in its metainfo.')
    try:
        loader = Runner.build_dataloader(loader_settings(cfg), seed=seed)
    except ValueError as error:
        if _has_no_images(cfg.train_dataloader.dataset):
            raise empty from error
        raise
    if not len(loader):
        raise empty
    return loader


def find_preprocessor(settings: dict[str, Any]) -> tuple[KeyPath, str | None]:
    """Return the key path of the preprocessor's config, and the scope in which the model builds it."""
    model = settings['model']
    scope = scope_of(model, settings.get('default_scope'))
    # The Runner gives the model the one at the top of the config, unless it has its own.
    parents: dict[KeyPath, Any] = {('model',): model} if 'data_preprocessor' in model else {(): settings}
    parents['model', 'detector'] = model.get('detector')
    for key_path, parent in parents.items():
        if isinstance(parent, dict) and isinstance(parent.get('data_preprocessor'), dict):
            return (*key_path, 'data_preprocessor'), scope_of(parent, scope)
    raise InputError(f'the model {type_name(model)} has no data_preprocessor of its own in the config.')


def build_preprocessor(cfg: Config) -> nn.Module:
    key_path, scope = find_preprocessor(settings_of(cfg))
    config = value_at(cfg, key_path)
    if 'type' in config:
        return MODELS.build({'_scope_': scope, **config})
    # mmpretrain's models give it a type, and their batch augments.
    return MODELS.build(copy.deepcopy({**cfg.model, 'data_preprocessor': config})).data_preprocessor
