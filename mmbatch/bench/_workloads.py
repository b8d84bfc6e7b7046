"""Samples in memory, as ``PackDetInputs`` makes them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData

from .._utils import zip_strict
from ..structures import is_box_type, map_fields


class Workload(NamedTuple):
    batch_size: int
    height: int
    widths: tuple[int, int]
    boxes: int
    masks: bool = False

    def __str__(self) -> str:
        widths = '-'.join(map(str, dict.fromkeys(self.widths)))
        targets = 'masks' if self.masks else 'boxes'
        return f'{self.batch_size} images of {self.height} x {widths}, {self.boxes} {targets} each'


WORKLOADS = {
    'A': Workload(16, 640, (640, 640), 30),
    'B': Workload(64, 224, (224, 224), 8),
    'C': Workload(8, 800, (1000, 1333), 7, masks=True),
}


class Samples:
    """Three batches' worth of samples, so that they don't fit in the processor's cache."""

    def __init__(self, workload: Workload) -> None:
        rng = np.random.default_rng(0)
        self._items = [_sample(workload, index, rng) for index in range(3 * workload.batch_size)]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image, sample = self._items[index]
        return {'inputs': torch.from_numpy(image), 'data_samples': map_fields(sample, _renewed)}


def _renewed(value: Any) -> Any:
    """A pipeline makes new tensors each time, and torch shares a tensor that it has sent before for free."""
    if is_box_type(value):
        return HorizontalBoxes(_renewed(value.tensor), clone=False)
    return torch.from_numpy(value.numpy()) if isinstance(value, torch.Tensor) else value


def _sample(workload: Workload, index: int, rng: np.random.Generator) -> tuple[np.ndarray, DetDataSample]:
    height, width = size = workload.height, int(rng.integers(*workload.widths, endpoint=True))
    boxes = np.sort(rng.uniform(0, (width, height), (workload.boxes, 2, 2)), axis=1).reshape(-1, 4).astype(np.float32)
    truth = InstanceData(bboxes=HorizontalBoxes(boxes), labels=torch.from_numpy(rng.integers(0, 80, len(boxes))))
    if workload.masks:
        masks = np.zeros((len(boxes), *size), np.uint8)
        for mask, (left, top, right, bottom) in zip_strict(masks, boxes.astype(int)):
            mask[top:bottom, left:right] = 1
        truth.masks = BitmapMasks(masks, *size)
    meta = {'img_id': index, 'img_path': f'images/{index:012}.jpg', 'ori_shape': size, 'img_shape': size}
    meta.update({'scale_factor': (1.0, 1.0), 'flip': False, 'flip_direction': None})
    sample = DetDataSample(metainfo=meta, gt_instances=truth, ignored_instances=truth[:0])
    return rng.integers(0, 256, (3, *size), np.uint8), sample
