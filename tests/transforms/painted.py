"""Images that show their own targets, transforms to send them through, and the check that the two still agree."""

import cv2
import numpy as np
import torch
from hypothesis import strategies as st

from mmbatch._utils import zip_strict
from tests.helpers import make_item, step

BLACK = dict(border_val=0)
UPRIGHT = [
    step('Resize', scale=(90, 70)),
    step('RandomResize', scale=(100, 80), ratio_range=(0.7, 1.3), keep_ratio=True),
    step('RandomChoiceResize', scales=[(72, 96), (101, 67)]),
    step('RandomFlip', prob=0.9, direction=['horizontal', 'vertical', 'diagonal']),
    step('RandomCrop', crop_size=(0.7, 0.7), crop_type='relative_range', allow_negative_crop=True),
    step('Pad', size=(111, 93)),
    step('PadToBlock', block_size=(24, 56)),
    step('Letterbox', size=(80, 112), pad_val=0),
    step('MultiScale', sizes=[(64, 96), 88], interval=1),
    step('RandomAffine', max_rotate_degree=0, max_shear_degree=0, scaling_ratio_range=(0.7, 1.3), **BLACK),
]
SLANTED = [
    step('RandomAffine', max_rotate_degree=25, max_shear_degree=8, scaling_ratio_range=(0.8, 1.2), **BLACK),
    step('RandomPerspective', distortion_scale=0.3, **BLACK),
    step('ElasticDistortion', magnitude=4, spacing=32, **BLACK),
]
MOSAIC = step('CachedMosaic', img_scale=(72, 56), pad_val=0)
MIXUP = step('CachedMixUp', img_scale=(96, 72), ratio_range=(0.8, 1.3), pad_val=0)
IN_A_PIPELINE = [each for each in UPRIGHT if each['type'] not in ('mmbatch.PadToBlock', 'mmbatch.MultiScale')]
IN_A_PIPELINE += [
    step('LetterResize', scale=(112, 80)),
    step('YOLOv5KeepRatioResize', scale=72),
    step('YOLOv5RandomAffine', border_val=0, min_area_ratio=0, min_bbox_size=0, max_aspect_ratio=1e9),
    step('YOLOMosaic', img_scale=(72, 56), pad_val=0),
    MOSAIC,
    *SLANTED,
]
SIZES = st.lists(st.tuples(st.integers(56, 100), st.integers(56, 100)), min_size=1, max_size=3)
SEEDS = st.integers(0, 2**31)
CHANNELS = 4  # One for each image's rectangle, and one that is lit everywhere.


def painted(sizes, seed, masks):
    """Image ``i`` shows one rectangle, in channel ``i``, with label ``i``. Its keypoints lie well inside it."""
    rng, items = np.random.default_rng(seed), []
    for index, (height, width) in enumerate(sizes):
        left, top = rng.integers(2, width // 3), rng.integers(2, height // 3)
        right, bottom = rng.integers(width * 2 // 3, width - 1), rng.integers(height * 2 // 3, height - 1)
        image = torch.zeros(CHANNELS, height, width, dtype=torch.uint8)
        image[index, top:bottom, left:right] = image[-1] = 240
        corners = torch.tensor([[[left, top], [right, top], [right, bottom], [left, bottom]]], dtype=torch.float32)
        columns = dict(labels=torch.tensor([index]), keypoints=corners, keypoints_visible=torch.ones(1, 4))
        boxes, meta = [[left, top, right, bottom]], dict(flip_indices=[1, 0, 3, 2])
        items.append(make_item((height, width), boxes, masks, index, image, meta, **columns))
    return items


def grown(mask, pixels=1):
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)).astype(bool)


def assert_regions_agree(one, other):
    """Each lies within a pixel of the other, apart from slivers under two pixels wide."""
    for first, second in ((one, other), (other, one)):
        body = cv2.morphologyEx(first.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8), borderValue=0) > 0
        assert not (body & first & ~grown(second)).any()


def box_region(box, size, margin):
    y, x = np.indices(size) + 0.5
    return (x >= box[0] - margin) & (x <= box[2] + margin) & (y >= box[1] - margin) & (y <= box[3] + margin)


def check(images, samples, threshold=120, slack=1):
    for image, sample in zip_strict(images.float().numpy(), samples):
        truth, size = sample.gt_instances, image.shape[1:]
        masks = truth.masks.to_ndarray().astype(bool)
        assert masks.shape == (len(truth), *size)
        for label in range(CHANNELS - 1):
            assert_regions_agree(image[label] > threshold, masks[truth.labels.numpy() == label].any(axis=0))
        rows = zip_strict(truth.bboxes.numpy(), masks, truth.keypoints.numpy(), truth.keypoints_visible.numpy())
        for index, (box, mask, keypoints, visible) in enumerate(rows):
            assert not (mask & ~box_region(box, size, 1)).any(), 'the box misses part of the mask'
            bounds = truth.masks[index].get_bboxes('hbox').tensor[0].numpy()
            if min(box[2:] - box[:2]) >= 2:
                np.testing.assert_allclose(box, bounds, atol=slack, err_msg='the box is not tight')
            for x, y in keypoints[visible > 0]:
                # A sharp corner's last pixel has its centre a little way from the tip.
                assert mask.sum() < 30 or (mask & box_region((x, y, x, y), size, 2)).any(), 'a keypoint left its corner'
