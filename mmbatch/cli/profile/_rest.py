"""Time validation's loading, and try the image cache on a few images."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config
from mmengine.registry import TRANSFORMS
from mmengine.runner import Runner
from torch import nn

from ...config import dicts_in, label, loader_settings

_IMAGES = 8
_CACHING_STEPS = ('mmbatch.LoadShrunkImage', 'mmbatch.LoadResizedImage')


class Validation(NamedTuple):
    dataset: Any
    start_up: float
    """Seconds to build the dataset."""
    seconds: float
    """To load, collate and preprocess one image."""


class CacheTrial(NamedTuple):
    saved: float
    """Seconds for each image that is loaded."""
    gigabytes: float
    """For all images."""


def _spread(count: int) -> list[int]:
    """A few indices from all over a dataset."""
    return np.linspace(0, count - 1, min(count, _IMAGES)).astype(int).tolist()


def _mean_seconds(work: Callable[[int], object], indices: Sequence[int]) -> float:
    start = time.perf_counter()
    for index in indices:
        work(index)
    return (time.perf_counter() - start) / len(indices)


def time_validation(cfg: Config, preprocessor: nn.Module) -> Validation:
    start = time.perf_counter()
    loader = Runner.build_dataloader(loader_settings(cfg, 'val'))
    start_up = time.perf_counter() - start

    def load(index: int) -> None:
        preprocessor(loader.collate_fn([loader.dataset[index]]), False)

    indices = _spread(len(loader.dataset))
    _mean_seconds(load, indices)  # Every side then finds the files in the page cache.
    return Validation(loader.dataset, start_up, _mean_seconds(load, indices))


def _innermost(dataset: Any) -> Iterator[Any]:
    """The datasets within any wrappers."""
    parts = vars(dataset)
    if 'dataset' in parts:
        yield from _innermost(parts['dataset'])
    elif parts.get('datasets'):
        for part in parts['datasets']:
            yield from _innermost(part)
    else:
        yield dataset


def try_cache(config: Any, dataset: Any, folder: Path) -> CacheTrial | None:
    """Run the caching step of a converted dataset's ``config`` on images of the built ``dataset``.

    Returns None if it has no such step.
    """
    steps = [step for step in dicts_in(config) if label(step) in _CACHING_STEPS]
    sources = [part for part in _innermost(dataset) if hasattr(part, 'get_data_info')]
    if not steps or not sources:
        return None
    loader = TRANSFORMS.build({**steps[0], 'cache': str(folder)})

    def load(index: int) -> None:
        loader(sources[0].get_data_info(index))

    indices = _spread(len(sources[0]))
    _mean_seconds(load, indices)  # This fills it.
    from_cache = _mean_seconds(load, indices)
    loader.cache = None
    from_files = _mean_seconds(load, indices)
    size = sum(path.stat().st_size for path in folder.rglob('*') if path.is_file())
    if size == 0:  # The temporary folder has no room.
        return None
    return CacheTrial(max(from_files - from_cache, 0), size / len(indices) * sum(map(len, sources)) / 1e9)
