"""A worker's own recent images, dealt out as partners so that they vary as much as images from the dataset would."""

from __future__ import annotations

import itertools
import math
import operator
from collections import deque
from dataclasses import dataclass

import numpy as np

from .._versions import item_size
from ..targets import Scene

_CHOICE = 24  # Images to pick among. With fewer, the same ones would meet again and again.
_FIRST_USES = 3  # How often an image may be a partner at first.
_BATCHES_A_USE = 4  # After so many batches, it may be one more often.
_USES = operator.attrgetter('uses')


@dataclass(eq=False)
class _Card:
    scene: Scene
    nbytes: int
    uses: int = 0
    ready_at: int = 0


class Deck:
    """After each use an image rests for the length of a batch, so no batch shows it twice.

    Of two random images the less used is dealt, and the most used makes room for a new one. So all are used about
    equally often. Time is counted in samples.
    """

    def __init__(self, batch_size: int, most_choice: int, most_bytes: float) -> None:
        self._batch_size = batch_size
        self._choice = min(most_choice, _CHOICE)
        self._most_bytes = most_bytes
        self._bytes = 0
        self._resting: deque[_Card] = deque()
        self._ready: list[_Card] = []

    def deal(self, now: int, rng: np.random.Generator) -> Scene | None:
        """Return an image that has rested, if there is one."""
        self._wake(now)
        if not self._ready:
            return None
        first, second = (self._ready[int(share * len(self._ready))] for share in rng.random(2).tolist())
        card = first if first.uses <= second.uses else second
        card.uses += 1
        self._ready.remove(card)
        # A worker's last images are seldom partners. If its first were very often, a short epoch would be uneven.
        if card.uses < _FIRST_USES + now // (_BATCHES_A_USE * self._batch_size):
            self._rest(card, now)
        else:
            self._bytes -= card.nbytes
        return card.scene

    def add(self, scene: Scene, now: int) -> None:
        """Take in the image of the sample that was just made."""
        if not self._choice:
            return
        card = _Card(scene, math.prod(scene.size) * scene.channels * item_size(scene.dtype))
        self._bytes += card.nbytes
        self._rest(card, now)
        self._wake(now)
        while len(self._ready) > self._choice:
            self._drop(max(self._ready, key=_USES))
        while self._bytes > self._most_bytes:
            self._drop(max(itertools.chain(self._ready, self._resting), key=_USES))

    def _rest(self, card: _Card, now: int) -> None:
        card.ready_at = now + self._batch_size
        self._resting.append(card)

    def _wake(self, now: int) -> None:
        while self._resting and self._resting[0].ready_at <= now:
            self._ready.append(self._resting.popleft())

    def _drop(self, card: _Card) -> None:
        (self._ready if card in self._ready else self._resting).remove(card)
        self._bytes -= card.nbytes
