"""mmdet's wrapper for mosaic and mixup, made to work with ``Fused``."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmdet import datasets
from mmdet.registry import TRANSFORMS

from .._utils import short_type_name
from ..registry import DATASETS
from ..structures import lazy_copy

_KEEP_THEIR_INPUT_INTACT = ('mmbatch.Fused', 'mmbatch.PackDetInputs')


def _without(step: Mapping[str, Any], skipped: Sequence[str]) -> Mapping[str, Any]:
    """The config of a ``Fused`` without the transforms that ``skipped`` names. Any other step stays as it is."""
    if short_type_name(step) != 'Fused':
        return step
    kept = []
    for twin in step['transforms']:
        skip_key = twin.get('skip_key', short_type_name(twin))
        if skip_key not in skipped and twin['type'] not in skipped:
            kept.append({key: value for key, value in twin.items() if key != 'skip_key'})
    return {**step, 'transforms': kept}


@DATASETS.register_module()
class MultiImageMixDataset(datasets.MultiImageMixDataset):
    """mmdet's wrapper and its arguments. It copies no image for a ``Fused``, and ``skip_type_keys`` reach into one.

    A transform in a ``Fused`` is skipped under its class name, as in ``'Mosaic'``, or else under the ``skip_key`` in
    its config. So ``YOLOXModeSwitchHook`` works as it is.
    """

    def __init__(
        self,
        dataset: Any,
        pipeline: Sequence[Mapping[str, Any]],
        skip_type_keys: Sequence[str] | None = None,
        max_refetch: int = 15,
        lazy_init: bool = False,
    ) -> None:
        steps = [_without(step, skip_type_keys or ()) for step in pipeline]
        super().__init__(dataset, steps, skip_type_keys, max_refetch, lazy_init)
        self._fused = {index: step for index, step in enumerate(pipeline) if short_type_name(step) == 'Fused'}
        self._steps = self.pipeline

    def update_skip_type_keys(self, skip_type_keys: Sequence[str]) -> None:
        super().update_skip_type_keys(skip_type_keys)
        for index, step in self._fused.items():
            self._steps[index] = TRANSFORMS.build(_without(step, skip_type_keys))

    def __getitem__(self, index: int) -> Any:
        results = self.dataset[index]
        # A PipelineSwitchHook replaces the steps, and leaves their types as they were.
        types = self.pipeline_types if self.pipeline is self._steps else ()
        for step, kind in itertools.zip_longest(self.pipeline, types):
            if kind in (self._skip_type_keys or ()):
                continue
            copied = lazy_copy if kind in _KEEP_THEIR_INPUT_INTACT else copy.deepcopy
            results = self._run(step, results, copied)
        return results

    def _run(self, step: Any, results: dict[str, Any], copied: Callable[[Any], Any]) -> Any:
        if hasattr(step, 'get_indexes'):
            indexes = step.get_indexes(self.dataset)
            if not isinstance(indexes, Sequence):
                indexes = [indexes]
            results = lazy_copy(results)
            results['mix_results'] = [self.dataset[index] for index in indexes]
        for _ in range(self.max_refetch):
            updated = step(copied(results))
            if updated is not None:
                updated.pop('mix_results', None)
                return updated
        raise RuntimeError(
            f'{type(step).__name__} rejected {results.get("img_path", "a sample")} {self.max_refetch} times. Check '
            'that its crop or filter can leave an object, or raise max_refetch.'
        )
