"""Refuse weights that don't fit the model. mmengine only logs them, and goes on with random ones."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NamedTuple

from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import Runner
from torch import Tensor, nn

from .._utils import InputError, remove_prefix

_STRAY_SHARE = 0.01  # Converted checkpoints carry a few tensors that no model takes.
_LEAST_LOADED_SHARE = 0.5


class Misfit(Exception):
    """Weights don't belong to a model. The message says why."""


class Loaded(NamedTuple):
    """What :func:`load_weights` has done."""

    share: float
    """The share of the numbers in the model's weights that came from the checkpoint."""
    fresh: list[str]
    """The model's weights that keep their initial values."""
    unused: list[str]
    """The checkpoint's weights that the model has no place for."""


def weights_in(content: Any, checkpoint: str) -> OrderedDict[str, Tensor]:
    """Return the weights in the content of ``checkpoint``. After training with EMA, these are the averaged ones."""
    stored = content.get('state_dict', content) if isinstance(content, dict) else None
    if not isinstance(stored, dict) or not any(isinstance(value, Tensor) for value in stored.values()):
        raise InputError(f'{checkpoint} holds no weights. Give a checkpoint that training saved, such as epoch_12.pth.')
    weights: Any = OrderedDict((remove_prefix(key, 'module.'), value) for key, value in stored.items())
    weights._metadata = getattr(stored, '_metadata', None)  # By it, mmdet's modules tell old layouts of their weights.
    return weights


def load_weights(model: nn.Module, weights: OrderedDict[str, Tensor], fine_tuning: bool = False) -> Loaded:
    """Load ``weights`` into ``model``, or raise :class:`Misfit`.

    Weights for a head that the model lacks, such as a mask head, are passed over. In fine-tuning, the class layers may
    have another size, and the model may add parts to the checkpoint's, as RTMDet-Ins does to RTMDet.
    """
    own = model.state_dict()
    missing, unused, reshaped = _load(model, weights)
    parameters = dict(model.named_parameters())
    missing = [name for name in missing if name in parameters or '.running_' in name]
    # Old checkpoints hold the preprocessor's mean and std, which the config has too.
    unused = [name for name in unused if not name.startswith('data_preprocessor.')]
    fresh = reshaped + missing
    share = 1 - _share_of(own, fresh)

    if fine_tuning:
        reshaped = [name for name in reshaped if not _is_class_layer(name, own, weights)]
        has_other_parts = _share_of(weights, unused) > _STRAY_SHARE
        if not has_other_parts and share >= _LEAST_LOADED_SHARE:
            missing = list(filter(_is_in_backbone, missing))
    else:
        # DINO's denoising queries serve training alone, and Grounding DINO's published checkpoints may lack them.
        reshaped = [name for name in reshaped if 'dn_query_generator.' not in name]
        missing = [name for name in missing if 'dn_query_generator.' not in name]

    if reshaped:
        raise Misfit(f'{len(reshaped)} weights have another shape, such as {reshaped[0]}')
    if missing:
        raise Misfit(f'it lacks {len(missing)} weights, such as {missing[0]}')
    deeper = list(filter(_is_in_backbone, unused))
    if _share_of(weights, deeper) > _STRAY_SHARE:
        raise Misfit(f'its backbone has {len(deeper)} more weights, such as {deeper[0]}')
    return Loaded(share, fresh, unused)


def _load(model: nn.Module, weights: OrderedDict[str, Tensor]) -> tuple[list[str], list[str], list[str]]:
    """Load what fits, and return the names of the missing, the unused and the reshaped weights.

    Comparing the names would not do, since modules rename old weights as they load them.
    """
    reports: list[Any] = []
    reshaped = []
    with model.register_load_state_dict_post_hook(lambda _, report: reports.append(report)):
        try:
            model.load_state_dict(weights, strict=False)
        except RuntimeError as error:
            reshaped = re.findall(r'size mismatch for (\S+):', str(error))
            if not reshaped:
                raise
    return reports[0].missing_keys, reports[0].unexpected_keys, reshaped


def _share_of(weights: dict[str, Any], names: Iterable[str]) -> float:
    sizes = {name: value.numel() for name, value in weights.items() if isinstance(value, Tensor)}
    return sum(sizes.get(name, 0) for name in names) / max(sum(sizes.values()), 1)


def _is_in_backbone(name: str) -> bool:
    return name.startswith('backbone.') and '.text_model.' not in name


def _is_class_layer(name: str, own: dict[str, Tensor], weights: dict[str, Tensor]) -> bool:
    """Whether a reshaped weight is one of a head that depends on the number of classes.

    Most differ in one dimension. In YOLOv8, the whole class branch widens with the classes.
    """
    if name.startswith(('backbone.', 'neck.')):
        return False
    if 'cls' in name:
        return True
    if name not in own or name not in weights:  # The module has renamed it.
        return False
    return sum(ours != theirs for ours, theirs in zip_longest(own[name].shape, weights[name].shape)) == 1


class WeightsHook(Hook):
    """Stops a run if the ``checkpoint`` that it starts from doesn't fit its model, and logs what share was loaded."""

    priority = 'HIGHEST'

    def __init__(self, checkpoint: str, fine_tuning: bool) -> None:
        self._checkpoint = checkpoint
        self._fine_tuning = fine_tuning
        self._is_done = False

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._is_done:  # A user's hook may load others.
            return
        self._is_done = True
        model = runner.model
        while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
            model = model.module
        try:
            loaded = load_weights(model, weights_in(checkpoint, self._checkpoint), self._fine_tuning)
        except Misfit as misfit:
            fix = 'Give the config that training saved in its work folder.'
            if self._fine_tuning:
                fix = (
                    'Give load_from a checkpoint of this model. To take just the weights that fit, set load_from=None '
                    f'model.init_cfg.type=Pretrained model.init_cfg.checkpoint={self._checkpoint}'
                )
            problem = f'{self._checkpoint} is not of the model in {runner.cfg.filename}: {misfit}'
            raise InputError(f'{problem}. {fix}') from None
        message = f"{self._checkpoint} gives {loaded.share:.1%} of the model's weights."
        if loaded.fresh:
            message += f' {len(loaded.fresh)} tensors start afresh, such as {loaded.fresh[0]}.'
        runner.logger.info(message)
