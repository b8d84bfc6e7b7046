"""Where the run stands, and the random numbers that follow from that."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.logging import MessageHub
from mmengine.runner import IterBasedTrainLoop
from torch import nn

from ..transforms import Context
from ._run_checks import check_run


class Clock:
    """Makes each batch's context from the seed and the iteration of the Runner that is training.

    While it follows no Runner they come from the current ``MessageHub``, and without a seed from torch's generator.
    """

    def __init__(self) -> None:
        self._iteration = -1
        self._repeats = 0
        self._runner: weakref.ref | None = None
        self._shared_seed: int | None = None
        """That of the first rank. None until the Runner's first batch."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as EMA's, belongs to no run."""
        return {**vars(self), '_runner': None}

    def follow(self, runner: Any | None) -> None:
        self._runner = None if runner is None else weakref.ref(runner)
        self._shared_seed = None

    def context(self, training: bool) -> Context:
        if not training:
            return Context(False, np.random.default_rng(0))
        runner = None if self._runner is None else self._runner()
        if runner is None:
            hub = MessageHub.get_current_instance()
            seed = hub.get_info('seed')
            return self._next(seed, seed or 0, hub.get_info('iter'), hub.get_info('epoch', 0))
        if self._shared_seed is None:
            check_run(runner, not isinstance(runner.train_loop, IterBasedTrainLoop))
            seeds = [runner.seed]
            dist.broadcast_object_list(seeds)  # Each rank may have its own.
            self._shared_seed = seeds[0]
        return self._next(runner.seed, self._shared_seed or 0, runner.iter, runner.epoch)

    def _next(self, seed: int | None, shared_seed: int, iteration: int | None, epoch: int) -> Context:
        if iteration is None:
            iteration = self._iteration + 1
        # Some detectors call their preprocessor once for each branch, in one iteration.
        self._repeats = self._repeats + 1 if iteration == self._iteration else 0
        self._iteration = iteration
        rank = dist.get_rank()
        entropy = [int(torch.randint(2**62, ())), rank] if seed is None else [seed, rank, iteration, self._repeats]
        return Context(True, np.random.default_rng(entropy), shared_seed, iteration, epoch)


def set_clocks(model: nn.Module, runner: Any | None) -> None:
    """Have every clock within ``model`` follow ``runner``, or none."""
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, Clock):
                value.follow(runner)
