"""Build a detector from a config and a checkpoint, without the data that it was trained on."""

from __future__ import annotations

import copy
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import URLError

from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, init_default_scope
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from .._errors import InputError
from .._versions import remove_prefix
from ..config import dicts_in, resolve, toolbox_of
from ..datasets import classes_in_checkpoint, set_class_count


class Detector(NamedTuple):
    cfg: Config
    """Its heads have the checkpoint's number of classes."""
    model: nn.Module
    classes: tuple[str, ...]
    """Empty if neither the checkpoint nor the config names them."""
    warnings: list[str]


class _Misfit(Exception):
    """Why weights are not those of a model."""


def load_detector(cfg: Config, checkpoint: str) -> Detector:
    """On the CPU, in evaluation mode. ``cfg`` is changed, and may be the one from before ``--data``."""
    if not cfg.get('model'):
        raise InputError(f'{cfg.filename} sets no model.')
    if toolbox := toolbox_of(cfg):
        raise InputError(
            f"{cfg.filename} is a config of {toolbox}, and this command takes detectors. {toolbox}'s own tools load "
            'the checkpoint with the config that you had before --fast.'
        )
    if 'data_preprocessor' in cfg:  # As the Runner does.
        cfg.model.setdefault('data_preprocessor', cfg.pop('data_preprocessor'))

    content = _read(checkpoint)
    weights = _weights_in(content, checkpoint)
    learnt = classes_in_checkpoint(content)
    try:
        model, unused = _fitted(cfg, weights, len(learnt))
    except _Misfit as misfit:
        raise InputError(
            f'{checkpoint} is not of the model in {cfg.filename}: {misfit}. Give the config that training saved in its '
            'work folder.'
        ) from None

    classes = learnt or classes_in_config(cfg, 'test')
    warnings = []
    if unused:
        warnings.append(f'the model has no use for {len(unused)} weights of the checkpoint, such as {unused[0]}.')
    if not learnt:
        instead = 'those of the config are taken' if classes else 'they go by their numbers'
        warnings.append(f'{checkpoint} does not name its classes, so {instead}.')
    return Detector(cfg, model, classes, warnings)


def classes_in_config(cfg: Config, split: str) -> tuple[str, ...]:
    """Those that the config gives a split's dataset, or else those of its class."""
    for dataset in dicts_in((cfg.get(f'{split}_dataloader') or {}).get('dataset')):
        if 'ann_file' in dataset:
            kind = resolve(DATASETS, dataset, cfg.get('default_scope'))
            classes = {**getattr(kind, 'METAINFO', {}), **(dataset.get('metainfo') or {})}.get('classes')
            return tuple(classes) if isinstance(classes, (list, tuple)) else ()
    return ()


def build_model(cfg: Config) -> nn.Module:
    """Its ``init_cfg`` is not acted on, so nothing is downloaded."""
    init_default_scope(cfg.get('default_scope') or 'mmdet')
    model = MODELS.build(copy.deepcopy(cfg.model))  # A detector writes into the configs of its parts.
    return revert_sync_batchnorm(model).eval()


def _read(checkpoint: str) -> Any:
    _refuse_work_folder(Path(checkpoint))
    try:
        return CheckpointLoader.load_checkpoint(checkpoint, 'cpu')
    except URLError:
        raise
    except Exception as error:  # Before torch 2.6, the errors are of every kind, and don't name the file.
        raise InputError(f'cannot load the checkpoint {checkpoint}: {error}') from error


def _refuse_work_folder(path: Path) -> None:
    folder = path.parent if path.name == 'last_checkpoint' else path
    if folder.is_dir():
        newest = max(folder.glob('*.pth'), key=lambda file: file.stat().st_mtime, default='epoch_12.pth')
        raise InputError(f'{path} is no checkpoint. Name the file itself, such as {newest}.')


def _weights_in(content: Any, checkpoint: str) -> OrderedDict[str, Tensor]:
    """After training with EMA, these are the averaged ones."""
    stored = content.get('state_dict', content) if isinstance(content, dict) else None
    if not isinstance(stored, dict) or not any(isinstance(value, Tensor) for value in stored.values()):
        raise InputError(f'{checkpoint} holds no weights. Give a checkpoint that training saved, such as epoch_12.pth.')
    weights: Any = OrderedDict((remove_prefix(key, 'module.'), value) for key, value in stored.items())
    weights._metadata = getattr(stored, '_metadata', None)  # By it, mmdet's modules tell old layouts of their weights.
    return weights


def _fitted(cfg: Config, weights: OrderedDict[str, Tensor], class_count: int) -> tuple[nn.Module, list[str]]:
    """The model, and the weights that it has no use for. Its heads are resized only if they don't fit as they are."""
    try:
        return _with_weights(build_model(cfg), weights)
    except _Misfit:
        if not class_count:
            raise
    set_class_count(cfg.model, class_count)
    return _with_weights(build_model(cfg), weights)


def _with_weights(model: nn.Module, weights: OrderedDict[str, Tensor]) -> tuple[nn.Module, list[str]]:
    try:
        missing, unused = model.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        names = re.findall(r'size mismatch for (\S+):', str(error))
        if not names:
            raise
        raise _Misfit(f'{len(names)} weights have another shape, such as {names[0]}') from None
    parameters = dict(model.named_parameters())
    needed = [name for name in missing if name in parameters or '.running_' in name]
    if needed:
        raise _Misfit(f'it lacks {len(needed)} weights, such as {needed[0]}')
    # Old checkpoints hold the preprocessor's mean and std, which the config has too.
    return model, [name for name in unused if not name.startswith('data_preprocessor.')]
