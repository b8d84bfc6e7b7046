"""Build a config's loader or preprocessor alone, without a Runner or a model."""

import copy
from typing import Any

from mmengine.config import Config
from mmengine.registry import MODELS
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from .._errors import InputError
from ._edits import Address, settings_of, value_at
from ._names import label, scope_of


def build_loader(cfg: Config, seed: int = 0) -> DataLoader:
    """The training loader, with at least one batch and no workers."""
    settings = copy.deepcopy(cfg.train_dataloader)
    settings.update(num_workers=0, persistent_workers=False)
    settings.pop('prefetch_factor', None)
    settings.get('collate_fn', {}).pop('_scope_', None)  # A base from a package adds it, and yolov5_collate fails.
    empty = InputError('the training set gives no batch. Check its ann_file, and the classes in its metainfo.')
    try:
        loader = Runner.build_dataloader(settings, seed=seed)
    except ValueError as error:
        if 'need at least one array' not in str(error):  # numpy's words, when mmengine serialises no images.
            raise
        raise empty from error
    if not len(loader):
        raise empty
    return loader


def find_preprocessor(settings: dict[str, Any]) -> tuple[Address, str | None]:
    """Where the preprocessor's config is, and the scope in which the model builds it."""
    model = settings['model']
    address = ('model', 'data_preprocessor') if 'data_preprocessor' in model else ('data_preprocessor',)
    if not isinstance(value_at(settings, address[:-1]).get('data_preprocessor'), dict):
        raise InputError(f'the model {label(model)} has no data_preprocessor of its own in the config.')
    return address, scope_of(model, settings.get('default_scope'))


def build_preprocessor(cfg: Config) -> nn.Module:
    address, scope = find_preprocessor(settings_of(cfg))
    return MODELS.build({'_scope_': scope, **value_at(cfg, address)})
