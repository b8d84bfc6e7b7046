"""Which datasets a loader goes through evenly: in shuffled rounds, with every image as often as any other.

Only then are the images that a worker meets a fair sample of the dataset, which can stand in for the partners that a
stock mosaic loads. So this knows the hosts' own samplers and wrappers, and takes any other for uneven.
"""

from __future__ import annotations

from typing import Any

from torch.utils.data import DataLoader

_HOSTS = ('mmengine', 'mmdet', 'mmyolo', 'yolo_world', 'mmbatch', 'torch')
_SAMPLERS = ('DefaultSampler', 'InfiniteSampler')
_BATCH_SAMPLERS = ('BatchSampler', 'AspectRatioBatchSampler')
_WRAPPERS = ('ConcatDataset', 'MultiImageMixDataset', 'RepeatDataset')
_MARK = '_mmbatch_even_batch_size'  # An attribute of the dataset, so that it reaches a spawned worker.


def _stock_name(definition: Any) -> str | None:
    """Return the name of a class, or of the class that defines a method, if it is one of the hosts'."""
    package = (getattr(definition, '__module__', None) or '').partition('.')[0]
    return definition.__qualname__.partition('.')[0] if package in _HOSTS else None


def samples_evenly(sampler: Any, shuffle: bool) -> bool:
    """For the class of a sampler."""
    return shuffle and _stock_name(sampler) in _SAMPLERS


def batches_evenly(batch_sampler: Any) -> bool:
    """For the class of a batch sampler."""
    return _stock_name(batch_sampler) in _BATCH_SAMPLERS


def wraps_evenly(wrapper: Any) -> bool:
    """For the class of a dataset: whether it asks those within it for each image equally often."""
    return _stock_name(wrapper) in _WRAPPERS


def loads_as_asked(dataset: Any) -> bool:
    """For the class of a dataset: whether its pipeline gets the image at the index that it was asked for."""
    methods = [getattr(dataset, name) for name in ('__getitem__', 'prepare_data') if hasattr(dataset, name)]
    return bool(methods) and all(map(_stock_name, methods))


def mark_even_datasets(loader: DataLoader) -> None:
    """Note on each dataset that the loader goes through evenly how large its batches are."""
    batch_sampler: Any = loader.batch_sampler
    sampler = getattr(batch_sampler, 'sampler', None)
    if batches_evenly(type(batch_sampler)) and samples_evenly(type(sampler), getattr(sampler, 'shuffle', False)):
        _mark(loader.dataset, batch_sampler.batch_size)


def _mark(dataset: Any, batch_size: int) -> None:
    if hasattr(dataset, '__dict__'):
        vars(dataset)[_MARK] = batch_size
    if not wraps_evenly(type(dataset)):
        return
    # A Fused that comes after another step of a MultiImageMixDataset doesn't meet the images as they were loaded.
    later_steps = list(getattr(dataset, 'pipeline', ()))[1:] if hasattr(dataset, 'pipeline_types') else ()
    if not any(getattr(step, '_mixes_as_loaded', False) for step in later_steps):
        for inner in getattr(dataset, 'datasets', None) or [dataset.dataset]:
            _mark(inner, batch_size)


def even_batch_size(dataset: Any) -> int | None:
    """Return the size of its batches if a loader is known to go through ``dataset`` evenly."""
    return getattr(dataset, '__dict__', {}).get(_MARK)
