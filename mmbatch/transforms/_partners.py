"""Where a mixing transform finds other images: in a bounded cache, or in the dataset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..plan import sources
from ..targets import Scene
from ._context import Context
from ._results import to_scene

_TRIES = 15


class Cache(list[Scene]):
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


class PipelineContext(Context):
    """What a transform knows in a dataset's pipeline."""

    dataset: Any = None
    """mmyolo's and YOLO-World's datasets put themselves in ``results``."""
    wrapped: Any = None
    """The dataset within a ``MultiImageMixDataset``."""


def load_partner(context: Context, pre_transform: Callable[[dict], dict | None] | None, user: str) -> Scene:
    """Load a random image as the stock steps do: through ``pre_transform``, or else from the wrapped dataset."""
    dataset = None
    if isinstance(context, PipelineContext):
        dataset = context.wrapped if pre_transform is None else context.dataset
    if dataset is None:
        raise ValueError(
            f"mmbatch.{user}: partners='dataset' works only inside mmbatch.Fused, and needs either a pre_transform and "
            "one of mmyolo's or YOLO-World's datasets, or a MultiImageMixDataset. Otherwise, remove it."
        )
    for _ in range(_TRIES):
        index = int(context.rng.integers(len(dataset)))
        if pre_transform is None:
            results = dataset[index]
        else:
            results = pre_transform(dataset.get_data_info(index) | {'dataset': dataset})
        if results is not None:
            return to_scene(results)
    raise ValueError(f'mmbatch.{user}: {_TRIES} partners in a row were dropped while loading. Check its pre_transform.')
