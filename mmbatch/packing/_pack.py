"""The last step of a dataset's pipeline."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData

from .._versions import fit_for_torch
from ..registry import TRANSFORMS
from ..render import Unrendered, UnrenderedPlanes, split
from ..structures import DeferringDict, is_box_type, peek, updated
from ..transport import Pool

_LARGEST_BATCH = 256  # Beyond it, some images of a batch go to fresh memory.
_USUAL = ('gt_bboxes', 'gt_bboxes_labels', 'gt_ignore_flags')
_RARE = ('gt_keypoints', 'gt_keypoints_visible', 'gt_seg_map', 'gt_panoptic_seg', 'proposals')


@TRANSFORMS.register_module()
class PackDetInputs:
    """mmdet's ``PackDetInputs``, several times faster. Its transposing copy takes nearly as long as decoding the image.

    Args:
        packer: The transform that packs the annotations. Use ``'mmyolo.PackDetInputs'`` for keypoints or overlap masks.
        **kwargs: Its arguments, such as ``meta_keys``.
    """

    def __init__(self, packer: Any = 'mmdet.PackDetInputs', **kwargs: Any) -> None:
        self._pack = TRANSFORMS.build({'type': packer, **kwargs})
        origin = type(self._pack).__module__.partition('.')[0]
        self._is_stock = origin in ('mmdet', 'mmyolo') and type(self._pack).__name__ == 'PackDetInputs'
        self._pool = Pool(patience=_LARGEST_BATCH)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        if self._is_stock and _is_usual(results, self._pack.meta_keys):
            packed = {'data_samples': _usual_sample(results, self._pack.meta_keys)}
        else:
            packed = self._pack({key: results[key] for key in results if key != 'img'})
        image = peek(results, 'img')
        if isinstance(image, Unrendered):
            return DeferringDict(packed, inputs=UnrenderedPlanes(image, self._pool))
        if 'img' in results:
            # A batch's worth of decoded images makes the heap grow and shrink each time. Copying each one out at once
            # costs less than those page faults.
            image = np.atleast_3d(fit_for_torch(results['img']))
            planes = self._pool.array((image.shape[2], *image.shape[:2]), image.dtype)
            split(image, planes)
            packed['inputs'] = torch.from_numpy(planes)
        return packed

    def __repr__(self) -> str:
        return f'mmbatch.{self._pack!r}'


def _is_usual(results: dict[str, Any], meta_keys: Sequence[str]) -> bool:
    """Whether it holds boxes, labels and perhaps masks, in equal numbers, and all its metainfo."""
    if not (results.keys() >= {*_USUAL, *meta_keys} and results.keys().isdisjoint(_RARE) and 'img' not in meta_keys):
        return False
    boxes, labels, flags = (results[key] for key in _USUAL)
    arrays = isinstance(labels, np.ndarray) and isinstance(flags, np.ndarray) and flags.dtype == bool
    return (
        arrays and is_box_type(boxes) and len(boxes) == len(labels) == len(flags) == len(results.get('gt_masks', flags))
    )


def _usual_sample(results: dict[str, Any], meta_keys: Sequence[str]) -> BaseDataElement:
    """Return what the stock packers would, at a quarter of the cost of their checks and copies."""
    boxes, labels, flags = (results[key] for key in _USUAL)
    (sample, group), data = _blanks(), {}
    for name, rows in (('gt_instances', (~flags).nonzero()[0]), ('ignored_instances', flags.nonzero()[0])):
        part = object.__new__(type(boxes))
        part.tensor = torch.from_numpy(boxes.tensor.numpy()[rows])
        columns = {'bboxes': part, 'labels': torch.from_numpy(labels[rows])}
        if (masks := results.get('gt_masks')) is not None:
            columns['masks'] = masks if len(rows) == len(flags) > 0 else masks[rows]
        data[name] = updated(group, columns)
    meta = {key: results[key] for key in meta_keys}
    sample = updated(
        sample, meta={key: value if _is_frozen(value) else copy.deepcopy(value) for key, value in meta.items()}
    )
    for name, value in data.items():
        setattr(sample, name, value)
    return sample


@functools.lru_cache(maxsize=None)
def _blanks() -> tuple[BaseDataElement, InstanceData]:
    from mmdet.structures import DetDataSample

    return DetDataSample(), InstanceData()


def _is_frozen(value: Any) -> bool:
    return (
        all(map(_is_frozen, value)) if type(value) is tuple else value is None or isinstance(value, (str, int, float))
    )
