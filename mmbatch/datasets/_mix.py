"""mmdet's wrapper for mosaic and mixup, made to work with ``Fused``."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmdet import datasets
from mmdet.registry import TRANSFORMS

from ..registry import DATASETS

_LEAVE_INPUT = ('mmbatch.Fused', 'mmbatch.PackDetInputs')


def _name(config: Mapping[str, Any]) -> str:
    return getattr(config['type'], '__name__', config['type']).rpartition('.')[2]


def _shallow_copy(results: dict[str, Any]) -> dict[str, Any]:
    return results.copy()  # Unlike `dict(results)`, this leaves a deferred image as it is.


def _without(step: Mapping[str, Any], skipped: Sequence[str]) -> Mapping[str, Any]:
    if _name(step) != 'Fused':
        return step
    twins = (
        twin for twin in step['transforms'] if not {twin.get('skip_key', _name(twin)), twin['type']} & set(skipped)
    )
    return {**step, 'transforms': [{key: twin[key] for key in twin if key != 'skip_key'} for twin in twins]}


@DATASETS.register_module()
class MultiImageMixDataset(datasets.MultiImageMixDataset):
    """mmdet's, with the same arguments. It copies no image for a ``Fused``, and ``skip_type_keys`` reach into one.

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
        self._fused = {index: step for index, step in enumerate(pipeline) if _name(step) == 'Fused'}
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
            if kind not in (self._skip_type_keys or ()):
                results = self._run(step, results, _shallow_copy if kind in _LEAVE_INPUT else copy.deepcopy)
        return results

    def _run(self, step: Any, results: dict[str, Any], copied: Callable[[Any], Any]) -> Any:
        if hasattr(step, 'get_indexes'):
            indexes = step.get_indexes(self.dataset)
            indexes = indexes if isinstance(indexes, Sequence) else [indexes]
            results = results.copy()
            results['mix_results'] = [self.dataset[index] for index in indexes]
        for _ in range(self.max_refetch):
            if (updated := step(copied(results))) is not None:
                updated.pop('mix_results', None)
                return updated
        raise RuntimeError(
            f'{type(step).__name__} rejected {results.get("img_path", "a sample")} {self.max_refetch} times. Check '
            'that its crop or filter can leave an object, or raise max_refetch.'
        )
