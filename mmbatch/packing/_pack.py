"""The last step of a dataset's pipeline."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData

from .._versions import fit_for_torch
from ..registry import TRANSFORMS
from ..render import Unrendered, UnrenderedPlanes, split
from ..structures import DeferringDict, boxes_of, detection_sample, is_box_type, new_element, peek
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
    keys = results.keys()
    if not keys >= {*_USUAL, *meta_keys} or not keys.isdisjoint(_RARE) or 'img' in meta_keys:
        return False
    boxes = results['gt_bboxes']
    labels = results['gt_bboxes_labels']
    flags = results['gt_ignore_flags']
    if not (is_box_type(boxes) and isinstance(labels, np.ndarray) and isinstance(flags, np.ndarray)):
        return False
    return flags.dtype == bool and len(boxes) == len(labels) == len(flags) == len(results.get('gt_masks', flags))


def _usual_sample(results: dict[str, Any], meta_keys: Sequence[str]) -> BaseDataElement:
    """Return what the stock packers would, at a quarter of the cost of their checks and copies."""
    from mmdet.structures import DetDataSample

    flags = results['gt_ignore_flags']
    objects = _group(results, (~flags).nonzero()[0])
    ignored = _group(results, flags.nonzero()[0])
    meta = {key: results[key] for key in meta_keys}
    meta.update({key: copy.deepcopy(value) for key, value in meta.items() if not _is_frozen(value)})
    return detection_sample(DetDataSample, objects, ignored, meta)


def _group(results: dict[str, Any], rows: np.ndarray) -> InstanceData:
    boxes = results['gt_bboxes']
    fields = {
        'bboxes': boxes_of(type(boxes), torch.from_numpy(boxes.tensor.numpy().take(rows, 0))),
        'labels': torch.from_numpy(results['gt_bboxes_labels'].take(rows, 0)),
    }
    masks = results.get('gt_masks')
    if masks is not None:
        fields['masks'] = masks if len(rows) == len(masks) > 0 else masks[rows]
    return new_element(InstanceData, fields, {})


def _is_frozen(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_frozen, value))
    return value is None or isinstance(value, (str, int, float))
