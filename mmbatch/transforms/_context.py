"""Where the run stands, and the random numbers that follow from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from mmengine.dist import get_rank
from mmengine.logging import MessageHub

from ..targets import Scene


@dataclass
class Context:
    """What a transform knows beyond its own image."""

    training: bool
    rng: np.random.Generator
    """Differs between ranks and between steps."""
    shared_seed: int = 0
    """The same on all ranks."""
    iteration: int = 0
    epoch: int = 0
    originals: Sequence[Scene] = ()
    """The batch before any transform."""
    last_try: bool = False

    def __post_init__(self) -> None:
        self.rejected: set[int] = set()

    def reject(self, scene: Scene) -> Scene | None:
        """Ask for the image to go through all the transforms again. The last try stands as it is."""
        if self.last_try:
            return scene
        self.rejected.add(scene.index)
        return None


class Clock:
    """Makes each batch's context from the runner's seed and iteration, or without a runner from torch's generator."""

    def __init__(self) -> None:
        self._iteration = -1
        self._repeats = 0

    def context(self, training: bool) -> Context:
        if not training:
            return Context(False, np.random.default_rng(0))
        hub = MessageHub.get_current_instance()
        iteration, seed, epoch = hub.get_info('iter'), hub.get_info('seed'), hub.get_info('epoch', 0)
        if iteration is None:
            iteration = self._iteration + 1
        # Some detectors call their preprocessor once for each branch, in one iteration.
        self._repeats = self._repeats + 1 if iteration == self._iteration else 0
        self._iteration = iteration
        if seed is None:
            rng = np.random.default_rng([int(torch.randint(2**62, ())), get_rank()])
            return Context(True, rng, 0, iteration, epoch)
        own_seeds = 'diff_rank_seed=True' in hub.get_info('cfg', '')
        rng = np.random.default_rng([seed, get_rank(), iteration, self._repeats])
        return Context(True, rng, 0 if own_seeds else seed, iteration, epoch)
