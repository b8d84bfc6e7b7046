"""Stock configs that ``--data`` has pointed at a folder."""

import pytest
from mmengine.registry import DATASETS, DefaultScope

from mmbatch.config import load_config
from tests.narrow import MODEL_OPTIONS, YOLO

RTMDET = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
MASK_RCNN = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'
YOLOV8 = 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py'
SPLITS = ('train', 'val', 'test')


def pointed(name, root, say=str, **settings):
    if name.startswith('mmyolo'):
        pytest.importorskip('mmyolo')
    settings.update(root=str(root), override=True)
    return load_config(name, {f'coco_folder.{key}': value for key, value in settings.items()}, say=say)


def built(cfg, registry, settings):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return registry.build(settings)


def datasets(cfg):
    return [built(cfg, DATASETS, cfg[f'{split}_dataloader'].dataset) for split in SPLITS]


def model_options(name, detections):
    """Those of a narrow model that finds so many objects in any image."""
    family = next(family for family in MODEL_OPTIONS if family in name)
    options = {f'model.{key}': value for key, value in MODEL_OPTIONS[family].items()}
    limits = 'model.test_cfg.rcnn' if family.endswith('rcnn') else 'model.test_cfg'
    options.update({f'{limits}.score_thr': 0, f'{limits}.max_per_img': detections})
    if name.startswith('mmyolo::rtmdet'):  # Its parts are narrowed by one factor each, as YOLO's are.
        return {f'model.{key}': value for key, value in {**YOLO, 'backbone.init_cfg': None}.items()}
    options.update({'model.bbox_head.exp_on_reg': True} if family == 'rtmdet' else {})
    return options


def narrowed(name):
    """Options that make a stock config run in moments."""
    options = {**model_options(name, 3), 'randomness.seed': 0}
    for split in SPLITS:
        options.update({f'{split}_dataloader.num_workers': 0, f'{split}_dataloader.persistent_workers': False})
    return ['--cfg-options', *(f'{key}={value}' for key, value in options.items())]
