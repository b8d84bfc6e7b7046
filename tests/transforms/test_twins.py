"""With the same random parameters, each twin gives what mmdet's transform gives."""

import copy
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from mmdet.datasets import transforms as stock
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.registry import DefaultScope
from scipy.stats import ks_2samp

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._versions import zip_strict
from mmbatch.recipes._clock import Clock
from mmbatch.transforms import PackDetInputs
from mmbatch.transforms._context import Context
from tests.helpers import assert_same, box_masks, random_boxes, step


class Fixed:
    """Stands in for numpy's generators, old and new. Each draw lies at the same share of its range."""

    def __init__(self, share):
        self.share = share

    def uniform(self, low=0, high=1, size=None):
        value = low + self.share * (high - low)
        return value if size is None else np.full(size, value)

    def random(self, size=None):
        return self.uniform(size=size)

    def integers(self, low, high=None, size=None, endpoint=False):
        low, high = (0, low) if high is None else (low, high)
        return np.floor(self.uniform(low, np.add(high, endpoint), size)).astype(int)[()]

    def choice(self, options, p):
        return options[np.searchsorted(np.cumsum(p), self.share)]

    def patched(self):
        names = dict(uniform=self.uniform, random_sample=self.random, rand=self.random, randint=self.integers)
        return mock.patch.multiple(np.random, choice=self.choice, **names)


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


def ours(name, arguments, results, rng):
    items = [PackDetInputs()(copy.deepcopy(each)) for each in results]
    with mock.patch.object(Clock, 'context', return_value=Context(True, rng)):
        output = BatchPreprocessor(transforms=[step(name, **arguments)])(packed_collate(items), True)
    height, width = output['data_samples'][0].img_shape
    return output['inputs'][0, :, :height, :width], output['data_samples'][0]


def build(name, arguments):
    with DefaultScope.overwrite_default_scope('mmdet'):
        return TRANSFORMS.build(dict(type=name, **arguments))


def assert_near(one, other):
    """Equal but for one pixel at the edges: mmcv's nearest neighbour rounds down, and ours rounds."""
    assert one.shape == other.shape
    for first, second in zip_strict(one, other):
        assert not cv2.erode((first != second).astype(np.uint8), np.ones((3, 3), np.uint8), borderValue=0).any()


def assert_twins(image, sample, results, meta=()):
    theirs = stock.PackDetInputs()(results)
    assert image.shape == theirs['inputs'].shape
    assert (image - theirs['inputs']).abs().mean() < 1.5
    for key in ('img_shape', *meta):
        assert sample.get(key) == pytest.approx(theirs['data_samples'].get(key))
    for group in ('gt_instances', 'ignored_instances'):
        mine, other = sample.get(group), theirs['data_samples'].get(group)
        assert_same(mine.labels, other.labels)
        torch.testing.assert_close(mine.bboxes, other.bboxes.tensor, atol=1e-3, rtol=0)
        if 'masks' in other:
            assert type(mine.masks) is type(other.masks)
            assert_near(mine.masks.to_ndarray(), other.masks.to_ndarray())
    if 'gt_seg_map' in results:
        assert_near(sample.gt_sem_seg.sem_seg.numpy(), results['gt_seg_map'][None])


SINGLE = [
    ('Resize', dict(scale=(160, 96))),
    ('Resize', dict(scale=(133, 80), keep_ratio=True)),
    ('Resize', dict(scale_factor=(1.5, 0.7))),
    ('Resize', dict(scale_factor=(1.5, 0.7), keep_ratio=True)),
    ('RandomResize', dict(scale=(128, 128), ratio_range=(0.5, 2.0), keep_ratio=True)),
    ('RandomResize', dict(scale=[(133, 60), (150, 90)])),
    ('RandomChoiceResize', dict(scales=[(48, 133), (80, 133), (100, 100)], keep_ratio=True)),
    ('RandomFlip', dict(prob=0.5)),
    ('RandomFlip', dict(prob=[0.3, 0.3, 0.3], direction=['diagonal', 'vertical', 'horizontal'])),
    ('RandomCrop', dict(crop_size=(50, 40), allow_negative_crop=True)),
    ('RandomCrop', dict(crop_size=(50, 400), recompute_bbox=True)),
    ('RandomCrop', dict(crop_size=(40, 80), crop_type='absolute_range', bbox_clip_border=False)),
    ('RandomCrop', dict(crop_size=(0.5, 0.8), crop_type='relative')),
    ('RandomCrop', dict(crop_size=(0.5, 0.8), crop_type='relative_range')),
    ('Pad', dict(size=(128, 80), pad_val=dict(img=(114, 50, 3), seg=7))),
    ('Pad', dict(size_divisor=32, pad_val=9)),
    ('Pad', dict(pad_to_square=True)),
    ('YOLOXHSVRandomAug', dict(hue_delta=40)),
    ('FilterAnnotations', dict(min_gt_bbox_wh=(15, 8))),
    ('FilterAnnotations', dict(by_box=False, by_mask=True, min_gt_mask_area=300)),
]
AFFINE = [dict(), dict(border=(-10, 6), max_shear_degree=9), dict(bbox_clip_border=False, max_translate_ratio=0.6)]
SHARES = [0.15, 0.55, 0.85]


@pytest.mark.parametrize(('name', 'arguments'), SINGLE)
def test_single_image_twins(name, arguments):
    for share, masks in zip_strict(SHARES * 2, ['bitmap', 'polygon'] * 3):
        results = loaded(1, (64, 96), masks, semantic=True)
        image, sample = ours(name, arguments, [results], Fixed(share))
        with Fixed(share).patched():
            results = build(name, arguments)(results)
        meta = ['scale_factor'] if 'Resize' in name else ['flip', 'flip_direction'] if 'Flip' in name else []
        assert_twins(image, sample, results, meta)


@pytest.mark.parametrize('arguments', AFFINE)
@pytest.mark.parametrize('share', SHARES)
def test_random_affine(arguments, share):
    results = loaded(1, (128, 192))
    image, sample = ours('RandomAffine', arguments, [results], Fixed(share))
    with Fixed(share).patched():
        assert_twins(image, sample, build('RandomAffine', arguments)(results))


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize(
    ('name', 'arguments', 'masks'),
    [
        ('Mosaic', dict(img_scale=(200, 160)), None),
        ('Mosaic', dict(img_scale=(200, 160), bbox_clip_border=False, pad_val=7), None),
        ('CachedMosaic', dict(img_scale=(160, 160)), 'bitmap'),
        ('CachedMosaic', dict(img_scale=(160, 160)), 'polygon'),
        ('MixUp', dict(img_scale=(200, 160)), None),
        ('MixUp', dict(img_scale=(200, 160), ratio_range=(1.2, 2), bbox_clip_border=False), None),
        ('CachedMixUp', dict(img_scale=(120, 160), ratio_range=(1, 1), flip_ratio=0.9), 'bitmap'),
        ('CachedMixUp', dict(img_scale=(120, 160), ratio_range=(1, 1)), 'polygon'),
    ],
)
def test_mixing_twins(name, arguments, masks, share):
    first, partner = loaded(1, (160, 200), masks), loaded(2, (120, 90), masks)
    image, sample = ours(name, arguments, [first, partner], Fixed(share))
    twin = build(name, arguments)
    twin.results_cache = [partner] * 10
    with Fixed(share).patched():
        assert_twins(image, sample, twin(dict(first, mix_results=[partner] * (3 if 'Mosaic' in name else 1))))


@pytest.mark.parametrize(
    ('name', 'arguments'),
    [SINGLE[4], SINGLE[5], SINGLE[8], SINGLE[9], SINGLE[13], SINGLE[17], ('RandomAffine', {})],
)
def test_the_draws_have_mmdets_distribution(name, arguments):
    """A fixed share can't show that two draws are independent, so compare real ones too."""
    results, count = loaded(1, (32, 48)), 300
    arguments = {**arguments, **(dict(crop_size=(30, 20)) if 'allow_negative_crop' in arguments else {})}
    np.random.seed(0)
    twin = build(name, arguments)
    theirs = [stock.PackDetInputs()(twin(copy.deepcopy(results))) for _ in range(count)]
    mine = BatchPreprocessor(transforms=[step(name, **arguments)])(
        packed_collate([PackDetInputs()(results)] * count), True
    )

    def features(image, sample, boxes):
        height, width = sample.img_shape
        moved = 'HSV' not in name
        colours = [0] * 3 if moved else (image[:, :height, :width].float().mean((1, 2)) / 3).round().tolist()
        return [height, width, len(boxes), *boxes.sum(0).round(decimals=1).tolist(), *colours]

    one = [features(i, s, s.gt_instances.bboxes) for i, s in zip_strict(*mine.values())]
    other = [features(i, s, s.gt_instances.bboxes.tensor) for i, s in (item.values() for item in theirs)]
    assert ks_2samp(one, other, method='asymp').pvalue.min() > 1e-3


@pytest.mark.parametrize('image', [np.arange(72, dtype=np.uint8).reshape(4, 6, 3)[:, ::-1], np.ones((4, 6), np.uint16)])
def test_pack_det_inputs(image):
    results = dict(loaded(1, (4, 6), 'bitmap'), img=image)
    assert_same(PackDetInputs(meta_keys=['img_shape'])(results), stock.PackDetInputs(['img_shape'])(results))


@pytest.mark.parametrize('masks', [None, 'bitmap', 'polygon'])
@pytest.mark.parametrize('ignored', [0, 3, 8])
def test_pack_det_inputs_splits_off_ignored_instances_and_copies_metainfo(masks, ignored):
    results = dict(loaded(1, (16, 24), masks), gt_ignore_flags=np.arange(8) < ignored, texts=['a'], flip=None)
    keys = ['img_shape', 'texts', 'flip']
    packed = PackDetInputs(meta_keys=keys)(results)
    assert_same(packed, stock.PackDetInputs(keys)(results))
    assert packed['data_samples'].texts is not results['texts']


@pytest.mark.parametrize(
    'config',
    [
        step('Resize', scale=8, interpolation='bicubic'),
        step('Resize', scale=8, backend='pillow'),
        step('RandomResize', scale=(8, 8), ratio_range=(1, 2), resize_type='FixScaleResize'),
        step('RandomResize', scale=(8, 8)),
        step('RandomFlip', prob=0.5, swap_seg_labels=[(1, 2)]),
        step('RandomFlip', prob=1.5),
        step('Pad', size=(8, 8), padding_mode='reflect'),
        step('Pad', size=(8, 8), pad_val=dict(masks=1)),
        step('RandomCrop', crop_size=(0.5, 0.5)),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(config):
    with pytest.raises(ValueError, match=config['type']):
        BatchPreprocessor(transforms=[config])
