"""The suites ``runner`` and ``whole-run``: real workers and a real Runner, around a model that only waits."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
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

from ..config import build_preprocessor
from ..config.convert import Options
from . import _stand_in
from ._data import data_options, enlarged, settle, split
from ._harness import Report, batches, conversion_milliseconds, isolated
from ._stock import ON_DEVICE, PATHS, chosen, converted, preload, recipe_config, training_parts

_WORKERS = 2

_RUNNER_PATHS = {**PATHS, ON_DEVICE: Options('device')}
_STEP_SECONDS = (0.05, 0.2, 0.8)
_BATCH_SIZE = 16
_WARM_UP = 4  # Batches.

_TRAINING_PHOTOS = 24
_VALIDATION_PHOTOS = 8
_PHOTOS_IN_A_BATCH = 8
_EPOCHS_FOR_A_SECOND = 5  # What --seconds means for a whole run.


def _thread_share(cfg: Config, seconds: float) -> tuple[float, float]:
    """Return the milliseconds of CPU time to receive and preprocess a batch, and to convert as many values."""
    dataset, collate, preprocessor = training_parts(cfg)
    loader = batches(dataset, cfg.train_dataloader.batch_size, collate)
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 2 * _WARM_UP or time.perf_counter() < end:
        start = time.thread_time()
        shape = preprocessor(next(loader), True)['inputs'].shape
        times.append(time.thread_time() - start)
    del loader  # A busy worker would slow the conversion that is the measure.
    # The first half warms up, since the first use of each shared slot maps its pages.
    return statistics.fmean(times[len(times) // 2 :]) * 1e3, conversion_milliseconds(shape)


class _Done(Exception):
    """Ends a run that has been timed for long enough."""


class _TimedSteps(BaseModel):
    """A model that waits as the training thread does for a GPU's step, and notes when each step ends."""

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
    model = _TimedSteps(build_preprocessor(cfg), step, seconds)
    loader = cfg.train_dataloader
    loader.update(batch_size=_BATCH_SIZE, num_workers=_WORKERS, persistent_workers=False, pin_memory=False)
    loader.update(sampler={'type': 'InfiniteSampler'}, batch_sampler=None)
    run = Runner(
        model,
        folder,
        train_dataloader=loader,
        # The first epoch never ends. A loop by iterations would refuse the stages that switch at an epoch.
        train_cfg={'by_epoch': True, 'max_epochs': 1000},
        optim_wrapper={'optimizer': {'type': 'SGD', 'lr': 0.01}},
        default_scope=cfg.default_scope,
        default_hooks={'checkpoint': None},
        randomness={'seed': 0},
        log_level='ERROR',
    )
    with contextlib.suppress(_Done):
        run.train()
    timed = model.ends[_WARM_UP - 1 :]
    return (len(timed) - 1) * _BATCH_SIZE / (timed[-1] - timed[0])


def _training_thread(names: list[str], data: dict[str, Any], seconds: float) -> Report:
    rows = []
    for name in names:
        cfg = recipe_config(name, data)
        for path, options in _RUNNER_PATHS.items():
            share, floor = isolated(functools.partial(_thread_share, converted(cfg, options), seconds))
            rows.append(
                {
                    'recipe': name,
                    'path': path,
                    'ms a batch': share,
                    'one conversion': floor,
                    'conversions': share / floor,
                }
            )
    note = (
        "CPU time to receive a batch of the recipe's own size from one worker and preprocess it, on one thread. One "
        "conversion is the faster of torch's and our kernel's, from uint8 to float32 in memory that is already mapped."
    )
    return Report('The training thread', rows, note)


def _rates(names: list[str], data: dict[str, Any], seconds: float, folder: str) -> Report:
    rows = []
    for name in names:
        stock = recipe_config(name, data)
        configs = {path: converted(stock, options) for path, options in _RUNNER_PATHS.items()}
        for step in _STEP_SECONDS:
            rates = {
                path: isolated(functools.partial(_images_a_second, cfg, step, seconds, folder))
                for path, cfg in configs.items()
            }
            rows.append({'recipe': name, 'step, ms': round(step * 1e3), **rates, 'no data at all': _BATCH_SIZE / step})
    note = (
        f'The model is a stand-in that only waits. Batches of {_BATCH_SIZE} from {_WORKERS} workers, on '
        f'{os.cpu_count()} cores. With no GPU, {ON_DEVICE} renders in the training process.'
    )
    return Report('Images a second through a Runner', rows, note)


def runner(args: Namespace) -> Iterator[Report]:
    names = chosen(args.recipes, ('RTMDet', 'RTMDet-Ins', 'YOLOv8-s'))
    with tempfile.TemporaryDirectory() as scratch:
        data = data_options(args.data, Path(scratch))
        preload(names)
        settle(scratch)
        yield _training_thread(names, data, args.seconds)
        yield _rates(chosen(args.recipes, ('RTMDet', 'YOLOv8-s')), data, args.seconds, scratch)


def _stand_in_config(name: str, splits: dict[str, dict[str, Any]], epochs: int) -> Config:
    """Return a config with the recipe's data, preprocessor and metric, around a stand-in for its model."""
    stock = recipe_config(name, splits['train'])
    stock.val_dataloader.dataset.update(splits['val'])
    stock.val_evaluator.update(ann_file=str(Path(splits['val']['data_root'], 'val.json')), metric='bbox')
    stock.train_dataloader.batch_size = _PHOTOS_IN_A_BATCH
    for loader in (stock.train_dataloader, stock.val_dataloader):
        loader.update(num_workers=_WORKERS, persistent_workers=True, pin_memory=False)
    kept = ('default_scope', 'env_cfg', 'train_dataloader', 'val_dataloader', 'val_evaluator')
    settings = {
        **{key: stock[key] for key in kept},
        'custom_imports': {'imports': ['mmbatch', _stand_in.__name__]},
        'model': {'type': 'WaitingDetector', 'data_preprocessor': stock.model.data_preprocessor},
        'optim_wrapper': {'optimizer': {'type': 'SGD', 'lr': 0.01}},
        'train_cfg': {'by_epoch': True, 'max_epochs': epochs, 'val_interval': 1},
        'val_cfg': {},
        'default_hooks': {'checkpoint': None},
        'randomness': {'seed': 0},
    }
    return Config(settings)


def _train(cfg: Config, folder: Path, flags: list[str]) -> dict[str, Any]:
    """Run ``mmbatch train`` in a new process, and return what its ``StageTimer`` wrote."""
    cfg.custom_hooks = [{'type': 'StageTimer', 'launched': 0}]
    cfg.dump(folder / 'run.py')
    command = [sys.executable, '-m', 'mmbatch', 'train', str(folder / 'run.py'), '--work-dir', str(folder / 'work')]
    command += [*flags, '--cfg-options', f'custom_hooks.0.launched={time.time()}']
    done = subprocess.run(command, capture_output=True, text=True, errors='replace')
    if done.returncode:
        raise RuntimeError(f'{" ".join(command)} failed:\n{done.stderr}')
    return json.loads((folder / 'work' / 'stages.json').read_bytes())


def _stage_rows(name: str, results: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    stock = results['stock']['seconds']
    stock_total = sum(stock.values())
    for path, result in results.items():
        seconds = result['seconds']
        total = sum(seconds.values())
        yield {
            'recipe': name,
            'path': path,
            'seconds': total,
            'times stock': stock_total / total,
            'after start-up': (stock_total - stock['start-up']) / (total - seconds['start-up']),
            **{stage: f'{each / total:.0%}' for stage, each in seconds.items()},
            'mAP': str(result['mAP']),
        }


def whole_run(args: Namespace) -> Iterator[Report]:
    epochs = max(round(args.seconds * _EPOCHS_FOR_A_SECOND), 1)
    flags = {path: [] if options is None else path.split() for path, options in PATHS.items()}
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        photos = enlarged(data_options(args.data, scratch), scratch / 'photos', _TRAINING_PHOTOS + _VALIDATION_PHOTOS)
        splits = split(photos, _VALIDATION_PHOTOS)
        for name in chosen(args.recipes, ('YOLOv8-s',)):
            cfg = _stand_in_config(name, splits, epochs)
            rows += _stage_rows(name, {path: _train(cfg, scratch, each) for path, each in flags.items()})
    note = (
        f'Elapsed time of {epochs} epochs on {_TRAINING_PHOTOS} photos, each followed by validation on '
        f'{_VALIDATION_PHOTOS}, with {_WORKERS} workers on {os.cpu_count()} cores. The cache starts empty. The model '
        f'is a stand-in that waits {_stand_in.TRAINING_SECONDS * 1e3:g} ms an image in training and '
        f'{_stand_in.PREDICTING_SECONDS * 1e3:g} ms in validation.'
    )
    yield Report('A whole run on photos of 12 megapixels', rows, note)
