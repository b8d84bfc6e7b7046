"""Hooks that mend how mmengine, mmyolo and mmpose resume a run.

An iteration-based run loads every past batch, and throws it away. An epoch-based run seeds its workers and itself as at
its start, and draws the same numbers again. This can go once mmengine skips the batches' indices and seeds by the
iteration, and mmyolo and mmpose catch up on a switch whose epoch has passed.
"""

from __future__ import annotations

import copy
import functools
import itertools
import random
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader, IterableDataset

from .._utils import ancestry
from ..registry import HOOKS

_SWITCHES_OF_ONE_EPOCH = {'mmyolo.YOLOXModeSwitchHook', 'mmpose.YOLOXPoseModeSwitchHook'}


class MissedSwitchHook(Hook):
    """In a run that resumes within its last epochs, end the mosaic and add the last loss, as that run had done.

    mmyolo's and mmpose's hooks do that only at the start of the first of those epochs.
    """

    priority = 'LOW'  # Before ReseedHook, since a switch builds a new loader.

    def before_train(self, runner: Runner) -> None:
        for hook in runner.hooks:
            if _SWITCHES_OF_ONE_EPOCH.isdisjoint(ancestry(type(hook))):
                continue
            switch: Any = hook
            first_epoch = runner.max_epochs - switch.num_last_epochs - 1
            if 0 <= first_epoch < runner.epoch < runner.max_epochs:
                with patch.object(switch, 'num_last_epochs', runner.max_epochs - runner.epoch - 1):
                    switch.before_train_epoch(runner)


class ReseedHook(Hook):
    """Give an epoch-based run that resumes new random numbers. They follow from the run's seed and the iteration."""

    priority = 'LOWEST'

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if loop.iter and not isinstance(loop, IterBasedTrainLoop) and isinstance(loop.dataloader, DataLoader):
            _reseed_run(loop.dataloader, loop.iter)


@HOOKS.register_module()
class FastResumeHook(Hook):
    """When an iteration-based run resumes, skip the past batches without loading them.

    The run goes on with the very images that it would have had, and with new random numbers. A loop with a ``run`` of
    its own is left alone.
    """

    priority = 'LOWEST'

    def before_train_epoch(self, runner: Runner) -> None:
        loop = runner.train_loop
        if type(loop).run is not IterBasedTrainLoop.run or loop.iter == 0:
            return
        if getattr(loop, 'fast_forward_on_resume', False):  # With this, the OneDL fork's loop skips nothing.
            return
        loader = loop.dataloader
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            return
        if loop.iter >= loop.max_iters:  # No batch will be used.
            loop.dataloader_iterator = _NoBatches()
            return
        _reseed_run(loader, loop.iter)
        _skip(loop.dataloader_iterator, loop.iter)
        loop.dataloader_iterator = _FirstBatch(loop)


def _reseed(iteration: int) -> None:
    """Seed this process anew, from the seed that it has."""
    (seed,) = np.random.SeedSequence([torch.initial_seed(), iteration]).generate_state(1).tolist()
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _start_worker(stock_start: Callable[[int], None] | None, iteration: int, worker_id: int) -> None:
    if stock_start is not None:
        stock_start(worker_id)
    _reseed(iteration)


def _reseed_run(loader: DataLoader, iteration: int) -> None:
    """Seed this process anew, and the workers that start from now on."""
    _reseed(iteration)
    loader.worker_init_fn = functools.partial(_start_worker, loader.worker_init_fn, iteration)


class _NoBatches:
    """Stands in for the iterator of a run that has ended, so that skipping loads nothing."""

    def __next__(self) -> None:
        pass

    def skip_iter(self, count: int) -> None:
        """The OneDL fork skips by this."""


class _FirstBatch:
    """Keeps the loop from skipping too: it sees iteration 0 until it asks for the batch to train on."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._batches = loop.dataloader_iterator
        self._iteration = loop._iter
        loop._iter = 0

    def __next__(self) -> Any:
        self._loop._iter = self._iteration
        self._loop.dataloader_iterator = self._batches
        return next(self._batches)


def _skip(batches: Any, count: int) -> None:
    """Advance mmengine's iterator, which starts a finite loader anew for each pass, and give it new workers."""
    loader = batches._dataloader
    if batches._iterator is None:  # The OneDL fork starts it only at the first batch.
        batches._iterator = iter(loader)
    started = batches._iterator
    sent_to_workers = getattr(started, '_send_idx', 0)
    if count < sent_to_workers:  # So early, loading them is quick, and the workers draw what they would have drawn.
        for _ in range(count):
            next(started)
        return

    indices = started._sampler_iter
    count -= sent_to_workers
    while True:
        skipped = sum(1 for _ in itertools.islice(indices, count))
        count -= skipped
        if not count:
            break
        if batches._epoch and not skipped:  # The loader is empty.
            return
        batches._epoch += 1
        _set_epoch(loader, batches._epoch)
        indices = iter(loader._index_sampler)

    # The loop started its workers before any hook ran. They end with the last reference to their iterator.
    loader._iterator = None
    rest_of_pass = copy.copy(loader)
    vars(rest_of_pass)['batch_sampler' if loader._auto_collation else 'sampler'] = indices
    batches._iterator = iter(rest_of_pass)


def _set_epoch(loader: DataLoader, epoch: int) -> None:
    for sampler in (loader.sampler, getattr(loader.batch_sampler, 'sampler', None)):
        if hasattr(sampler, 'set_epoch'):
            sampler.set_epoch(epoch)  # type: ignore[union-attr]
            return
