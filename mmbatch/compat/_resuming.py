"""mmengine resumes an iteration-based run by loading every past batch, and throwing it away.

This can go once ``IterBasedTrainLoop`` skips the batches' indices instead.
"""

from __future__ import annotations

import itertools
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader, IterableDataset

from ..registry import HOOKS


@HOOKS.register_module()
class FastResumeHook(Hook):
    """When an iteration-based run resumes, skip the past batches without loading them.

    The run goes on with the very images that it would have had. A loop with a ``run`` of its own is left alone.
    """

    priority = 'LOWEST'

    def before_train_epoch(self, runner: Runner) -> None:
        loop = runner.train_loop
        if type(loop).run is not IterBasedTrainLoop.run or loop.iter == 0:
            return
        loader = loop.dataloader
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            return
        if loop.iter >= loop.max_iters:  # No batch will be used.
            loop.dataloader_iterator = itertools.repeat(None)
            return
        _skip(loop.dataloader_iterator, loop.iter)
        loop.dataloader_iterator = _FirstBatch(loop)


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
    """Advance mmengine's iterator, which starts a finite loader anew for each pass."""
    loader = batches._dataloader
    count -= _skip_within_pass(batches._iterator, count)
    while count:
        batches._epoch += 1
        _set_epoch(loader, batches._epoch)
        length = sum(1 for _ in loader._index_sampler)
        if length == 0:
            return
        if length <= count:
            count -= length
        else:
            batches._iterator = iter(loader)
            count -= _skip_within_pass(batches._iterator, count)


def _skip_within_pass(iterator: Any, count: int) -> int:
    """Advance one of torch's iterators, and return how far it went. Only what the workers have begun is loaded."""
    begun = getattr(iterator, '_send_idx', 0) - getattr(iterator, '_rcvd_idx', 0)
    to_load = min(begun, count)
    skipped = sum(1 for _ in itertools.islice(iterator._sampler_iter, count - to_load))
    for _ in range(to_load):
        next(iterator)
    return skipped + to_load


def _set_epoch(loader: DataLoader, epoch: int) -> None:
    for sampler in (loader.sampler, getattr(loader.batch_sampler, 'sampler', None)):
        if hasattr(sampler, 'set_epoch'):
            sampler.set_epoch(epoch)  # type: ignore[union-attr]
            return
