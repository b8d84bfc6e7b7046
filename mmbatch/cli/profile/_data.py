"""Time each stage from the files to the model's input, with the config's own data and one real worker."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Dict

from mmengine.config import Config
from mmengine.logging import MessageHub
from torch import nn
from torch.utils.data import DataLoader, Dataset

from ...config import build_loader, dicts_in, label
from ._clock import Stopwatch, device_time

DATASET = 'dataset'
COLLATE = 'collate'
SEND = 'hand-over, sending'
RECEIVE = 'hand-over, receiving'
PREPROCESS = 'preprocess'
_WARM_UP = 2
_WARM_UP_WITH_FUSED = 8  # A new worker loads partners until it has enough images of its own.
_MOST_IN_A_TURN = 60

Stages = Dict[str, float]


@dataclass
class Timing:
    """Mean seconds per batch."""

    worker: dict[str, float]
    trainer: dict[str, float]
    batches: int
    noise: tuple[float, float] = (0, 0)
    """How far the true sums of the worker and the trainer may lie from these: twice their standard errors."""


class _Timed:
    """Stands in for a step of a pipeline."""

    def __init__(self, step: Any, stopwatch: Stopwatch) -> None:
        self._step = step
        self._stopwatch = stopwatch

    def __call__(self, results: Any) -> Any:
        with self._stopwatch(getattr(self._step, '__name__', type(self._step).__name__)):
            return self._step(results)

    def __getattr__(self, name: str) -> Any:  # MultiImageMixDataset asks its steps for get_indexes.
        return getattr(object.__getattribute__(self, '_step'), name)


def _time_steps(dataset: Any, stopwatch: Stopwatch) -> None:
    attributes = vars(dataset)
    if 'dataset' in attributes:
        _time_steps(attributes['dataset'], stopwatch)
    for inner in attributes.get('datasets') or ():
        _time_steps(inner, stopwatch)
    pipeline = attributes.get('pipeline')
    steps = getattr(pipeline, 'transforms', pipeline)
    if isinstance(steps, list):
        steps[:] = [_Timed(step, stopwatch) for step in steps]


class _Worker(Dataset):
    """Turns a list of indices into a batch, and sends along how long each stage took."""

    def __init__(self, dataset: Any, collate: Callable[..., Any]) -> None:
        self._dataset = dataset
        self._collate = collate
        self._stopwatch = Stopwatch()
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
        is_fused = any(label(step) == 'mmbatch.Fused' for step in dicts_in(cfg.train_dataloader))
        self._warm_up = _WARM_UP_WITH_FUSED if is_fused else _WARM_UP
        self.dataset = self._loader.dataset
        # One iterator for all: an InfiniteSampler ends for good when an iterator over it is dropped.
        self._epochs = itertools.chain.from_iterable(itertools.repeat(self._loader.batch_sampler or ()))
        self._first: list[int] = next(self._epochs)
        self.batch_size = len(self._first)

    def batch(self, size: int) -> Any:
        """A batch of ``size`` samples, made in this process."""
        return self._loader.collate_fn([self._loader.dataset[index] for index in self._first[:size]])

    def _batches(self, pin: bool) -> Iterator[tuple[Any, dict[str, float]]]:
        drawn = itertools.chain([self._first], self._epochs)
        order = (indices for indices in drawn if len(indices) >= self.batch_size)
        worker = _Worker(self._loader.dataset, self._loader.collate_fn)
        options: dict[str, Any] = {'num_workers': 1, 'prefetch_factor': 1, 'pin_memory': pin}
        yield from DataLoader(worker, None, sampler=order, collate_fn=_unchanged, **options)

    def turns(self, preprocessor: nn.Module, seconds: float) -> Generator[list[tuple[Stages, Stages]], None, None]:
        """Each turn runs for about ``seconds``, and gives the worker's and the trainer's times for each batch."""
        device: Any = preprocessor.device
        batches = self._batches(self._loader.pin_memory and device.type == 'cuda')
        iterations = itertools.count()

        def time_batch() -> tuple[Stages, Stages]:
            before = time.process_time()  # It leaves out the wait for the worker, and takes in the thread that pins.
            batch, stages = next(batches)
            receiving = time.process_time() - before
            MessageHub.get_current_instance().update_info('iter', next(iterations))
            began = device_time(device)
            preprocessor(batch, True)
            return stages, {RECEIVE: receiving, PREPROCESS: device_time(device) - began}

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
    """A slow spell of the machine shows between the turns, and hardly among the batches of one."""
    sums = [[sum(row.values()) for row in turn] for turn in turns]
    of_batches = [each for turn in sums for each in turn]
    of_turns = [statistics.fmean(turn) for turn in sums]
    return 2 * max(statistics.stdev(sample) / math.sqrt(len(sample)) for sample in (of_batches, of_turns))
