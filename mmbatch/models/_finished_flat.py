"""A flat batch that a worker has put in the head's form already, and that needn't be taken apart again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..structures import are_sound_boxes, is_overlap_mask

_ROWS = ('keypoints', 'keypoints_visible')
_OF_EACH_IMAGE = ('texts', 'is_detection')
_KNOWN = {'bboxes_labels', 'masks', *_ROWS, *_OF_EACH_IMAGE}


def finished_flat_targets(data: Any, size_divisor: int) -> dict[str, Any] | None:
    """Return the head's targets on the host, or None if the batch has to be padded, sorted, converted or refused."""
    if type(data) is not dict or not isinstance(data.get('data_samples'), Mapping):
        return None
    images = data.get('inputs')
    flat = data['data_samples']
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.numel() or not flat.keys() <= _KNOWN:
        return None
    count, _, height, width = images.shape
    if height % size_divisor or width % size_divisor or not _is_sound(flat, count):
        return None

    size = height, width
    targets = dict(flat)
    for key in targets.keys() & {'bboxes_labels', *_ROWS}:  # Heads and batch_augments overwrite these.
        targets[key] = targets[key].clone()
    targets['img_metas'] = [
        {
            'img_shape': size,
            'batch_input_shape': size,
            'pad_shape': size,
            **{key: flat[key][index] for key in _OF_EACH_IMAGE if key in flat},
        }
        for index in range(count)
    ]
    return targets


def _is_sound(flat: Mapping[str, Any], count: int) -> bool:
    table = flat.get('bboxes_labels')
    if not isinstance(table, Tensor) or table.dtype != torch.float32 or table.ndim != 2 or not table.is_cpu:
        return False
    rows = table.numpy()
    owners = rows[:, 0].astype(int)
    if not are_sound_boxes(rows[:, 2:]) or (np.diff(owners, prepend=0, append=count - 1) < 0).any():
        return False
    if any(key in flat and not (isinstance(flat[key], Tensor) and len(flat[key]) == len(rows)) for key in _ROWS):
        return False
    if 'texts' in flat:
        limits = np.array([len(texts) for texts in flat['texts']])
        if len(limits) != count or (rows[:, 1] < 0).any() or (rows[:, 1] >= limits[owners]).any():
            return False
    masks = flat.get('masks')
    if masks is None:
        return True
    has_one_a_row = masks.dtype == torch.bool and len(masks) == len(rows)
    return has_one_a_row or is_overlap_mask(masks, np.bincount(owners, minlength=count))
