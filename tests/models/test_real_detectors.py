"""Real detectors get the same data as on the stock path."""

import copy

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from mmengine.runner import set_random_seed
from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, flat_collate, packed_collate
from mmbatch._utils import zip_strict
from tests.helpers import make_item
from tests.narrow import build, narrow_config

RTMDET = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
SQUARE, RAGGED = [(96, 96)] * 3, [(90, 120), (110, 70), (64, 64)]


def ours_like(config, **options):
    return BatchPreprocessor(
        **{key: value for key, value in config.items() if key not in ('type', '_scope_')}, **options
    )


def losses(model, preprocessor, collate, items):
    (batch,) = DataLoader(copy.deepcopy(items), len(items), num_workers=1, collate_fn=collate)
    set_random_seed(0)
    return model.parse_losses(model(**preprocessor(batch, True), mode='loss'))[1]


@pytest.mark.parametrize(
    ('config', 'sizes', 'masks'),
    [
        (RTMDET, SQUARE, None),
        ('mmdet::rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py', SQUARE, 'polygon'),
        ('mmdet::yolox/yolox_s_8xb8-300e_coco.py', RAGGED, None),
        ('mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', RAGGED, 'bitmap'),
        ('mmdet::detr/detr_r50_8xb2-150e_coco.py', RAGGED, None),
    ],
)
def test_mmdet_losses_equal_the_stock_paths(config, sizes, masks, hub):
    hub.update_info('iter', 0)
    cfg = narrow_config(config)
    model, items = build(cfg.model), [make_item(size, (3, 0, 2)[n], masks, n) for n, size in enumerate(sizes)]
    expected = losses(model, model.data_preprocessor, pseudo_collate, items)
    assert expected['loss'] > 0
    actual = losses(model, ours_like(cfg.model.data_preprocessor), packed_collate, items)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    'config',
    ['yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py', 'yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py'],
)
def test_mmyolo_losses_equal_mmyolos(config):
    yolov5_collate = pytest.importorskip('mmyolo.datasets').yolov5_collate
    cfg = narrow_config(f'mmyolo::{config}')
    model, items = build(cfg.model, 'mmyolo'), [make_item(size, (3, 0, 2)[n], seed=n) for n, size in enumerate(SQUARE)]
    expected = losses(model, model.data_preprocessor, yolov5_collate, items)
    assert expected['loss_bbox'] > 0
    ours = ours_like(cfg.model.data_preprocessor, output='flat')
    for preprocessor, collate in [
        (model.data_preprocessor, flat_collate),
        (ours, flat_collate),
        (ours, packed_collate),
    ]:
        torch.testing.assert_close(losses(model, preprocessor, collate, items), expected, rtol=1e-4, atol=1e-6)


@pytest.fixture(scope='module')
def pair():
    """The configs and models of one RTMDet with each preprocessor. Without normalising, their pixels are the same."""
    result = []
    for kind in ('DetDataPreprocessor', 'mmbatch.BatchPreprocessor'):
        options = {'model.data_preprocessor': dict(_delete_=True, type=kind), 'model.test_cfg.max_per_img': 10}
        options.update({f'test_dataloader.dataset.pipeline.{key}': (96, 96) for key in ('1.scale', '2.size')})
        cfg = narrow_config(RTMDET, options)
        torch.manual_seed(0)
        model = build(cfg.model).eval()
        for layer in model.bbox_head.rtm_reg:  # Untrained, it would predict boxes of no size.
            torch.nn.init.ones_(layer.bias)
        result.append((cfg, model))
    return result


def assert_same_boxes(stock, ours):
    assert len(stock) > 0
    np.testing.assert_allclose(ours, stock, atol=1e-3)


@torch.no_grad()
def test_test_time_augmentation(pair):
    views = [make_item((64, 96), meta=dict(flip=flip, flip_direction='horizontal')) for flip in (False, True)]
    items = [{key: [view[key] for view in views] for key in views[0]}]
    boxes = []
    for (cfg, model), collate in zip_strict(pair, (pseudo_collate, packed_collate)):
        (sample,) = build(dict(cfg.tta_model, module=model)).test_step(collate(copy.deepcopy(items)))
        boxes.append(sample.pred_instances.bboxes)
    assert_same_boxes(*boxes)


@pytest.mark.filterwarnings('ignore')
def test_inference_apis(pair, tmp_path):
    path = str(tmp_path / 'image.png')
    cv2.imwrite(path, np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8))
    by_function, by_inferencer = [], []
    for cfg, model in pair:
        torch.save(dict(state_dict=model.state_dict(), meta={}), tmp_path / 'weights.pth')
        inferencer = DetInferencer(cfg, str(tmp_path / 'weights.pth'), 'cpu', show_progress=False)
        by_inferencer.append(inferencer(path, return_vis=False)['predictions'][0]['bboxes'])
        with DefaultScope.overwrite_default_scope('mmdet'):
            by_function.append(inference_detector(inferencer.model, path).pred_instances.bboxes)
    assert isinstance(inferencer.model.data_preprocessor, BatchPreprocessor)
    assert_same_boxes(*by_inferencer)
    assert_same_boxes(*by_function)
