"""Time the model's share of an iteration, with random weights."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS

from ...config import dicts_in, walk
from ._clock import device_time
from ._data import Feed

_PROBE = 2  # Batch normalisation needs two images.
_MOST_ITERATIONS = 20


class ModelTime(NamedTuple):
    seconds: float
    """For a whole batch."""
    images: int
    """How many it was measured on."""


def without_weights(config: Any) -> Any:
    """A copy of ``config`` less every setting that loads or downloads a checkpoint."""
    config = copy.deepcopy(config)
    for part in [part for _, part in walk(config) if isinstance(part, dict)]:
        if any('checkpoint' in each for each in dicts_in(part.get('init_cfg'))):
            part['init_cfg'] = None
        for key in ('pretrained', 'teacher_ckpt'):
            if part.get(key):
                part[key] = False if part[key] is True else None
    return config


def build_model(cfg: Config) -> Any:
    os.environ['HF_HUB_OFFLINE'] = '1'  # Language models and timm's backbones would fetch theirs as they are built.
    config = without_weights(cfg.model)
    if cfg.get('data_preprocessor'):
        config.setdefault('data_preprocessor', cfg.data_preprocessor)
    model = revert_sync_batchnorm(MODELS.build(config))
    model.init_weights()
    return model.to(get_device()).train()


def time_model(model: Any, cfg: Config, feed: Feed, seconds: float, progress: Callable[[float], None]) -> ModelTime:
    """Time forward, backward and update. If a whole batch would take too long, time a part of it and scale."""
    optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
    for group in optimizer.param_groups:
        group['lr'] = 0.0  # Without its warm-up, the real rate can drive the losses to NaN.
    device = model.data_preprocessor.device
    start = time.perf_counter()

    def iteration(size: int) -> float:
        with optimizer.optim_context(model):
            data = model.data_preprocessor(feed.batch(size), True)
            began = device_time(device)
            losses = model(**data, mode='loss')
        optimizer.update_params(model.parse_losses(losses)[0])
        elapsed = device_time(device) - began
        progress(min((time.perf_counter() - start) / seconds, 1))
        return elapsed

    size = min(_PROBE, feed.batch_size)
    iteration(size)  # The first iteration at each size allocates, and picks kernels.
    times = [iteration(size)]
    affordable = min(int(size * (start + seconds - time.perf_counter()) / (3 * times[0])), feed.batch_size)
    if affordable > size:
        size = affordable
        iteration(size)
        times = [iteration(size)]
    while len(times) < _MOST_ITERATIONS and time.perf_counter() + times[-1] < start + seconds:
        times.append(iteration(size))
    progress(1)
    return ModelTime(sum(times) / len(times) * feed.batch_size / size, size)
