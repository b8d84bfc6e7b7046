"""Samples to test with, and a strict comparison."""

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import BaseBoxes, HorizontalBoxes
from mmdet.structures.mask import BitmapMasks, PolygonMasks
from mmengine.structures import BaseDataElement, InstanceData

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import zip_strict

NORMALISE = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True)


class Call:
    """Unpickles as the result of a call."""

    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def box_masks(boxes, size, kind='bitmap'):
    """Masks that fill the boxes."""
    if kind == 'polygon':
        return PolygonMasks([[np.array([a, b, c, b, c, d, a, d], float)] for a, b, c, d in boxes], *size)
    masks = np.zeros((len(boxes), *size), np.uint8)
    for mask, (left, top, right, bottom) in zip_strict(masks, np.reshape(boxes, (-1, 4)).astype(int)):
        mask[top:bottom, left:right] = 1
    return {'bitmap': BitmapMasks(masks, *size), 'tensor': torch.from_numpy(masks).bool(), 'array': masks}[kind]


def random_boxes(rng, size, count):
    corners = rng.integers(0, np.array(size[::-1]) // 2, (count, 2))
    return np.hstack([corners, corners + rng.integers(2, np.array(size[::-1]) // 2 + 1, (count, 2))])


def make_item(size=(32, 48), boxes=2, masks=None, seed=0, image=None, meta=None, data=None, **columns):
    """What PackDetInputs returns. ``boxes`` is a count or the boxes, and ``masks`` a kind for ``box_masks``."""
    rng = np.random.default_rng(seed)
    boxes = np.reshape(random_boxes(rng, size, boxes) if isinstance(boxes, int) else boxes, (-1, 4))
    truth = InstanceData(bboxes=HorizontalBoxes(boxes, dtype=torch.float32), labels=torch.arange(len(boxes)) % 3)
    if masks is not None:
        truth.masks = box_masks(boxes, size, masks) if isinstance(masks, str) else masks
    truth.set_data(columns)
    metainfo = dict(img_id=seed, img_path=f'images/{seed}.jpg', ori_shape=size, img_shape=size, scale_factor=(1.0, 1.0))
    sample = DetDataSample(metainfo={**metainfo, **(meta or {})}, gt_instances=truth, **(data or {}))
    if image is None:
        image = torch.from_numpy(rng.integers(0, 256, (3, *size), np.uint8))
    return dict(inputs=image, data_samples=sample)


def step(name, **arguments):
    return dict(type=f'mmbatch.{name}', **arguments)


def transform(items, *transforms, training=True, **options):
    """Return the images and the targets that the model gets."""
    result = BatchPreprocessor(transforms=transforms, **options)(packed_collate(items), training)
    return result['inputs'], result['data_samples']


def assert_same(ours, theirs, path='result'):
    """Equal in type, dtype and value, all the way down."""
    assert type(ours) is type(theirs), f'{path}: {type(ours)} is not {type(theirs)}'
    if isinstance(ours, BaseDataElement):
        assert_same(ours.metainfo, theirs.metainfo, f'{path}.metainfo')
        assert_same(dict(ours.items()), dict(theirs.items()), path)
    elif isinstance(ours, (BaseBoxes, BitmapMasks, PolygonMasks)):
        assert_same(vars(ours), vars(theirs), path)
    elif isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), path
        for key in ours:
            assert_same(ours[key], theirs[key], f'{path}.{key}')
    elif isinstance(ours, (list, tuple)):
        assert len(ours) == len(theirs), path
        for index, pair in enumerate(zip_strict(ours, theirs)):
            assert_same(*pair, f'{path}[{index}]')
    elif isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, msg=lambda text: f'{path}: {text}')
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, err_msg=path, strict=True)
    else:
        assert ours == theirs, path
