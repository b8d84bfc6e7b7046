"""Where the run stands, and the random numbers that follow from that."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.logging import MessageHub
from mmengine.runner import BaseLoop, IterBasedTrainLoop

from ..transforms import Context
from ._run_checks import check_run


def _running_runner() -> Any:
    """The Runner whose loop is calling, if any. A process may hold several, and a model doesn't know its own."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == 'run' and isinstance(loop := frame.f_locals.get('self'), BaseLoop):
            return loop.runner
        frame = frame.f_back
    return None


class Clock:
    """Makes each batch's context from the seed and the iteration of the Runner that is training.

    Outside a Runner's loop they come from the current ``MessageHub``, and without a seed from torch's generator.
    """

    def __init__(self) -> None:
        self._iteration = -1
        self._repeats = 0
        self._run: tuple[int, int] | None = None
        self._shared_seed = 0

    def context(self, training: bool) -> Context:
        if not training:
            return Context(False, np.random.default_rng(0))
        runner = _running_runner()
        if runner is None:
            hub = MessageHub.get_current_instance()
            iteration, seed, epoch = hub.get_info('iter'), hub.get_info('seed'), hub.get_info('epoch', 0)
            self._run, self._shared_seed = None, seed or 0
        else:
            iteration, seed, epoch = runner.iter, runner.seed, runner.epoch
            if self._run != (id(runner), seed):
                check_run(runner, not isinstance(runner.train_loop, IterBasedTrainLoop))
                seeds = [seed]
                dist.broadcast_object_list(seeds)  # Each rank may have its own.
                self._run, self._shared_seed = (id(runner), seed), seeds[0]
        if iteration is None:
            iteration = self._iteration + 1
        # Some detectors call their preprocessor once for each branch, in one iteration.
        self._repeats = self._repeats + 1 if iteration == self._iteration else 0
        self._iteration, rank = iteration, dist.get_rank()
        entropy = [int(torch.randint(2**62, ())), rank] if seed is None else [seed, rank, iteration, self._repeats]
        return Context(True, np.random.default_rng(entropy), self._shared_seed, iteration, epoch)
