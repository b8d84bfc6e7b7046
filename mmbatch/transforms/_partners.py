"""Where a mixing transform finds other images: in a bounded cache, or in the dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, List

import numpy as np

from ..plan import sources
from ..targets import Scene


class Cache(List[Scene]):
    """Earlier images, each at most once."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Cache, ()  # EMA's copy of the model starts empty.

    def forget(self, arrivals: Sequence[Scene]) -> None:
        """Drop earlier versions of these images, such as a try that was rejected."""
        for origin in {arrival.origin for arrival in arrivals}:
            self[:] = [scene for scene in self if scene.origin != origin]

    def admit(self, arrivals: Sequence[Scene], most: int, rng: np.random.Generator | None) -> None:
        """Make room at random, or without ``rng`` by age."""
        for arrival in arrivals:
            self.append(arrival)
            if len(self) > most:
                del self[0 if rng is None else rng.integers(len(self))]

    def shrink_to(self, nbytes: float) -> None:
        """Keep the newest scenes that fit. On a device, an image keeps the buffer of its whole batch."""
        storages, total = {}, 0
        for age, scene in enumerate(reversed(self)):
            total += scene.targets.nbytes
            for source in sources(scene.picture):
                if id(storage := source.pixels.untyped_storage()) not in storages:
                    storages[id(storage)] = storage
                    total += storage.nbytes()
            if total > nbytes:
                del self[: len(self) - age]
                return
