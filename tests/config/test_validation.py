"""Under ``--fast``, validation gives the model and the metric exactly what stock gives them."""

import copy
import os
import pickle

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmdet.structures.mask import BitmapMasks
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from mmbatch import LoadResizedImage
from mmbatch._utils import CLASSES, write_shapes
from mmbatch.cli import main
from mmbatch.config import build_preprocessor, load_config
from mmbatch.config.convert import Options, make_fast
from mmbatch.transforms import _load_annotations as _annotations
from mmbatch.transforms import bytes_cached_in
from tests.config.configs import FLIP, LOAD, PACK, RESIZE, OwnPreprocessor, OwnResize, coco, config, fuse
from tests.helpers import assert_same
from tests.narrow import narrow_config, shrunk

MASK_RCNN = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'
RTMDET = 'mmdet::rtmdet/rtmdet_s_8xb32-300e_coco.py'
RECIPES = [
    MASK_RCNN,
    RTMDET,
    'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py',
    # It has a shape for each batch.
    pytest.param('mmyolo::yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py', marks=pytest.mark.slow),
    pytest.param('mmyolo::ppyoloe/ppyoloe_plus_s_fast_8xb8-80e_coco.py', marks=pytest.mark.slow),
]


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp('data')
    write_shapes(folder, 'val', 3, size=(151, 203))
    return dict(
        data_root=str(folder), ann_file='val.json', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES)
    )


def on_data(name, data):
    pytest.importorskip(name.partition('::')[0])
    cfg = load_config(name)
    cfg.val_dataloader.update(batch_size=2, num_workers=0, persistent_workers=False, pin_memory=False)
    cfg.val_dataloader.dataset.update(data, pipeline=shrunk(cfg.val_dataloader.dataset.pipeline))
    if cfg.val_dataloader.dataset.get('batch_shapes_cfg'):
        cfg.val_dataloader.dataset.batch_shapes_cfg.update(img_size=64, batch_size=2)
    return cfg


def model_inputs(cfg):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        preprocessor = build_preprocessor(cfg)
        return [preprocessor(batch, False) for batch in Runner.build_dataloader(cfg.val_dataloader)]


def assert_same_inputs(ours, theirs):
    assert len(ours) == len(theirs) == 2
    for mine, other in zip(ours, theirs):
        torch.testing.assert_close(mine['inputs'], other['inputs'], atol=1e-5, rtol=0)  # The normalisation's rounding.
        for sample in mine['data_samples']:
            for group in (sample.gt_instances, sample.ignored_instances):
                if 'masks' in group:
                    assert isinstance(group.masks, BitmapMasks)
                    group.masks = BitmapMasks(group.masks.masks, group.masks.height, group.masks.width)
        assert_same(mine['data_samples'], other['data_samples'])


@pytest.mark.parametrize('name', RECIPES)
def test_the_model_gets_stocks_inputs_without_the_cache_into_it_and_from_it(name, data, tmp_path, monkeypatch):
    stock = on_data(name, data)
    expected = model_inputs(stock)
    for options in (Options(no_cache=True), Options(), Options(cache=str(tmp_path))):
        cfg = copy.deepcopy(stock)
        make_fast(cfg, options)
        assert cfg.val_dataloader.collate_fn.type == 'packed_collate'
        assert_same_inputs(model_inputs(cfg), expected)
    monkeypatch.setattr(LoadResizedImage, 'decode', lambda *arguments: pytest.fail('it is not in the cache'))
    assert_same_inputs(model_inputs(cfg), expected)
    assert cfg.test_dataloader.dataset.pipeline == stock.test_dataloader.dataset.pipeline
    assert 'collate_fn' not in cfg.test_dataloader
    assert make_fast(cfg, options).startswith('Nothing is left')


@pytest.mark.parametrize('loading', [{}, dict(to_float32=True), dict(color_type='grayscale')])
@pytest.mark.parametrize(
    'resize',
    [
        dict(type='mmdet.Resize', scale=(133, 80), keep_ratio=True),
        dict(type='mmdet.Resize', scale=(400, 20), interpolation='bicubic'),
        dict(type='mmdet.Resize', scale_factor=0.3),
        dict(type='mmdet.Resize', scale=(400, 400), keep_ratio=True),
        dict(type='mmdet.FixScaleResize', scale=(80, 133), keep_ratio=True),
        dict(type='mmdet.FixShapeResize', width=64, height=48),
        dict(type='mmyolo.YOLOv5KeepRatioResize', scale=(64, 64)),
    ],
)
def test_every_key_equals_that_of_the_stock_steps(loading, resize, data, tmp_path):
    pytest.importorskip(resize['type'].partition('.')[0])
    instance = dict(bbox=[3, 5, 90, 70], bbox_label=1, ignore_flag=0, mask=[[3, 5, 90, 5, 90, 70]])
    info = dict(img_path=os.path.join(data['data_root'], 'images', 'val_0001.png'), instances=[instance])
    steps = [dict(type='mmdet.LoadAnnotations', with_mask=True), resize]
    expected = Compose([dict(type='LoadImageFromFile', **loading), *steps])(copy.deepcopy(info))
    loader = pickle.loads(pickle.dumps(LoadResizedImage(steps, str(tmp_path), **loading)))
    for _ in range(2):
        assert_same(loader(copy.deepcopy(info)), expected)
    kept = bytes_cached_in(tmp_path)
    assert 0 < kept <= min(expected['img'].nbytes, 151 * 203 * 3 * 4) + 4096


def test_another_file_or_setting_is_never_served_from_the_cache(tmp_path):
    def load(**arguments):
        resize = dict(type='mmdet.Resize', scale=(8, 8), **arguments)
        return LoadResizedImage([resize], str(tmp_path))(dict(img_path=tmp_path / 'a.png'))['img']

    for seed, side in enumerate([40, 41]):
        image = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
        cv2.imencode('.png', image)[1].tofile(tmp_path / 'a.png')
        assert_same(load(), cv2.resize(image, (8, 8)))
        assert_same(load(interpolation='area'), cv2.resize(image, (8, 8), interpolation=cv2.INTER_AREA))


@pytest.mark.parametrize('steps', [[], [dict(type=OwnResize, scale=8)], [dict(type='mmdet.Pad', size=(9, 9)), RESIZE]])
def test_steps_whose_result_cannot_be_kept_are_refused(steps, tmp_path):
    with pytest.raises(ValueError, match='transforms must end in one of'):
        LoadResizedImage(steps, str(tmp_path))


def test_masks_are_decoded_only_when_they_are_read(data, monkeypatch):
    cfg = on_data(MASK_RCNN, data)
    make_fast(cfg, Options('workers'))
    decoded = []
    decode_runs = _annotations.decode_runs
    monkeypatch.setattr(_annotations, 'decode_runs', lambda *given: decoded.append(1) or decode_runs(*given))
    sample = model_inputs(cfg)[0]['data_samples'][0]
    copy.deepcopy(sample).to_dict()
    assert not decoded
    assert sample.gt_instances.masks.areas.min() > 0 and len(decoded) == len(sample.gt_instances)


@pytest.mark.parametrize(
    ('steps', 'settings', 'options', 'first', 'packed'),
    [
        ([RESIZE], {}, {}, 'mmbatch.LoadResizedImage', True),
        ([RESIZE], {}, dict(keep=('validation',)), 'LoadImageFromFile', False),
        ([RESIZE], {}, dict(keep=('LoadImageFromFile',)), 'LoadImageFromFile', True),
        ([FLIP, RESIZE], {}, {}, 'LoadImageFromFile', True),
        ([dict(RESIZE, type=OwnResize)], {}, {}, 'LoadImageFromFile', True),
        ([RESIZE], dict(preprocessor=dict(type=OwnPreprocessor)), {}, 'mmbatch.LoadResizedImage', False),
    ],
)
def test_what_is_not_known_or_is_kept_stays(steps, settings, options, first, packed):
    cfg = config(coco(FLIP), val_dataloader=dict(dataset=coco(*steps)), **settings)
    fuse(cfg, cache='/cache', **options)
    assert cfg.val_dataloader.dataset.pipeline[0]['type'] == first
    assert ('collate_fn' in cfg.val_dataloader) == packed


def test_a_collate_or_a_packer_of_the_users_stays():
    for loader in (
        dict(dataset=coco(RESIZE), collate_fn=dict(type='default_collate')),
        dict(dataset=dict(type='CocoDataset', pipeline=[*LOAD, dict(PACK, type='PackTrackInputs')])),
    ):
        cfg = config(coco(FLIP), val_dataloader=copy.deepcopy(loader))
        fuse(cfg, no_cache=True)
        assert cfg.val_dataloader.get('collate_fn') == loader.get('collate_fn')
        assert cfg.val_dataloader.dataset.pipeline == loader['dataset']['pipeline']


@pytest.mark.slow
def test_a_written_config_validates_alike_with_real_workers_and_serves_the_inferencer(data, tmp_path):
    stock = narrow_config('mmdet::rtmdet/rtmdet_s_8xb32-300e_coco.py')
    stock.val_dataloader = on_data(RTMDET, data).val_dataloader
    stock.val_dataloader.num_workers = 1
    stock.test_dataloader = stock.val_dataloader
    stock.val_evaluator.ann_file = os.path.join(data['data_root'], 'val.json')
    stock.model.bbox_head.update(num_classes=3, exp_on_reg=True)
    stock.model.test_cfg.update(score_thr=0, nms_pre=50)
    stock.merge_from_dict(dict(work_dir=str(tmp_path), log_level='ERROR', randomness=dict(seed=0), custom_hooks=[]))
    stock.dump(tmp_path / 'mine.py')
    assert main(['convert', str(tmp_path / 'mine.py'), '--fast', '--cache', str(tmp_path)]) == 0
    fast = Config.fromfile(tmp_path / 'mine_fast.py')
    metrics = Runner.from_cfg(stock).val()
    assert 'coco/bbox_mAP' in metrics and Runner.from_cfg(fast).val() == metrics
    image = os.path.join(data['data_root'], 'images', 'val_0001.png')
    assert DetInferencer(fast, device='cpu', show_progress=False)(image)['predictions'][0]['bboxes']


def test_in_a_lazy_config_the_test_loader_stays_although_it_is_the_validation_loader(tmp_path):
    (tmp_path / 'lazy_loaders.py').write_text(
        'from mmdet.models import DetDataPreprocessor\n'
        "default_scope = 'mmdet'\n"
        "model = dict(type='RetinaNet', data_preprocessor=dict(type=DetDataPreprocessor))\n"
        f'train_dataloader = dict(dataset={coco(FLIP)})\n'
        f'val_dataloader = dict(dataset={coco(RESIZE)})\n'
        'test_dataloader = val_dataloader\n'
    )
    assert main(['convert', str(tmp_path / 'lazy_loaders.py'), '--fast', '--cache', str(tmp_path)]) == 0
    cfg = Config.fromfile(tmp_path / 'lazy_loaders_fast.py')
    assert cfg.val_dataloader.dataset.pipeline[0].type == 'mmbatch.LoadResizedImage'
    assert cfg.test_dataloader == dict(dataset=coco(RESIZE))
