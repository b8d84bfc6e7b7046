"""What reaches a run: the training thread's share, and images a second through a real Runner and workers."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from torch import Tensor, nn

from ..config import build_loader, build_preprocessor
from ..config.convert import Options
from ._harness import Report, batches, isolated, milliseconds
from ._stock import chosen, data_options, recipe_config

_PATHS = {'stock': None, '--to workers': Options('workers'), '--to device': Options('device')}
_STEP_SECONDS = (0.05, 0.2, 0.8)
_BATCH_SIZE = 16
_WORKERS = 2
_WARM_UP = 4


def _thread_share(cfg: Config, seconds: float) -> tuple[float, float]:
    """Return the milliseconds of CPU time to receive and preprocess a batch, and to convert as many values."""
    init_default_scope(cfg.default_scope)
    stock = build_loader(cfg)
    preprocessor = build_preprocessor(cfg)
    loader = batches(stock.dataset, cfg.train_dataloader.batch_size, stock.collate_fn)
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 2 * _WARM_UP or time.perf_counter() < end:
        start = time.thread_time()
        shape = preprocessor(next(loader), True)['inputs'].shape
        times.append(time.thread_time() - start)
    del loader
    pixels = torch.ones(shape, dtype=torch.uint8)
    floats = torch.empty(shape)
    return sum(times[_WARM_UP:]) / len(times[_WARM_UP:]) * 1e3, milliseconds(lambda: floats.copy_(pixels), 0.3)


class _Done(Exception):
    pass


class _StandIn(BaseModel):
    """Waits as the training thread does for a GPU's step, and notes when each step ends."""

    def __init__(self, preprocessor: nn.Module, step: float, seconds: float) -> None:
        super().__init__(preprocessor)
        self.weight = nn.Parameter(torch.ones(()))
        self._step = step
        self._seconds = seconds
        self.ends: list[float] = []

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = 'loss') -> dict[str, Tensor]:
        time.sleep(self._step)
        self.ends.append(time.perf_counter())
        timed = self.ends[_WARM_UP - 1 :]
        # Workers deliver together, so only whole rounds of them count.
        if len(timed) > 2 * _WORKERS and len(timed) % _WORKERS == 1 and timed[-1] - timed[0] > self._seconds:
            raise _Done
        return {'loss': self.weight.square()}


def _images_a_second(cfg: Config, step: float, seconds: float, folder: str) -> float:
    init_default_scope(cfg.default_scope)
    model = _StandIn(build_preprocessor(cfg), step, seconds)
    loader = cfg.train_dataloader
    loader.update(batch_size=_BATCH_SIZE, num_workers=_WORKERS, persistent_workers=False, pin_memory=False)
    loader.update(sampler={'type': 'InfiniteSampler'}, batch_sampler=None)
    runner = Runner(
        model,
        folder,
        train_dataloader=loader,
        train_cfg={'by_epoch': False, 'max_iters': 10**6},
        optim_wrapper={'optimizer': {'type': 'SGD', 'lr': 0.01}},
        default_scope=cfg.default_scope,
        default_hooks={'checkpoint': None},
        randomness={'seed': 0},
        log_level='ERROR',
    )
    with contextlib.suppress(_Done):
        runner.train()
    timed = model.ends[_WARM_UP - 1 :]
    return (len(timed) - 1) * _BATCH_SIZE / (timed[-1] - timed[0])


def run(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as scratch:
        data = data_options(args.data, Path(scratch))
        rows = []
        for name in chosen(args.recipes, ('RTMDet', 'RTMDet-Ins', 'YOLOv8-s')):
            for path, options in _PATHS.items():
                job = functools.partial(_thread_share, recipe_config(name, data, options), args.seconds)
                share, floor = isolated(job)
                rows.append({'recipe': name, 'path': path, 'ms a batch': share, 'times one conversion': share / floor})
        note = "CPU time to receive a batch of the recipe's own size from one worker and preprocess it, on one thread."
        yield Report('The training thread', rows, note)

        rows = []
        for name in chosen(args.recipes, ('RTMDet', 'YOLOv8-s')):
            configs = {path: recipe_config(name, data, options) for path, options in _PATHS.items()}
            for step in _STEP_SECONDS:
                rates = {
                    path: isolated(functools.partial(_images_a_second, cfg, step, args.seconds, scratch))
                    for path, cfg in configs.items()
                }
                rows.append(
                    {'recipe': name, 'step, ms': round(step * 1e3), **rates, 'no data at all': _BATCH_SIZE / step}
                )
        note = (
            f'The model is a stand-in that only waits. Batches of {_BATCH_SIZE} from {_WORKERS} workers, on '
            f'{os.cpu_count()} cores. With no GPU, --to device draws in the training process.'
        )
        yield Report('Images a second through a Runner', rows, note)
