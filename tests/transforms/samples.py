"""Samples as the loading steps leave them, and stand-ins for what a user writes."""

import cv2
import numpy as np
import torch
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.dataset import BaseDataset

from mmbatch import GeometricTransform
from tests.helpers import box_masks, random_boxes


def loaded(seed, size, masks=None, semantic=False):
    """What LoadImageFromFile and LoadAnnotations give. The image is smooth, so that half a pixel matters little."""
    rng = np.random.default_rng(seed)
    boxes = random_boxes(rng, size, 8)
    results = dict(
        img=cv2.resize(rng.integers(0, 256, (3, 3, 3), np.uint8), size[::-1], interpolation=cv2.INTER_CUBIC),
        img_shape=size,
        ori_shape=size,
        gt_bboxes=HorizontalBoxes(boxes, dtype=torch.float32),
        gt_bboxes_labels=np.arange(8) + 10 * seed,
        gt_ignore_flags=np.arange(8) % 4 == 3,
    )
    if masks:
        results['gt_masks'] = box_masks(boxes, size, masks)
    if semantic:
        results['gt_seg_map'] = box_masks(boxes, size, 'array')[:2].sum(0, dtype=np.uint8)
    return results


class Numbered(BaseDataset):
    """Sample ``i`` has the labels from ``10 * i``."""

    def load_data_list(self):
        return [dict(loaded(index, (24, 32)), img_path=f'{index}.jpg') for index in range(12)]


class Returns(GeometricTransform):
    def __init__(self, warp):
        super().__init__(border_val=0)
        self.warp = warp

    def draw(self, size, rng):
        return self.warp
