"""Under ``--fast``, the partners of mosaic, mixup and copy-paste are a sample of the same images as stock's."""

from unittest import mock

import cv2
import numpy as np
import pytest
from mmengine.dataset import RepeatDataset
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from mmbatch import Fused
from tests.config.configs import CACHED, FLIP, coco, config, fuse, outline
from tests.helpers import step
from tests.transforms.numbered_sets import RARE, Numbered, mixed_numbers, mixing_config, write_images
from tests.transforms.samples import loaded

RECIPES = [
    *(('mmdet', kind) for kind in ('mosaic', 'mixup', 'both', 'paste')),
    *((host, kind) for host in ('mmyolo', 'YOLO-World') for kind in ('mosaic', 'mixup', 'both')),
]


def cases(every, *usual):
    """All but the ``usual`` are slow."""
    return [pytest.param(*case, marks=() if case in usual else pytest.mark.slow) for case in every]


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp('numbered'), 640)


def both_sides(folder, *arguments, epochs=1, **options):
    return [mixed_numbers(mixing_config(folder, *arguments, **options), fast, epochs) for fast in (False, True)]


def flat(batches):
    return np.array([number for batch in batches for sample in batch for number in sample])


@pytest.mark.parametrize(
    ('host', 'kind', 'rebalance'),
    cases(
        [
            *((*recipe, 'sampler') for recipe in RECIPES),
            *((*recipe, 'repeat') for recipe in RECIPES if recipe[0] == 'mmdet'),
            *((*recipe, 'classes') for recipe in RECIPES if recipe[0] == 'mmyolo'),
        ],
        ('mmdet', 'mosaic', 'repeat'),
        ('mmdet', 'mixup', 'sampler'),
        ('mmyolo', 'mosaic', 'classes'),
    ),
)
def test_a_rare_class_has_stocks_share(folder, host, kind, rebalance):
    count = 640 if rebalance == 'sampler' else 200
    stock, fast = (np.mean(flat(side) < RARE) for side in both_sides(folder, host, kind, count, rebalance=rebalance))
    assert fast == pytest.approx(stock, rel=0.1)


@pytest.mark.parametrize(('host', 'kind'), cases(RECIPES, ('mmdet', 'paste'), ('YOLO-World', 'both')))
def test_batches_vary_and_images_are_used_as_evenly_as_in_stock(folder, host, kind):
    stock, fast = both_sides(folder, host, kind, 640)
    assert len(flat(fast)) == pytest.approx(len(flat(stock)), rel=0.06)
    different = [np.array([len(set(flat([batch]))) for batch in side]) for side in (stock, fast)]
    assert different[1].mean() >= 0.9 * different[0].mean()
    assert different[1][:2].mean() >= 0.9 * different[0][:2].mean()  # Each worker's first.
    assert np.bincount(flat(fast)).std() <= np.bincount(flat(stock)).std()


@pytest.mark.parametrize('persistent', [False, True])
@pytest.mark.parametrize(('host',), cases([('mmdet',), ('mmyolo',), ('YOLO-World',)], ('mmyolo',)))
def test_a_small_set_gives_mosaics_of_four_different_images(folder, host, persistent):
    options = dict(batch_size=8, num_workers=4, persistent_workers=persistent, epochs=10 if persistent else 3)
    sides = both_sides(folder, host, 'mosaic', 32, **options)
    stock, fast = ([len(set(sample)) == 4 for batch in side for sample in batch] for side in sides)
    chance = 2 * np.sqrt(2 * np.var(stock) / len(stock))  # Two standard errors of the difference.
    assert np.mean(fast) >= np.mean(stock) - chance


def decodes_a_sample(cfg):
    """After the first few batches, without workers. Also returns the report."""
    report = fuse(cfg, no_cache=True)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        batches = iter(Runner.build_dataloader(dict(cfg.train_dataloader, num_workers=0), seed=0))
        for _ in range(30):
            next(batches)
        with mock.patch('cv2.imdecode', wraps=cv2.imdecode) as decode:
            for _ in range(8):
                next(batches)
    return decode.call_count / (8 * cfg.train_dataloader.batch_size), report


@pytest.mark.parametrize(('host', 'kind'), RECIPES)
def test_a_plain_set_takes_one_decode_a_sample(folder, host, kind):
    decodes, report = decodes_a_sample(mixing_config(folder, host, kind, 160, batch_size=4))
    assert 1 <= decodes < 1.1 and 'each file is decoded once' in report


class PicksItsOwn(Numbered):
    def __getitem__(self, index):
        return super().__getitem__(index % RARE)


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        (dict(rebalance='classes'), 'ClassBalancedDataset may pick'),
        (dict(rebalance='sampler'), 'the sampler FavoursTheRare may pick'),
        (dict(sampler=dict(type='DefaultSampler', shuffle=False)), "the sampler doesn't shuffle"),
        (dict(own=True), 'PicksItsOwn may pick'),
    ],
)
def test_any_other_set_loads_its_partners_and_the_report_says_why(folder, options, cause):
    options = dict(options)
    own = options.pop('own', False)
    cfg = mixing_config(folder, 'mmyolo', 'mosaic', 160, batch_size=4, **options)
    if own:
        cfg.train_dataloader.dataset.type = type('PicksItsOwn', (PicksItsOwn, cfg.train_dataloader.dataset.type), {})
    decodes, report = decodes_a_sample(cfg)
    assert decodes == 4 and cause in report


class Oversampled(RepeatDataset):
    def _get_ori_dataset_idx(self, index):
        return index % RARE


def test_a_subclass_of_a_stock_wrapper_is_not_taken_for_even(folder):
    cfg = mixing_config(folder, 'mmyolo', 'mosaic', 160, batch_size=4)
    cfg.train_dataloader.dataset = dict(type=Oversampled, times=1, dataset=cfg.train_dataloader.dataset)
    decodes, report = decodes_a_sample(cfg)
    assert decodes == 4 and 'Oversampled may pick' in report


def test_the_device_takes_no_mosaic_whose_partners_it_would_skew(folder):
    plain, skewed = (mixing_config(folder, 'mmyolo', 'mosaic', 20, rebalance=each) for each in (None, 'classes'))
    fuse(plain, to='device')
    assert 'ClassBalancedDataset may pick' in fuse(skewed, to='device')
    assert outline(plain.train_dataloader.dataset.pipeline) == [['Shrink']]
    assert outline(skewed.train_dataloader.dataset.dataset.pipeline) == ['Mosaic']


def test_the_images_held_are_bounded_in_bytes(folder):
    cfg = mixing_config(folder, 'mmdet', 'mosaic', 160, batch_size=4)
    fuse(cfg)
    cfg.train_dataloader.dataset.pipeline[0].transforms[0].max_cached_mb = 8 * 16 * 16 * 3 / 2**20
    decodes, _ = decodes_a_sample(cfg)
    assert 2 <= decodes < 4  # Each of eight images can be a partner once in a batch, which needs twelve.


def test_a_cached_mosaic_counts_each_repeat_of_an_image():
    mixing = Fused([step('CachedMosaic', img_scale=(32, 24), center_ratio_range=(1, 1))])
    np.random.seed(0)
    numbers = [number if number % 2 else 0 for number in range(400)]
    results = [mixing(dict(loaded(number, (24, 32)), img_path=f'{number}.jpg')) for number in numbers]
    assert np.mean([each['gt_bboxes_labels'][8:] < 10 for each in results]) == pytest.approx(0.5, abs=0.05)


def test_a_cache_that_is_too_small_for_stock_to_mix_does_not_mix():
    cfg = config(coco(dict(CACHED, img_scale=(32, 24), max_cached_images=4), FLIP))
    fuse(cfg)
    mixing = Fused(cfg.train_dataloader.dataset.pipeline[-2].transforms)
    assert {len(mixing(loaded(number, (24, 32)))['gt_bboxes']) for number in range(12)} == {8}


@pytest.mark.parametrize('name', ['CachedMosaic', 'CachedMixUp', 'Mosaic', 'MixUp'])
def test_partners_keep_their_pixels_when_a_loader_reuses_its_buffer(name):
    still = dict(center_ratio_range=(1, 1)) if 'Mosaic' in name else dict(ratio_range=(1, 1))
    mixing = Fused([step(name, img_scale=(32, 24), **still)])
    buffer = np.empty((24, 32, 3), np.uint8)
    for number, level in enumerate((40, 200)):
        buffer[:] = level
        results = mixing(dict(loaded(number, (24, 32)), img=buffer))
    assert set(np.unique(results['img'])) == ({40, 200} if 'Mosaic' in name else {120})
