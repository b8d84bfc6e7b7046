"""Build a trained detector from a config and a checkpoint, without its data, for predicting and exporting."""

from __future__ import annotations

import copy
import re
from collections import OrderedDict
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, init_default_scope
from torch import Tensor, nn

from .._utils import InputError, configs_in, datasets_in, innermost_datasets, resolve, short_type_name
from ..engine import Misfit, Record, load_weights, read_checkpoint, weights_in
from ..models import check_heads
from ._build import toolbox_of
from ._heads import has_text_encoder, set_class_count
from ._variables import options_of


class Detector(NamedTuple):
    """A trained model, with its config and the names of its classes."""

    cfg: Config
    """The config, whose heads have the checkpoint's number of classes."""
    model: nn.Module
    classes: tuple[str, ...]
    """The names of the classes, which are empty if neither the checkpoint nor the config names them."""
    texts: tuple[tuple[str, ...], ...] | None
    """The phrases of each class, or None if the model has no text encoder."""
    warnings: list[str]


def load_detector(cfg: Config, checkpoint: str) -> Detector:
    """Return the detector on the CPU, in evaluation mode. ``cfg`` is changed, and may date from before ``--data``."""
    if not cfg.get('model'):
        raise InputError(f'{cfg.filename} sets no model.')
    if toolbox := toolbox_of(cfg):
        raise InputError(
            f"{cfg.filename} is a config of {toolbox}, and this command takes detectors. {toolbox}'s own tools load "
            'the checkpoint with the config that you had before --fast.'
        )
    if 'data_preprocessor' in cfg:  # As the Runner does.
        cfg.model.setdefault('data_preprocessor', cfg.pop('data_preprocessor'))

    content = read_checkpoint(checkpoint)
    weights = weights_in(content, checkpoint)
    record = Record.of(content)
    trained_classes = record.classes
    _raise_limits_as_in_training(cfg, record.most_objects)
    try:
        model, unused = _fitted(cfg, weights, len(trained_classes))
    except Misfit as misfit:
        raise InputError(
            f'{checkpoint} is not of the model in {cfg.filename}: {misfit}. Give the config that training saved in its '
            'work folder.'
        ) from None

    classes = trained_classes or classes_in_config(cfg, 'test')
    warnings = []
    if unused:
        warnings.append(f'the model has no use for {len(unused)} weights of the checkpoint, such as {unused[0]}.')
    if not trained_classes:
        instead = 'those of the config are taken' if classes else 'they go by their numbers'
        warnings.append(f'{checkpoint} does not name its classes, so {instead}.')
    texts = tuple(tuple((record.texts or {}).get(name, [name])) for name in classes)
    return Detector(cfg, model, classes, texts if has_text_encoder(cfg) else None, warnings)


def _raise_limits_as_in_training(cfg: Config, most_objects: int) -> None:
    """Raise the limits on detections as ``--data`` did, unless training saved this config or an option sets them."""
    from .data import raise_limits  # It needs mmdet.

    is_saved = any('images_setting' in dataset for dataset in configs_in(cfg.get('train_dataloader')))
    if not is_saved and not any('max_per_im' in key for key in options_of(cfg)):
        raise_limits(cfg, most_objects)


def classes_in_config(cfg: Config, split: str) -> tuple[str, ...]:
    """Return the classes that the config gives a split's dataset, or else those of the dataset's class."""
    for dataset in innermost_datasets((cfg.get(f'{split}_dataloader') or {}).get('dataset')):
        if 'ann_file' in dataset:
            kind = resolve(DATASETS, dataset, cfg.get('default_scope'))
            classes = {**getattr(kind, 'METAINFO', {}), **(dataset.get('metainfo') or {})}.get('classes')
            return tuple(classes) if isinstance(classes, (list, tuple)) else ()
    return ()


def build_model(cfg: Config) -> nn.Module:
    """Build the model for evaluation. Its ``init_cfg`` is not acted on, so nothing is downloaded."""
    init_default_scope(cfg.get('default_scope') or 'mmdet')
    model = MODELS.build(copy.deepcopy(cfg.model))  # A detector writes into the configs of its parts.
    check_heads(model, cfg)
    return revert_sync_batchnorm(model).eval()


def _fitted(cfg: Config, weights: OrderedDict[str, Tensor], class_count: int) -> tuple[nn.Module, list[str]]:
    """Return the model with its weights, and the names of unused ones. Heads are resized only if they don't fit."""
    model = build_model(cfg)
    try:
        return model, load_weights(model, weights).unused
    except Misfit:
        if not class_count:
            raise
    set_class_count(cfg, class_count)
    model = build_model(cfg)
    return model, load_weights(model, weights).unused


def dataset_for_testing(settings: Any) -> dict[str, Any]:
    """Return the config of the dataset whose pipeline prepares an image for the model, or else an empty dict."""
    loader = settings.get('test_dataloader') or settings.get('val_dataloader') or {}
    return next((dataset for dataset in datasets_in(loader.get('dataset')) if dataset.get('pipeline')), {})


def loads_labels(step: Any) -> bool:
    """Tell whether a step of a pipeline loads annotations."""
    return re.fullmatch(r'Load\w*Annotations', short_type_name(step)) is not None
