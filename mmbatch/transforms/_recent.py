"""The cache of a mixing transform, as mmdet's ``CachedMosaic`` has one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, List

import numpy as np

from .._versions import storage_id
from ..plan import sources
from ..targets import Scene


class Recent(List[Scene]):
    """Earlier images, the oldest first."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Recent, ()  # EMA's copy of the model starts empty.

    def admit(self, arrivals: Sequence[Scene], most: int, rng: np.random.Generator | None) -> None:
        """Make room at random, or without ``rng`` by age."""
        for arrival in arrivals:
            self.append(arrival)
            if len(self) > most:
                del self[0 if rng is None else int(rng.random() * len(self))]

    def shrink_to(self, nbytes: float) -> None:
        """Keep the newest scenes that fit. On a device, an image keeps the buffer of its whole batch."""
        counted = set()
        total = 0
        for age, scene in enumerate(reversed(self)):
            total += scene.targets.nbytes
            for source in sources(scene.picture):
                if storage_id(source.pixels) not in counted:
                    counted.add(storage_id(source.pixels))
                    total += source.pixels.untyped_storage().nbytes()
            if total > nbytes:
                del self[: len(self) - age]
                return
