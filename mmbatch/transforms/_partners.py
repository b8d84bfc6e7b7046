"""Where mosaic, mixup and copy-paste in a worker get the other images that they mix in.

A partner begins as a random image of the dataset, in the form in which images enter the ``Fused``. It is taken from a
pool of the worker's earlier images if the loader goes through the dataset evenly: in shuffled rounds, with every image
as often as any other. Only then are those images a fair sample, which can stand in for the partners that a stock mosaic
loads. Otherwise, or while the pool has none to give, the partner is loaded.

The samplers and wrappers of the toolboxes are known to be even, and any other is taken for uneven.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable, Dict, NamedTuple, Optional

import numpy as np
from mmengine.dataset import Compose
from torch.utils.data import DataLoader

from .._utils import item_size
from ..lazy.plan import sources
from ..lazy.targets import LazySample
from ._base import MaxResolution, NextPartner, Scale, Transform
from ._mixing import Mixing
from ._results import from_results
from ._worker_context import WorkerContext

_STOCK_PACKAGES = ('mmengine', 'mmdet', 'mmyolo', 'yolo_world', 'mmbatch', 'torch')
_SAMPLERS = ('DefaultSampler', 'InfiniteSampler')
_BATCH_SAMPLERS = ('BatchSampler', 'AspectRatioBatchSampler')
_WRAPPERS = ('ConcatDataset', 'MultiImageMixDataset', 'RepeatDataset')
_MARK = '_mmbatch_even_batch_size'  # An attribute of the dataset, so that it reaches a spawned worker.
_CHOICE = 24  # Images to pick among. With fewer, the same ones would meet again and again.
_FIRST_USES = 3  # How often an image may be a partner at first.
_BATCHES_A_USE = 4  # After so many batches, it may be one more often.
_USES = operator.attrgetter('uses')
_TRIES = 15
Load = Callable[[int], Optional[Dict[str, Any]]]


def _stock_name(definition: Any) -> str | None:
    """Return the name of a class, or of the class that defines a method, if it is from a stock package."""
    package = (getattr(definition, '__module__', None) or '').partition('.')[0]
    return definition.__qualname__.partition('.')[0] if package in _STOCK_PACKAGES else None


def samples_evenly(sampler: Any, shuffle: bool) -> bool:
    """Whether this class of sampler gives every image equally often, in shuffled rounds."""
    return shuffle and _stock_name(sampler) in _SAMPLERS


def batches_evenly(batch_sampler: Any) -> bool:
    """Whether this class of batch sampler leaves its sampler's rounds even."""
    return _stock_name(batch_sampler) in _BATCH_SAMPLERS


def wraps_evenly(wrapper: Any) -> bool:
    """Whether this class of dataset asks those within it for each image equally often."""
    return _stock_name(wrapper) in _WRAPPERS


def loads_as_asked(dataset: Any) -> bool:
    """Whether this class of dataset gives its pipeline the image at the index that it was asked for."""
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


@dataclass(eq=False)
class _Entry:
    sample: LazySample
    nbytes: int
    uses: int = 0
    ready_at: int = 0


class PartnerPool:
    """A worker's earlier images. After each use one rests for the length of a batch, so no batch shows it twice.

    Of two random images the less used is taken, and the most used makes room for a new one. So all are used about
    equally often. Time is counted in samples.
    """

    def __init__(self, batch_size: int, most_choice: int, most_bytes: float) -> None:
        self._batch_size = batch_size
        self._choice = min(most_choice, _CHOICE)
        self._most_bytes = most_bytes
        self._bytes = 0
        self._resting: deque[_Entry] = deque()
        self._ready: list[_Entry] = []

    def take(self, now: int, rng: np.random.Generator) -> LazySample | None:
        """Return an image that has rested, if there is one."""
        self._wake(now)
        if not self._ready:
            return None
        first = self._ready[int(rng.random() * len(self._ready))]
        second = self._ready[int(rng.random() * len(self._ready))]
        entry = first if first.uses <= second.uses else second
        entry.uses += 1
        self._ready.remove(entry)
        # A worker's last images are seldom partners. If its first were very often, a short epoch would be uneven.
        if entry.uses < _FIRST_USES + now // (_BATCHES_A_USE * self._batch_size):
            self._rest(entry, now)
        else:
            self._bytes -= entry.nbytes
        return entry.sample

    def add(self, sample: LazySample, now: int) -> None:
        """Take in the image of the sample that was just made."""
        if not self._choice:
            return
        entry = _Entry(sample, math.prod(sample.size) * sample.channels * item_size(sample.dtype))
        self._bytes += entry.nbytes
        self._rest(entry, now)
        self._wake(now)
        while len(self._ready) > self._choice:
            self._drop(max(self._ready, key=_USES))
        while self._bytes > self._most_bytes:
            self._drop(max(itertools.chain(self._ready, self._resting), key=_USES))

    def _rest(self, entry: _Entry, now: int) -> None:
        entry.ready_at = now + self._batch_size
        self._resting.append(entry)

    def _wake(self, now: int) -> None:
        while self._resting and self._resting[0].ready_at <= now:
            self._ready.append(self._resting.popleft())

    def _drop(self, entry: _Entry) -> None:
        (self._ready if entry in self._ready else self._resting).remove(entry)
        self._bytes -= entry.nbytes


class _Supply(NamedTuple):
    """Where one mixing transform gets its partners."""

    dataset: Any
    load: Load
    """Returns the ``results`` at an index, or None if a step has dropped them."""
    earlier: Sequence[Transform] = ()
    """The transforms that a partner then goes through, as the image itself has."""
    pool: PartnerPool | None = None


class Partners:
    """The partners of one ``Fused``, in one worker."""

    def __init__(self, step: object, transforms: Sequence[Transform]) -> None:
        self._step = step
        self._transforms = transforms
        self._datasets: tuple[Any, Any] = None, None
        self._supplies: dict[Mixing, _Supply | None] = {}
        self._pools: dict[tuple[int, Scale | None], PartnerPool] = {}
        self._now = 0
        self._loaded: set[int] = set()
        """The indices of the partners that were loaded for the current sample."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(Partners(self._step, self._transforms))  # A spawned worker starts afresh.

    def draw_from(self, dataset: Any, wrapped: Any) -> None:
        """Name the dataset that has put itself in ``results``, and the one within a ``MultiImageMixDataset``."""
        if dataset is not self._datasets[0] or wrapped is not self._datasets[1]:
            self._datasets = dataset, wrapped
            self._supplies.clear()
            self._pools.clear()

    def for_mixer(self, mixer: Mixing, context: WorkerContext) -> NextPartner | None:
        """Return what gives ``mixer`` its partners, or None if there is no dataset to draw from."""
        if mixer not in self._supplies:
            self._supplies[mixer] = self._find_supply(mixer)
        supply = self._supplies[mixer]
        return None if supply is None else functools.partial(self._next, mixer, supply, context)

    def admit(self, entered: LazySample, context: WorkerContext) -> None:
        """Add the image of the sample that was just made to each pool."""
        for (_, scale), pool in self._pools.items():
            pool.add(context.to_cached(entered, scale), self._now)
        self._now += 1
        self._loaded.clear()

    def _next(self, mixer: Mixing, supply: _Supply, context: WorkerContext) -> LazySample:
        for _ in range(_TRIES):
            sample = None if supply.pool is None else supply.pool.take(self._now, context.rng)
            if sample is not None and not supply.earlier:
                return sample
            if sample is None:
                results = supply.load(self._new_index(len(supply.dataset), context.rng))
                sample = None if results is None else _own_sample(results)
            if sample is not None and supply.earlier:
                sample = context.for_partner(sample).run(supply.earlier)
            if sample is not None:
                return sample if mixer.img_scale is None else context.to_cached(sample, mixer.img_scale)
        raise ValueError(
            f'mmbatch.{type(mixer).__name__}: {_TRIES} partners in a row were dropped while loading. Check its '
            'pre_transform, and the crops and filters before it.'
        )

    def _new_index(self, count: int, rng: np.random.Generator) -> int:
        """Draw without replacement, unless the dataset has too few images for that."""
        for _ in range(_TRIES):
            index = int(rng.integers(count))
            if index not in self._loaded:
                break
        self._loaded.add(index)
        return index

    def _find_supply(self, mixer: Mixing) -> _Supply | None:
        dataset, wrapped = self._datasets
        if mixer.partners != 'dataset':
            supply = self._like_own_images(mixer)
            if supply is not None or not mixer.pre_transform:
                return supply
        if mixer.pre_transform:
            return None if dataset is None else _Supply(dataset, _through(mixer.pre_transform, dataset))
        return None if wrapped is None else _Supply(wrapped, wrapped.__getitem__)

    def _like_own_images(self, mixer: Mixing) -> _Supply | None:
        """Return a supply that loads a partner as the worker's own images are loaded, so that they can stand in."""
        if mixer.as_loaded:
            earlier: Sequence[Transform] = ()
        elif mixer in self._transforms:
            earlier = self._transforms[: self._transforms.index(mixer)]
        else:  # It is in a branch.
            return None

        dataset, wrapped = self._datasets
        steps = getattr(getattr(dataset, 'pipeline', None), 'transforms', ())
        if wrapped is not None and mixer.from_dataset and mixer.partners == 'cache':
            supply = _Supply(wrapped, wrapped.__getitem__, earlier)
        elif isinstance(steps, list) and self._step in steps:
            supply = _Supply(dataset, _through(steps[: steps.index(self._step)], dataset), earlier)
            if not loads_as_asked(type(dataset)):
                return supply
        else:
            return None

        batch_size = even_batch_size(supply.dataset)
        if batch_size is None:
            return supply
        scale = _first_fit(earlier) if earlier else mixer.img_scale
        pool = PartnerPool(batch_size, mixer.max_cached_images, mixer.max_cached_mb * 2**20)
        return supply._replace(pool=self._pools.setdefault((id(supply.dataset), scale), pool))


def _own_sample(results: dict[str, Any]) -> LazySample:
    """A partner is rendered later, when a loader that reuses its buffer has overwritten it."""
    sample = from_results(results)
    for source in sources(sample.image):
        source.detach()
    return sample


def _through(steps: Sequence[Any], dataset: Any) -> Load:
    """Load as mmyolo's and YOLO-World's mixing steps do. Configs are built here, in the scope of the running worker."""
    pipeline = Compose(steps)
    return lambda index: pipeline({**dataset.get_data_info(index), 'dataset': dataset})


def _first_fit(transforms: Sequence[Transform]) -> Scale | None:
    """Return what the transforms begin by fitting every image to, as a mosaic does."""
    max_resolution = MaxResolution.of_chain(transform.max_resolution() for transform in transforms)
    always_fits = max_resolution.exact and max_resolution.fit == 'box' and not max_resolution.passes
    return max_resolution.scale if always_fits else None
