"""Time each stage of a run, with the config's own data and model."""

from __future__ import annotations

import copy
import itertools
import math
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Dict, NamedTuple

import numpy as np
import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MessageHub
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, TRANSFORMS
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader, Dataset

from .._utils import configs_in, datasets_in, dicts_in, innermost_datasets, type_name
from ..config import build_loader, loader_settings
from ..transforms import bytes_cached_in

DATASET = 'dataset'
COLLATE = 'collate'
SEND = 'transfer, sending'
RECEIVE = 'transfer, receiving'
PREPROCESS = 'preprocess'
_WARM_UP = 2
_WARM_UP_WITH_FUSED = 8  # A new worker loads partners until it has enough images of its own.
_MOST_IN_A_TURN = 60
_PROBE = 2  # Batch normalisation needs two images.
_MOST_ITERATIONS = 20
_IMAGES = 8
_CACHING_STEPS = ('mmbatch.LoadShrunkImage', 'mmbatch.LoadResizedImage')

Stages = Dict[str, float]


def _device_time(device: torch.device) -> float:
    """Return the time in seconds, once ``device`` has done all that it was given."""
    if device.type != 'cpu':
        getattr(torch, device.type).synchronize()
    return time.perf_counter()


class _Stopwatch:
    """Adds up seconds by name. Time in an inner block counts for that block alone."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._open: list[str] = []

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        self.seconds[name] += 0  # Keeps the names in the order in which their blocks start.
        self._open.append(name)
        start = time.perf_counter()
        try:
            yield
        finally:
            elapsed = time.perf_counter() - start
            self.seconds[self._open.pop()] += elapsed
            if self._open:
                self.seconds[self._open[-1]] -= elapsed


@dataclass
class Timing:
    """The mean seconds that each stage takes for a batch."""

    worker: dict[str, float]
    trainer: dict[str, float]
    batches: int
    noise: tuple[float, float] = (0, 0)
    """How far the true sums of the worker and the trainer may lie from these: twice their standard errors."""


class _Timed:
    """Stands in for a step of a pipeline."""

    def __init__(self, step: Any, stopwatch: _Stopwatch) -> None:
        self._step = step
        self._stopwatch = stopwatch

    def __call__(self, results: Any) -> Any:
        with self._stopwatch(getattr(self._step, '__name__', type(self._step).__name__)):
            return self._step(results)

    def __getattr__(self, name: str) -> Any:  # MultiImageMixDataset asks its steps for get_indexes.
        return getattr(object.__getattribute__(self, '_step'), name)


def _time_steps(dataset: Any, stopwatch: _Stopwatch) -> None:
    for part in datasets_in(dataset):
        pipeline = vars(part).get('pipeline')
        steps = getattr(pipeline, 'transforms', pipeline)
        if isinstance(steps, list):
            steps[:] = [_Timed(step, stopwatch) for step in steps]


class _Worker(Dataset):
    """Turns a list of indices into a batch, and sends along how long each stage took."""

    def __init__(self, dataset: Any, collate: Callable[..., Any]) -> None:
        self._dataset = dataset
        self._collate = collate
        self._stopwatch = _Stopwatch()
        self._done: float | None = None

    def __getitem__(self, indices: Sequence[int]) -> tuple[Any, dict[str, float]]:
        if self._done is None:
            _time_steps(self._dataset, self._stopwatch)
        # Since it returned the last batch, this process has pickled and sent it, and otherwise slept.
        sending = 0 if self._done is None else time.process_time() - self._done
        self._stopwatch.seconds.clear()
        with self._stopwatch(DATASET):
            samples = [self._dataset[index] for index in indices]
        with self._stopwatch(COLLATE):
            batch = self._collate(samples)
        self._done = time.process_time()
        return batch, {**self._stopwatch.seconds, SEND: sending}


def _unchanged(batch: Any) -> Any:
    return batch


class Feed:
    """The training batches of a config."""

    def __init__(self, cfg: Config) -> None:
        start = time.perf_counter()
        self._loader = build_loader(cfg)
        self.start_up = time.perf_counter() - start
        is_fused = any(type_name(step) == 'mmbatch.Fused' for step in configs_in(cfg.train_dataloader))
        self._warm_up = _WARM_UP_WITH_FUSED if is_fused else _WARM_UP
        self.dataset = self._loader.dataset
        # One iterator for all: an InfiniteSampler ends for good when an iterator over it is dropped.
        self._epochs = itertools.chain.from_iterable(itertools.repeat(self._loader.batch_sampler or ()))
        self._first: list[int] = next(self._epochs)
        self.batch_size = len(self._first)

    def batch(self, size: int) -> Any:
        """Return a batch of ``size`` samples, made in this process."""
        return self._loader.collate_fn([self._loader.dataset[index] for index in self._first[:size]])

    def _batches(self, pin: bool) -> Iterator[tuple[Any, dict[str, float]]]:
        drawn = itertools.chain([self._first], self._epochs)
        order = (indices for indices in drawn if len(indices) >= self.batch_size)
        worker = _Worker(self._loader.dataset, self._loader.collate_fn)
        options: dict[str, Any] = {'num_workers': 1, 'prefetch_factor': 1, 'pin_memory': pin}
        yield from DataLoader(worker, None, sampler=order, collate_fn=_unchanged, **options)

    def turns(self, preprocessor: nn.Module, seconds: float) -> Generator[list[tuple[Stages, Stages]], None, None]:
        """Yield turns of about ``seconds``, with the worker's and the trainer's times for each batch."""
        device: Any = preprocessor.device
        batches = self._batches(self._loader.pin_memory and device.type == 'cuda')
        iterations = itertools.count()

        def time_batch() -> tuple[Stages, Stages]:
            before = time.process_time()  # It leaves out the wait for the worker, and takes in the thread that pins.
            batch, stages = next(batches)
            receiving = time.process_time() - before
            MessageHub.get_current_instance().update_info('iter', next(iterations))
            began = _device_time(device)
            preprocessor(batch, True)
            return stages, {RECEIVE: receiving, PREPROCESS: _device_time(device) - began}

        def turn(fewest: int) -> list[tuple[Stages, Stages]]:
            end = time.perf_counter() + seconds
            rows = [time_batch() for _ in range(fewest)]
            while len(rows) < _MOST_IN_A_TURN and time.perf_counter() < end:
                rows.append(time_batch())
            return rows

        turn(self._warm_up)  # Caches and buffers fill during the first batches.
        while True:
            yield turn(1)


def summarise(turns: Sequence[Sequence[tuple[Stages, Stages]]]) -> Timing:
    worker = [[stages for stages, _ in turn] for turn in turns]
    trainer = [[stages for _, stages in turn] for turn in turns]
    return Timing(_means(worker), _means(trainer), sum(map(len, turns)), (_noise(worker), _noise(trainer)))


def _means(turns: list[list[Stages]]) -> Stages:
    rows = [row for turn in turns for row in turn]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: sum(row.get(name, 0) for row in rows) / len(rows) for name in names}


def _noise(turns: list[list[Stages]]) -> float:
    """Return twice the standard error. A slow spell of the machine shows between turns, and hardly within one."""
    sums = [[sum(row.values()) for row in turn] for turn in turns]
    of_batches = [each for turn in sums for each in turn]
    of_turns = [statistics.fmean(turn) for turn in sums]
    return 2 * max(statistics.stdev(sample) / math.sqrt(len(sample)) for sample in (of_batches, of_turns))


class ModelTime(NamedTuple):
    seconds: float
    """The seconds that the model takes for a whole batch."""
    images: int
    """The number of images that it was measured on."""


def without_weights(config: Any) -> Any:
    """Return a copy of ``config`` without every setting that loads or downloads a checkpoint."""
    config = copy.deepcopy(config)
    for part in list(dicts_in(config)):
        if any('checkpoint' in each for each in configs_in(part.get('init_cfg'))):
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
            began = _device_time(device)
            losses = model(**data, mode='loss')
        optimizer.update_params(model.parse_losses(losses)[0])
        elapsed = _device_time(device) - began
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


class Validation(NamedTuple):
    dataset: Any
    start_up: float
    """Seconds to build the dataset."""
    seconds: float
    """Seconds to load, collate and preprocess one image."""


class CacheTrial(NamedTuple):
    saved: float
    """Seconds for each image that is loaded."""
    gigabytes: float
    """For all images."""


def _spread(count: int) -> list[int]:
    """Return a few indices from all over a dataset."""
    return np.linspace(0, count - 1, min(count, _IMAGES)).astype(int).tolist()


def _mean_seconds(work: Callable[[int], object], indices: Sequence[int]) -> float:
    start = time.perf_counter()
    for index in indices:
        work(index)
    return (time.perf_counter() - start) / len(indices)


def time_validation(cfg: Config, preprocessor: nn.Module) -> Validation:
    start = time.perf_counter()
    loader = Runner.build_dataloader(loader_settings(cfg, 'val'))
    start_up = time.perf_counter() - start

    def load(index: int) -> None:
        preprocessor(loader.collate_fn([loader.dataset[index]]), False)

    indices = _spread(len(loader.dataset))
    _mean_seconds(load, indices)  # Every side then finds the files in the page cache.
    return Validation(loader.dataset, start_up, _mean_seconds(load, indices))


def try_cache(config: Any, dataset: Any) -> CacheTrial | None:
    """Run the caching step of a converted dataset's ``config`` on images of the built ``dataset``.

    Returns None if it has no such step.
    """
    steps = [step for step in configs_in(config) if type_name(step) in _CACHING_STEPS]
    sources = [part for part in innermost_datasets(dataset) if hasattr(part, 'get_data_info')]
    if not steps or not sources:
        return None
    indices = _spread(len(sources[0]))

    def seconds(cache: str | None) -> float:
        loader = TRANSFORMS.build({**steps[0], 'cache': cache})

        def load(index: int) -> None:
            loader(sources[0].get_data_info(index))

        for _ in range(2):  # The first pass fills the cache, and the second checks it.
            _mean_seconds(load, indices)
        return _mean_seconds(load, indices)

    # A folder, which any system can have, is as fast as memory once it has been read.
    with tempfile.TemporaryDirectory() as folder:
        saved = seconds(None) - seconds(folder)
        size = bytes_cached_in(folder)
    if size == 0:  # The temporary folder has no room.
        return None
    return CacheTrial(max(saved, 0), size / len(indices) * sum(map(len, sources)) / 1e9)
