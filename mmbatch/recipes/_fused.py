"""Our transforms as one step of a dataset's pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from ..registry import TRANSFORMS
from ..transforms import Compose, Mixing, TransformConfig
from ._pipeline_context import PipelineContext
from ._results import to_results, to_scene
from ._synonyms import refuse_picked_synonyms

_STATE: Any = dict(np.random.PCG64(0).state)


@TRANSFORMS.register_module()
class Fused:
    """Run transforms as one plan in a dataset's pipeline, and draw the image once.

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
        self.transforms = list(self._recipe.transforms)
        self._mixes = any(isinstance(transform, Mixing) for transform in self._recipe.modules())
        self._wrapped: Any = None
        self._rng = np.random.Generator(np.random.PCG64(0))

    def get_indexes(self, dataset: Any) -> list[int]:
        """``MultiImageMixDataset`` asks which partners to load. A step that wants any loads them when it needs them."""
        self._wrapped = dataset
        return []

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if self._mixes:
            refuse_picked_synonyms(results.get('texts'), results.get('dataset'))
        scenes = originals = [to_scene(results)]
        context = PipelineContext(True, _generator(self._rng), originals=originals)
        context.dataset, context.wrapped = results.get('dataset'), self._wrapped
        for transform in self.transforms:
            if scenes:
                scenes = transform.forward(scenes, context)
        return to_results(scenes[0], originals[0], results) if scenes else None

    def __repr__(self) -> str:
        return f'Fused(transforms={self.transforms})'


def _generator(rng: np.random.Generator) -> np.random.Generator:
    """Seed ``rng`` for one sample, which is ten times faster than making a generator.

    mmengine seeds numpy for each worker, but alike in every epoch. torch's seed for the worker changes with each.
    """
    worker = get_worker_info()
    state = int(np.random.random() * 2**53) << 64 | int(np.random.random() * 2**53) ^ (worker.seed if worker else 0)
    rng.bit_generator.state = {**_STATE, 'state': {**_STATE['state'], 'state': state}}
    return rng
