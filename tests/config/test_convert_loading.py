"""Where ``--to workers`` shrinks images as it loads them, and where it keeps them."""

import json

import cv2
import numpy as np
import pytest
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import DATASETS, DefaultScope

from mmbatch._utils import configs_in
from mmbatch.cli import main
from mmbatch.config import load_config, settings_of
from mmbatch.config.convert import Options, make_fast, turn_off_image_cache
from mmbatch.transforms import bytes_cached_in

RTMDET = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
YOLOX = 'mmdet::yolox/yolox_s_8xb8-300e_coco.py'
MASK_RCNN = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'
YOLOV5 = 'mmyolo::yolov5/yolov5_m-v61_syncbn_fast_8xb16-300e_coco.py'
CACHING = ('mmbatch.LoadShrunkImage', 'mmbatch.LoadResizedImage')
MOSAIC = (640, 640), 'box', True
LOAD = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
RESIZE = dict(type='Resize', scale=(320, 200), keep_ratio=True)


def loaders(name, steps=None, **options):
    """The size, fit and exactness of each new loader in training, and the report."""
    if name.startswith('mmyolo'):
        pytest.importorskip('mmyolo')
    cfg = load_config(name, steps and {'train_dataloader.dataset.pipeline': [*steps, dict(type='PackDetInputs')]})
    report = make_fast(cfg, Options('workers', **options))
    settings = settings_of(cfg)
    assert 'LoadShrunkImage' not in str([settings['val_dataloader'], settings['test_dataloader']])
    steps = configs_in([settings['train_dataloader'], settings.get('custom_hooks')])
    found = [step for step in steps if step['type'] == 'mmbatch.LoadShrunkImage']
    return [tuple(map(step.get, ('scale', 'fit', 'exact'))) for step in found], ' '.join(report.split())


@pytest.mark.parametrize(
    ('name', 'options', 'expected'),
    [
        (RTMDET, {}, [MOSAIC, ((1280, 1280), 'edges', False)]),
        (RTMDET, dict(keep=('LoadImageFromFile',)), []),
        (RTMDET, dict(keep=('CachedMosaic',)), [((1280, 1280), 'edges', False)]),
        (YOLOX, {}, [((640, 640), 'edges', False)]),
        (YOLOX, dict(keep=('MixUp',)), []),
        (MASK_RCNN, {}, [((1333, 800), 'edges', True)]),
        (YOLOV5, {}, [MOSAIC]),
        (YOLOV5, dict(partners='dataset'), [MOSAIC] * 4),
        ('mmdet::ssd/ssd300_coco.py', {}, []),
    ],
)
def test_stock_recipes(name, options, expected):
    found, report = loaders(name, no_cache=True, **options)
    assert found == expected
    assert ('keeps no detail beyond' in report) == bool(expected)


@pytest.mark.parametrize(
    'steps',
    [
        [*LOAD, dict(type='RandomCrop', crop_size=(64, 64)), RESIZE],
        [*LOAD, dict(type='FilterAnnotations', min_gt_bbox_wh=(8, 8)), RESIZE],
        [*LOAD, dict(type='Sharpness'), RESIZE],
        [*LOAD, dict(type='Resize', scale_factor=0.25)],
        [*LOAD, dict(type='RandomFlip', prob=0.5)],
        [*LOAD, dict(type='CachedMosaic', prob=0.5), dict(type='RandomCrop', crop_size=(64, 64))],
        [LOAD[0], dict(type='LoadAnnotations', with_seg=True), RESIZE],
        [LOAD[0], RESIZE, LOAD[1]],
    ],
)
def test_an_image_whose_pixels_count_stays_whole_and_can_still_be_cached(steps):
    assert loaders(MASK_RCNN, steps, no_cache=True)[0] == []
    found, report = loaders(MASK_RCNN, steps)
    assert found == [(None, None, None)] and 'Some are kept whole' in report


def test_floats_are_loaded_only_for_a_step_that_needs_them():
    load = [dict(LOAD[0], to_float32=True), LOAD[1]]
    assert 'to_float32 is turned off' in loaders(MASK_RCNN, [*load, RESIZE])[1]
    assert 'to_float32 is turned off' not in loaders(MASK_RCNN, [*load, RESIZE, dict(type='PhotoMetricDistortion')])[1]


def test_a_converted_file_gives_the_stock_samples_with_and_without_the_cache(tmp_path, capsys):
    image = np.zeros((900, 1600, 3), np.uint8)
    image[200:500, 400:1200] = 255
    cv2.imwrite(str(tmp_path / 'a.jpg'), image)
    outline = [[400, 200, 1200, 200, 1200, 500, 400, 500]]
    coco = dict(
        images=[dict(id=1, file_name='a.jpg', height=900, width=1600)],
        categories=[dict(id=1, name='person')],
        annotations=[dict(id=1, image_id=1, category_id=1, bbox=[400, 200, 800, 300], area=1, segmentation=outline)],
    )
    (tmp_path / 'a.json').write_text(json.dumps(coco))
    steps = [LOAD[0], dict(LOAD[1], with_mask=True), RESIZE, dict(type='PackDetInputs')]
    dataset = dict(data_root=str(tmp_path), ann_file='a.json', data_prefix=dict(img=''), pipeline=steps)
    (config := tmp_path / 'mine.py').write_text(f'_base_ = {MASK_RCNN!r}\ntrain_dataloader = dict(dataset={dataset})')
    assert main(['convert', str(config), '--to', 'device', '--cache', str(tmp_path / 'my cache')]) == 1
    assert 'needs --to workers' in capsys.readouterr().err
    assert main(['convert', str(config), '--to', 'workers', '--cache', str(tmp_path / 'my cache')]) == 0

    def sample(name):
        with DefaultScope.overwrite_default_scope('mmdet'):
            return DATASETS.build(Config.fromfile(tmp_path / name).train_dataloader.dataset)[0]

    stock = sample('mine.py')
    for ours in (sample('mine_fast.py'), sample('mine_fast.py')):
        assert ours['data_samples'].metainfo == stock['data_samples'].metainfo
        assert (ours['inputs'].float() - stock['inputs']).abs().mean() < 1
        truth, expected = ours['data_samples'].gt_instances, stock['data_samples'].gt_instances
        np.testing.assert_allclose(truth.bboxes.tensor, expected.bboxes.tensor, atol=1e-4)
        np.testing.assert_array_equal(truth.masks.masks, expected.masks.masks)
    assert bytes_cached_in(tmp_path / 'my cache') == pytest.approx(180 * 320 * 3, rel=0.01)


def caches(cfg):
    """The cache of each loading step of ours, in training, its later stages and validation."""
    steps = configs_in([cfg.train_dataloader, cfg.custom_hooks, cfg.val_dataloader])
    return [step.get('cache') for step in steps if step['type'] in CACHING]


def test_the_cache_is_on_by_default_and_a_converted_config_follows_the_flags():
    cfg = load_config(RTMDET)
    report = ' '.join(make_fast(cfg).split())
    assert caches(cfg) == [True] * 3 and 'cache' not in str(cfg.test_dataloader)
    assert 'a quarter of what is available, and a GB holds about 1,100 images of 640x480' in report
    assert make_fast(cfg).startswith('Nothing is left')
    assert 'no effect' not in make_fast(cfg, Options(cache='/folder'))
    assert make_fast(cfg).startswith('Nothing is left') and caches(cfg) == ['/folder'] * 3
    make_fast(cfg, Options(no_cache=True))
    assert make_fast(cfg).startswith('Nothing is left') and caches(cfg) == [False] * 3


def test_a_config_that_was_converted_without_the_cache_can_gain_it_and_lose_it():
    cfg = load_config(RTMDET)
    assert 'memory until' not in make_fast(cfg, Options(no_cache=True))
    assert caches(cfg) == [None] * 2
    make_fast(cfg)
    assert caches(cfg) == [True] * 3
    turn_off_image_cache(cfg)
    assert not any(caches(cfg))


def test_the_flags_of_the_cache(tmp_path, capsys):
    command = ['convert', RTMDET, '-o', str(tmp_path / 'fast.py')]
    assert main([*command, '--cache-size', '5']) == 1
    assert 'needs --cache FOLDER' in capsys.readouterr().err
    assert main(command) == 0
    assert caches(Config.fromfile(tmp_path / 'fast.py')) == [True] * 3
    assert main(['convert', str(tmp_path / 'fast.py'), '--no-cache']) == 0
    assert caches(Config.fromfile(tmp_path / 'fast_fast.py')) == [False] * 3


@pytest.mark.parametrize('move', [dict(RESIZE, scale=(133300, 80000)), dict(RESIZE, scale=(1333, 800))], ids=str)
def test_the_loader_leaves_enlarging_to_the_recipe_which_checks_its_limit(tmp_path, monkeypatch, move):
    cv2.imwrite(str(tmp_path / 'a.jpg'), np.zeros((240, 320, 3), np.uint8))
    cfg = load_config(MASK_RCNN, {'train_dataloader.dataset.pipeline': [*LOAD, move, dict(type='PackDetInputs')]})
    make_fast(cfg, Options('workers'))
    with DefaultScope.overwrite_default_scope('mmdet'):
        load, recipe, _ = Compose(cfg.train_dataloader.dataset.pipeline).transforms
    with monkeypatch.context() as patch:
        patch.delattr(cv2, 'resize')
        results = load(dict(img_path=str(tmp_path / 'a.jpg')))
    if max(move['scale']) < 32000:
        assert recipe(results)['img_shape'] == (800, 1067)
    else:
        with pytest.raises(ValueError, match=r'a\.jpg.*from 1 to 32000 pixels'):
            recipe(results)


@pytest.mark.parametrize(
    ('coco_style', 'keep', 'swapped'), [(False, (), True), (True, (), False), (False, ('Polygon2Mask',), False)]
)
def test_mmyolos_steps_for_polygons_are_swapped(coco_style, keep, swapped):
    pytest.importorskip('mmyolo')
    cfg = load_config('mmyolo::yolov5/ins_seg/yolov5_ins_n-v61_syncbn_fast_8xb16-300e_coco_instance.py')
    steps = cfg.train_dataloader.dataset.pipeline
    steps[:] = [step for step in steps if step['type'] != 'mmdet.Albu']
    steps[-2]['coco_style'] = coco_style
    report = make_fast(cfg, Options('workers', keep=keep))
    load, *_, fill, _ = cfg.train_dataloader.dataset.pipeline
    assert (fill['type'] == 'mmbatch.Polygon2Mask') == ('mmbatch.Polygon2Mask' in report) == swapped
    assert load['transforms'][0]['loader'] == 'mmyolo.LoadAnnotations'
