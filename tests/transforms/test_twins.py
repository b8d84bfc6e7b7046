"""With the same random parameters, each twin gives what mmdet's transform gives."""

import copy

import numpy as np
import pytest
from mmdet.datasets import transforms as stock

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import fit_for_torch, zip_strict
from mmbatch.transforms import PackDetInputs
from tests.helpers import assert_same, step
from tests.transforms.comparisons import assert_twins
from tests.transforms.fixed_draws import SHARES, Fixed
from tests.transforms.originals import on_batch, original
from tests.transforms.samples import loaded
from tests.transforms.twin_cases import AFFINE, SINGLE
from tests.versions import ks_pvalues

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(('name', 'arguments'), SINGLE)
def test_single_image_twins(name, arguments):
    for share, masks in zip_strict(SHARES * 2, ['bitmap', 'polygon'] * 3):
        results = loaded(1, (64, 96), masks, semantic=True)
        image, sample = on_batch(name, arguments, [results], Fixed(share))
        with Fixed(share).patched():
            results = original(name, arguments)(results)
        meta = ['scale_factor'] if 'Resize' in name else ['flip', 'flip_direction'] if 'Flip' in name else []
        assert_twins(image, sample, results, meta)


@pytest.mark.parametrize('arguments', AFFINE)
@pytest.mark.parametrize('share', SHARES)
def test_random_affine(arguments, share):
    results = loaded(1, (128, 192))
    image, sample = on_batch('RandomAffine', arguments, [results], Fixed(share))
    with Fixed(share).patched():
        assert_twins(image, sample, original('RandomAffine', arguments)(results))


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
    image, sample = on_batch(name, arguments, [first, partner], Fixed(share))
    twin = original(name, arguments)
    twin.results_cache = [partner] * 10
    with Fixed(share).patched():
        assert_twins(image, sample, twin(dict(first, mix_results=[partner] * (3 if 'Mosaic' in name else 1))))


@pytest.mark.parametrize(
    ('name', 'arguments'),
    [
        ('RandomResize', dict(scale=(128, 128), ratio_range=(0.5, 2.0), keep_ratio=True)),
        ('RandomResize', dict(scale=[(133, 60), (150, 90)])),
        ('RandomFlip', dict(prob=[0.3, 0.3, 0.3], direction=['diagonal', 'vertical', 'horizontal'])),
        ('RandomCrop', dict(crop_size=(30, 20), allow_negative_crop=True)),
        ('RandomCrop', dict(crop_size=(0.5, 0.8), crop_type='relative_range')),
        ('YOLOXHSVRandomAug', dict(hue_delta=40)),
        ('RandomAffine', {}),
    ],
)
def test_the_draws_have_mmdets_distribution(name, arguments):
    """A fixed share can't show that two draws are independent, so compare real ones too."""
    results, count = loaded(1, (32, 48)), 300
    np.random.seed(0)
    twin = original(name, arguments)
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
    assert ks_pvalues(one, other).min() > 1e-3


@pytest.mark.parametrize('image', [np.arange(72, dtype=np.uint8).reshape(4, 6, 3)[:, ::-1], np.ones((4, 6), np.uint16)])
def test_pack_det_inputs(image):
    results = dict(loaded(1, (4, 6), 'bitmap'), img=image)
    expected = stock.PackDetInputs(['img_shape'])(dict(results, img=fit_for_torch(image)))
    assert_same(PackDetInputs(meta_keys=['img_shape'])(results), expected)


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
