"""Our transforms as one step of a dataset's pipeline."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from .._utils import follow_loaders, follow_runs
from ..lazy.backends import load_kernels
from ..lazy.plan import Projection
from ..lazy.targets import LazySample, SemanticMap
from ..registry import TRANSFORMS
from ..structures import lazy_copy
from ._base import Compose, TransformConfig
from ._checks import refuse_picked_synonyms
from ._mixing import Mixing
from ._partners import Partners, mark_even_datasets
from ._results import from_results, to_results
from ._worker_context import WorkerContext

_STATE: Any = dict(np.random.PCG64(0).state)


@TRANSFORMS.register_module()
class Fused:
    """Run transforms as one plan in a dataset's pipeline, and render the image once.

    It leaves ``results`` as the stock steps would, and passes on the keys that it doesn't know. Where one of them would
    drop the sample, it returns None, and the dataset fetches another.

    Args:
        transforms: Configs or instances of mmbatch's transforms. They all run, in an evaluation pipeline too.
    """

    def __init__(self, transforms: Sequence[TransformConfig]) -> None:
        self._recipe = Compose(transforms)
        for transform in self._recipe.modules():
            if getattr(transform, 'needs_batch', False):  # Not every module is a transform.
                name = type(transform).__name__
                raise ValueError(
                    f"mmbatch.Fused: {name} needs the whole batch or the run's clock, which a worker doesn't have. Put "
                    "it in model.data_preprocessor.transforms, with type='mmbatch.BatchPreprocessor'. To change a "
                    "pipeline during the run, use mmdet's PipelineSwitchHook."
                )
        self.transforms: list[Any] = list(self._recipe.transforms)
        mixers = [transform for transform in self._recipe.modules() if isinstance(transform, Mixing)]
        self._mixes = bool(mixers)
        self._mixes_as_loaded = any(mixer.from_dataset and mixer.partners == 'cache' for mixer in mixers)
        twins = [getattr(transform, 'replaces', None) for transform in self._recipe.modules()]
        self._resizes = any('scale_factor' in twin.writes for twin in twins if twin)
        self._partners = Partners(self, self.transforms)
        self._wrapped: Any = None
        self._rejected: str | None = None
        """The name of the last sample, if that was rejected."""
        self._rng = np.random.Generator(np.random.PCG64(0))
        load_kernels()
        follow_runs()  # So that the run's hooks and heads are checked against these transforms.
        follow_loaders(mark_even_datasets)  # So that the dataset learns whether it is sampled evenly.

    def get_indexes(self, dataset: Any) -> list[int]:
        """``MultiImageMixDataset`` asks which partners to load. A step that wants any loads them when it needs them."""
        self._wrapped = dataset
        return []

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        entered = self._lazy_sample(results)
        context = WorkerContext(entered, _generator(self._rng), self._partners.for_mixer)
        # A MultiImageMixDataset tries a rejected sample again. It must count as a partner only once.
        context.is_retry = self._rejected is not None and self._rejected == entered.name
        if self._mixes:
            refuse_picked_synonyms(results.get('texts'), results.get('dataset'))
            self._partners.draw_from(results.get('dataset'), self._wrapped)

        sample = context.run(self.transforms)
        if not context.is_retry:
            self._partners.admit(entered, context)
        self._rejected = entered.name if sample is None and self._wrapped is not None else None
        return None if sample is None else to_results(sample, entered, results)

    def _lazy_sample(self, results: dict[str, Any]) -> LazySample:
        """A stock resize gives a semantic map the size of its image, whatever size it had. mmseg's maps all get it."""
        classes = results.get('gt_seg_map')
        if classes is None or not (self._resizes or 'seg_fields' in results):
            return from_results(results)
        others = lazy_copy(results)
        del others['gt_seg_map']
        sample = from_results(others)
        size = classes.shape[:2]
        semantic = SemanticMap.of(classes[None], size).warped(Projection.resize(size, sample.size), None)
        return sample.with_targets(dataclasses.replace(sample.targets, semantic=semantic))

    def __repr__(self) -> str:
        return f'Fused(transforms={self.transforms})'


def _generator(rng: np.random.Generator) -> np.random.Generator:
    """Seed ``rng`` for one sample, which is ten times faster than making a generator.

    mmengine seeds numpy for each worker, but alike in every epoch. torch's seed for the worker changes with each.
    """
    worker = get_worker_info()
    high = int(np.random.random() * 2**53)
    low = int(np.random.random() * 2**53) ^ (worker.seed if worker else 0)
    state = high << 64 | low
    rng.bit_generator.state = {**_STATE, 'state': {**_STATE['state'], 'state': state}}
    return rng
