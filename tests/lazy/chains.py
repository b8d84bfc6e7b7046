"""Transforms and images with which to compare renderers."""

import cv2
import numpy as np
import torch

from mmbatch._utils import fit_for_torch
from tests.helpers import make_item, step

RESIZE = step('RandomResize', scale=(90, 70), ratio_range=(0.4, 1.6))
FLIP = step('RandomFlip', prob=0.9, direction=['horizontal', 'vertical', 'diagonal'])
CROP = step('RandomCrop', crop_size=(41, 37), allow_negative_crop=True)
PAD = step('Pad', size=(81, 77), pad_val=dict(img=(10, 20, 30)))
PAD_TO_BLOCK = step('PadToBlock', block_size=24)
AFFINE = step('RandomAffine', max_rotate_degree=40, border_val=(200, 100, 0))
PERSPECTIVE = step('RandomPerspective')
ELASTIC = step('ElasticDistortion', magnitude=4, spacing=24)
MOSAIC = step('CachedMosaic', img_scale=(48, 40))
CACHED_MIXUP = step('CachedMixUp', img_scale=(64, 64))
MIXUP = step('MixUp', img_scale=(64, 64), ratio_range=(1, 1))
STEPS = [RESIZE, FLIP, CROP, PAD, PAD_TO_BLOCK, AFFINE, PERSPECTIVE, ELASTIC, MOSAIC, CACHED_MIXUP, MIXUP]


def smooth_items(sizes, dtype=np.uint8):
    rng = np.random.default_rng(0)
    images = [cv2.resize(rng.integers(0, 256, (5, 5, 3), np.uint8), size[::-1]).astype(dtype) for size in sizes]
    images = map(fit_for_torch, images)
    return [make_item(i.shape[:2], seed=n, image=torch.from_numpy(i).permute(2, 0, 1)) for n, i in enumerate(images)]
