"""``Fused`` leaves ``results`` as the stock steps do."""

import copy
import pickle
import sys
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.datasets import MultiImageMixDataset
from mmdet.structures.mask import BitmapMasks
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

import mmbatch
from mmbatch import BatchPreprocessor, Fused, packed_collate
from mmbatch._utils import zip_strict
from mmbatch.lazy.plan import sources
from tests.helpers import assert_same, make_item, step
from tests.transforms.comparisons import assert_same_results
from tests.transforms.fixed_draws import SHARES, Fixed
from tests.transforms.originals import fused, original
from tests.transforms.painted import IN_A_PIPELINE, SEEDS, SIZES, SLANTED, check, painted
from tests.transforms.samples import Numbered, loaded
from tests.transforms.twin_cases import AFFINE, SINGLE

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(('name', 'arguments'), [*SINGLE, *(('RandomAffine', each) for each in AFFINE)])
def test_results_equal_the_stock_steps(name, arguments):
    for share, masks in zip_strict(SHARES * 2, ['bitmap', 'polygon'] * 3):
        affine = name == 'RandomAffine'  # mmdet's moves only boxes.
        results = loaded(1, (128, 192)) if affine else loaded(1, (64, 96), masks, semantic=True)
        results.update(mine={'kept': [1, 2]}, img_path='a.jpg')
        ours = fused([results], step(name, **arguments), rng=Fixed(share))
        with Fixed(share).patched():
            assert_same_results(ours, original(name, arguments)(results))


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize(
    ('name', 'arguments'),
    [('CachedMosaic', dict(img_scale=(160, 160))), ('CachedMixUp', dict(img_scale=(120, 160), ratio_range=(1, 1)))],
)
@pytest.mark.parametrize('masks', ['bitmap', 'polygon'])
def test_mixing_equals_the_stock_steps(name, arguments, masks, share):
    first, partner = loaded(1, (160, 200), masks), loaded(2, (120, 90), masks)
    ours = fused([partner, first], step(name, **arguments), rng=Fixed(share))
    stock = original(name, arguments)
    stock.results_cache = [partner] * 10
    with Fixed(share).patched():
        assert_same_results(ours, stock(first))


def test_a_mosaic_that_is_enlarged_is_as_sharp_as_stock():
    results = dict(loaded(1, (96, 96)), img=np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8))
    steps = [('CachedMosaic', dict(img_scale=(40, 40))), ('Resize', dict(scale=(140, 140)))]
    ours = fused([results], *(step(name, **arguments) for name, arguments in steps), rng=Fixed(0.5))
    mosaic, resize = (original(*each) for each in steps)
    mosaic.results_cache = [copy.deepcopy(results)] * 10
    with Fixed(0.5).patched():
        theirs = resize(mosaic(results))
    sharpness = [np.abs(cv2.Laplacian(each['img'], cv2.CV_32F)).mean() for each in (ours, theirs)]
    assert sharpness[0] == pytest.approx(sharpness[1], rel=0.05)


@pytest.mark.parametrize(
    ('shape', 'dtype'), [((20, 30), 'u1'), ((20, 30, 1), 'u2'), ((20, 30, 6), 'f4'), ((20, 30, 3), 'f8')]
)
def test_the_image_keeps_its_dtype_and_axes(shape, dtype):
    image = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)
    image.flags.writeable = False
    result = Fused([step('RandomFlip', prob=1.0)])(dict(img=image))
    assert_same(result['img'], image[:, ::-1])
    assert result.keys() == {'img', 'img_shape', 'flip', 'flip_direction', 'homography_matrix'}


def test_proposals_ids_and_plain_arrays_follow():
    results = dict(
        img=np.zeros((20, 40, 3), np.uint8),
        gt_bboxes=np.array([[0, 0, 4, 4], [30, 0, 40, 10]], np.float32),
        gt_instances_ids=np.array([7, 8]),
        gt_keypoints=np.array([[[2, 2, 2]], [[35, 5, 2]]], np.float32),
        proposals=np.array([[32, 2, 36, 4], [0, 0, 2, 2]], np.float32),
        proposals_scores=np.array([0.5, 0.25]),
    )
    result = fused([results], step('RandomCrop', crop_size=(20, 20)), rng=Fixed(0.99))
    assert_same(result['gt_bboxes'], np.array([[10, 0, 20, 10]], np.float32))
    assert result['gt_instances_ids'].tolist() == [8] and result['gt_keypoints'].tolist() == [[[15, 5, 2]]]
    assert result['proposals'].tolist() == [[12, 2, 16, 4]] and result['proposals_scores'].tolist() == [0.5]


def test_a_sample_that_stock_drops_is_dropped_untouched():
    results = loaded(1, (64, 96), 'bitmap')
    before = copy.deepcopy(results)
    assert Fused([step('RandomFlip', prob=1.0), step('FilterAnnotations', min_gt_bbox_wh=(999, 999))])(results) is None
    assert_same(results, before)


def test_a_crop_drops_no_sample_that_has_no_boxes_to_lose():
    results = dict(img=np.zeros((20, 30, 3), np.uint8), gt_seg_map=np.ones((20, 30), np.uint8))
    cropped = Fused([step('RandomCrop', crop_size=(8, 6))])(results)
    assert cropped['img'].shape[:2] == cropped['gt_seg_map'].shape == (6, 8)


def test_a_letterbox_maps_back_by_its_scale_factor_where_there_is_nothing_to_train_on():
    results = Fused([step('Letterbox', size=32, pad_val=0)])(dict(img=np.full((32, 64, 3), 9, np.uint8)))
    assert results['scale_factor'] == (0.5, 0.5) and results['img'][:16].all() and not results['img'][16:].any()


@pytest.mark.parametrize(
    'config',
    [
        step('Stage', transforms=[]),
        step('MultiScale', sizes=[32]),
        step('PadToBlock', block_size=32),
        step('Tile', tile_size=32),
        step('SpaceToBatch', block_shape=2),
        step('RandomChoice', transforms=[step('MultiScale', sizes=[32])]),
    ],
)
def test_what_needs_the_batch_or_the_clock_is_refused_with_its_place(config):
    with pytest.raises(ValueError, match=r'needs the whole batch.*data_preprocessor\.transforms'):
        Fused([config])


def test_bad_results_are_named():
    flip = Fused([step('RandomFlip', prob=1.0)])
    with pytest.raises(ValueError, match=r"a\.jpg.*'img'.*between loading and packing"):
        flip(dict(img_path='a.jpg'))
    with pytest.raises(ValueError, match=r"a\.jpg has .*'gt_bboxes': 8, 'gt_bboxes_labels': 3"):
        flip(dict(loaded(1, (8, 8)), img_path='a.jpg', gt_bboxes_labels=np.arange(3)))


@pytest.mark.parametrize('name', ['CachedMosaic', 'CachedMixUp', 'Mosaic', 'MixUp'])
def test_the_cache_is_bounded_and_holds_no_full_photo(name):
    mixing = Fused([step(name, img_scale=(40, 40), max_cached_images=3)])
    for seed in range(6):
        mixing(loaded(seed, (300, 400), 'bitmap', semantic='Mosaic' in name))
    cache = mixing.transforms[0]._cache
    assert [source.size for sample in cache for source in sources(sample.image)] == [(30, 40)] * 3
    assert len(pickle.dumps(list(cache))) < 300 * 400  # Less than one channel, or one mask, of one photo.


def test_a_later_step_may_edit_its_results_in_place():
    mixing = Fused([step('CachedMixUp', img_scale=(96, 64), ratio_range=(1, 1), flip_ratio=1.0, prob=0.0)])
    partner = loaded(1, (64, 96))
    first = mixing(copy.deepcopy(partner))
    first['img'][:], first['gt_bboxes'].tensor[:], first['gt_bboxes_labels'][:] = 0, 0, 0
    mixing.transforms[0].prob = 1
    second = mixing(copy.deepcopy(partner))
    assert_same(second['img'], partner['img'])
    assert_same(second['gt_bboxes'][8:], partner['gt_bboxes'])
    assert_same(second['gt_bboxes_labels'][8:], partner['gt_bboxes_labels'])


def test_retries_do_not_refill_the_cache():
    """With one small object an image, most crops are rejected, and the image goes through the mosaic again."""
    mosaic = step('CachedMosaic', img_scale=(48, 32), max_cached_images=20, random_pop=False)
    preprocessor = BatchPreprocessor(transforms=[mosaic, step('RandomCrop', crop_size=(24, 24))])
    for first in range(0, 32, 8):
        preprocessor(packed_collate([make_item(boxes=[[1, 1, 3, 3]], seed=first + n) for n in range(8)]), True)
    assert len({sample.get('img_id') for sample in preprocessor.transforms.transforms[0]._cache}) == 20


def test_a_preprocessors_cache_is_bounded_in_bytes():
    preprocessor = BatchPreprocessor(transforms=[step('CachedMosaic', img_scale=(8, 8), max_cached_mb=0.1)])
    preprocessor(packed_collate([make_item((100, 100), seed=seed) for seed in range(8)]), True)
    assert len(preprocessor.transforms.transforms[0]._cache) == 3


@pytest.mark.parametrize(('partners', 'whole'), [('cache', True), ('dataset', True), ('input', False)])
def test_partners_in_a_multi_image_mix_dataset(partners, whole):
    mosaic = step('Mosaic', img_scale=(32, 24), center_ratio_range=(1, 1), partners=partners)
    np.random.seed(0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        dataset = MultiImageMixDataset(Numbered(), [step('Fused', transforms=[mosaic])])
    seen = {label // 10 for index in range(3) for label in dataset[index]['gt_bboxes_labels']}
    assert (seen > {0, 1, 2}) if whole else (seen == {0, 1, 2})


def test_dataset_partners_need_a_dataset():
    mosaic = step('Mosaic', partners='dataset')
    with pytest.raises(ValueError, match='MultiImageMixDataset'):
        Fused([mosaic])(loaded(1, (8, 8)))
    with pytest.raises(ValueError, match=r'only inside mmbatch\.Fused'):
        BatchPreprocessor(transforms=[mosaic])(packed_collate([make_item()]), True)


def draws_of_two_epochs(seed, start_method):
    pipeline = [mmbatch.Fused([step('RandomAffine')]), mmbatch.PackDetInputs(meta_keys=['homography_matrix'])]
    options = dict(num_workers=2, batch_size=3, multiprocessing_context=start_method)
    sampler = dict(type='DefaultSampler', shuffle=False)
    loader = Runner.build_dataloader(dict(dataset=Numbered(pipeline=pipeline), sampler=sampler, **options), seed)
    torch.manual_seed(seed)
    return [
        sample.homography_matrix.tobytes() for _ in range(2) for batch in loader for sample in batch['data_samples']
    ]


@pytest.mark.skipif(sys.platform == 'win32', reason='compares with forked workers')
@pytest.mark.parametrize('start_method', ['fork', pytest.param('spawn', marks=pytest.mark.slow)])
def test_draws_differ_between_workers_and_epochs_and_repeat_with_the_seed(start_method):
    draws = draws_of_two_epochs(0, start_method)
    assert len(set(draws)) == 24
    assert draws == draws_of_two_epochs(0, 'fork') and not set(draws) & set(draws_of_two_epochs(1, 'fork'))


def test_it_survives_the_pickling_of_a_spawned_worker():
    mixing = Fused([step('CachedMosaic', img_scale=(32, 24), center_ratio_range=(1, 1))])
    mixing(loaded(1, (24, 32)))
    twin = pickle.loads(pickle.dumps(mixing))
    assert repr(twin) == repr(mixing) and 'CachedMosaic(img_scale=(32, 24), ' in repr(twin)
    assert set(twin(loaded(2, (24, 32)))['gt_bboxes_labels'] // 10) == {2}


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(IN_A_PIPELINE), min_size=1, max_size=4),
    st.integers(0, 4),
    SIZES,
    SEEDS,
    st.sampled_from(['bitmap', 'polygon']),
)
def test_any_chain_in_one_step_or_two(chain, cut, sizes, seed, masks):
    np.random.seed(seed)
    # As in stock, a later step only clips the box of an object that an earlier one has turned.
    turns = [index for index, each in enumerate(chain) if each in SLANTED or 'v5RandomAffine' in each['type']]
    cut = min([cut, *turns])
    steps = [Fused(chain[:cut]), Fused(chain[cut:])]
    for item in painted(sizes, seed, masks):
        truth = item['data_samples'].gt_instances
        results = dict(
            img=item['inputs'].permute(1, 2, 0).numpy(), flip_indices=[1, 0, 3, 2], gt_bboxes_labels=truth.labels
        )
        results.update(
            {f'gt_{name}': truth.get(name) for name in ('bboxes', 'masks', 'keypoints', 'keypoints_visible')}
        )
        results = steps[1](steps[0](results))
        truth = type(truth)(labels=results['gt_bboxes_labels'], bboxes=results['gt_bboxes'].tensor)
        truth.set_data({name: results[f'gt_{name}'] for name in ('masks', 'keypoints', 'keypoints_visible')})
        assert isinstance(truth.masks, BitmapMasks) == (masks == 'bitmap')
        # Between two steps a bitmap is rounded to whole pixels, which the second may enlarge.
        slack = 1.5 if masks == 'bitmap' and 0 < cut < len(chain) else 1
        check(torch.from_numpy(results['img']).permute(2, 0, 1)[None], [mock.Mock(gt_instances=truth)], slack=slack)
