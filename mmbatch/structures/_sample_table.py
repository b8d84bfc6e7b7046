"""The usual samples of a batch as a few arrays, which cross from a worker far sooner than their objects would."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor

from .._versions import pairwise, zip_strict
from ..transport import as_tensor
from ._checks import are_sound_boxes
from ._elements import boxes_of, is_box_type, new_element

_GROUPS = ('gt_instances', 'ignored_instances')
_SAMPLE_FIELDS = {*_GROUPS, *(f'_{name}' for name in _GROUPS)}  # mmdet lists each by its property and its storage.
_GROUP_STATE = {'_data_fields', '_metainfo_fields', 'bboxes', 'labels'}


class SampleTable(NamedTuple):
    """Samples that hold metainfo, and boxes with labels in ``gt_instances`` and ``ignored_instances``, and no more."""

    sample_type: type[BaseDataElement]
    box_type: type
    metas: list[dict[str, Any]]
    boxes: np.ndarray
    labels: np.ndarray
    counts: list[int]
    """Of the objects and then the ignored regions of each sample."""

    @classmethod
    def of(cls, samples: Sequence[Any]) -> SampleTable | None:
        """Return None if a sample holds anything else, or anything that the checks would refuse."""
        if len(set(map(type, samples))) > 1 or not all(map(_is_usual, samples)):
            return None
        groups = [vars(sample)[f'_{name}'] for sample in samples for name in _GROUPS]
        if not all(type(group) is InstanceData and vars(group).keys() == _GROUP_STATE for group in groups):
            return None
        wrapped = [group.bboxes for group in groups]
        if len(set(map(type, wrapped))) > 1 or not all(is_box_type(each) and len(vars(each)) == 1 for each in wrapped):
            return None
        boxes = _joined([each.tensor for each in wrapped], 2)
        labels = _joined([group.labels for group in groups], 1)
        if boxes is None or labels is None or boxes[1] != labels[1] or not are_sound_boxes(boxes[0]):
            return None
        metas = [{key: vars(sample)[key] for key in sample._metainfo_fields} for sample in samples]
        return cls(type(samples[0]), type(wrapped[0]), metas, boxes[0], labels[0], boxes[1])

    def samples(self, unboxed: bool = False) -> list[BaseDataElement]:
        """Return the samples again, or with ``unboxed`` with a plain tensor for their boxes."""
        groups = []
        for start, stop in pairwise(itertools.accumulate(self.counts, initial=0)):
            # Each tensor has a storage of its own. Two-stage detectors deep-copy samples, and with them whole storages.
            boxes = as_tensor(self.boxes[start:stop])
            fields = {'bboxes': boxes if unboxed else boxes_of(self.box_type, boxes)}
            fields['labels'] = as_tensor(self.labels[start:stop])
            groups.append(new_element(InstanceData, fields, {}))
        return [
            detection_sample(self.sample_type, objects, ignored, meta)
            for objects, ignored, meta in zip_strict(groups[::2], groups[1::2], self.metas)
        ]


def detection_sample(kind: type, objects: InstanceData, ignored: InstanceData, meta: dict[str, Any]) -> Any:
    """Return a ``DetDataSample`` of the class ``kind``, without the cost of its checks and copies."""
    sample: Any = new_element(kind, {'_gt_instances': objects, '_ignored_instances': ignored}, meta)
    sample._data_fields.update(_GROUPS)
    return sample


def _is_usual(sample: Any) -> bool:
    if not isinstance(sample, BaseDataElement) or sample._data_fields != _SAMPLE_FIELDS:
        return False
    names = sample._metainfo_fields
    state = vars(sample)
    # Besides the metainfo, it has the two groups and the two sets of names. Labels are checked against `texts`.
    return len(state) == len(names) + 4 and names <= state.keys() and 'texts' not in names


def _joined(tensors: Sequence[Any], ndim: int) -> tuple[np.ndarray, list[int]] | None:
    """Return the rows of plain tensors that are alike, and how many each has."""
    if set(map(type, tensors)) != {Tensor} or len({tensor.dtype for tensor in tensors}) > 1:
        return None
    shapes = [tensor.shape for tensor in tensors]
    if set(map(len, shapes)) != {ndim}:
        return None
    try:
        return torch.cat(list(tensors)).numpy(), [shape[0] for shape in shapes]
    except (RuntimeError, TypeError):  # Their rows differ, or they are more than an array can be.
        return None
