"""The stock recipes that the suites time, the ways to run them, and their parts."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import init_default_scope

from .._utils import InputError, dicts_in, innermost_datasets, stand_in_for_xtcocotools, walk
from ..config import build_loader, build_preprocessor, load_config
from ..config.convert import Options, make_fast
from ..lazy.backends import load_kernels

STOCK = {
    'RTMDet': 'mmdet::rtmdet/rtmdet_l_8xb32-300e_coco.py',
    'RTMDet-Ins': 'mmdet::rtmdet/rtmdet-ins_l_8xb32-300e_coco.py',
    'YOLOX': 'mmdet::yolox/yolox_s_8xb8-300e_coco.py',
    'YOLOv5-s': 'mmyolo::yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py',
    'YOLOv5-Ins': 'mmyolo::yolov5/ins_seg/yolov5_ins_s-v61_syncbn_fast_8xb16-300e_coco_instance.py',
    'YOLOv6': 'mmyolo::yolov6/yolov6_s_syncbn_fast_8xb32-400e_coco.py',
    'YOLOv7': 'mmyolo::yolov7/yolov7_l_syncbn_fast_8x16b-300e_coco.py',
    'YOLOv8-s': 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py',
    'YOLOv8-l': 'mmyolo::yolov8/yolov8_l_syncbn_fast_8xb16-500e_coco.py',
    'YOLOv8-refine': 'mmyolo::yolov8/yolov8_l_mask-refine_syncbn_fast_8xb16-500e_coco.py',
    'RTMDet-mmyolo': 'mmyolo::rtmdet/rtmdet_l_syncbn_fast_8xb32-300e_coco.py',
    'PPYOLOE': 'mmyolo::ppyoloe/ppyoloe_plus_s_fast_8xb8-80e_coco.py',
    'Faster-R-CNN': 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
    'Mask-R-CNN': 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py',
    'DINO': 'mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py',
    'Mask2Former': 'mmdet::mask2former/mask2former_r50_8xb2-lsj-50e_coco.py',
    'SSD300': 'mmdet::ssd/ssd300_coco.py',
    'YOLOv3': 'mmdet::yolo/yolov3_d53_8xb8-ms-608-273e_coco.py',
    'CenterNet': 'mmdet::centernet/centernet_r18_8xb16-crop512-140e_coco.py',
    'Copy-Paste': 'mmdet::simple_copy_paste/mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_32xb2-ssj-scp-90k_coco.py',
}

POSE = 'YOLOX-Pose'
"""A recipe that only the suite ``recipes`` runs, as it needs mmpose and labels of its own."""
POSE_LABELS = 'person_keypoints.json'
_POSE_CONFIG = 'mmyolo::yolox/pose/yolox-pose_s_8xb32-300e-rtmdet-hyp_coco.py'

FAST = '--fast'
NO_CACHE = '--fast --no-cache'
ON_DEVICE = '--to device'
PATHS = {'stock': None, FAST: Options(), NO_CACHE: Options(no_cache=True)}
"""The ways to run a recipe that the suites compare, with the options that convert its config."""


def chosen(asked: list[str] | None, default: tuple[str, ...] = tuple(STOCK)) -> list[str]:
    """Return the recipes that were asked for, or else those of ``default`` whose package is installed."""
    if unknown := set(asked or ()) - set(STOCK):
        raise InputError(f'there is no recipe {min(unknown)}. Choose from {", ".join(STOCK)}.')
    return asked or [name for name in default if find_spec(STOCK[name].partition('::')[0])]


def with_pose(asked: list[str] | None, folder: Path | None) -> list[str]:
    """Return what :func:`chosen` does, and ``POSE`` if it is asked for, or by default if it can run on ``folder``."""
    can_run = folder and (folder / POSE_LABELS).exists() and find_spec('mmpose') and find_spec('mmyolo')
    if asked and POSE in asked and not can_run:
        raise InputError(f'{POSE} needs mmyolo, mmpose, and --data with a {POSE_LABELS}.')
    if not can_run or (asked and POSE not in asked):
        return chosen(asked)
    stand_in_for_xtcocotools()
    others = [name for name in asked or () if name != POSE]
    return [*(chosen(others) if others or not asked else ()), POSE]


def _config_of(name: str) -> str:
    return _POSE_CONFIG if name == POSE else STOCK.get(name, name)


def preload(names: list[str]) -> None:
    """Import and compile what these recipes need, so that the processes that are forked for them don't each do so."""
    for package in {_config_of(name).partition('::')[0] for name in names}:
        import_module(f'{package}.datasets')
        import_module(f'{package}.models')
    for module in ('mmbatch.datasets', 'torch._dynamo'):
        import_module(module)
    load_kernels()


def recipe_config(
    name: str, data: dict[str, Any], options: Options | None = None, albu: bool = False, rebalanced: bool = False
) -> Config:
    """Return one of ``STOCK``, or any config, on ``data``.

    Args:
        name: A key of ``STOCK``, ``POSE``, or a config.
        data: The arguments of its training set.
        options: With these it is converted, as ``--fast`` does it.
        albu: Keep mmyolo's ``Albu`` step, which needs albumentations.
        rebalanced: Put the training set in a ``ClassBalancedDataset``.
    """
    cfg = load_config(_config_of(name))
    for dataset in innermost_datasets(cfg.train_dataloader.dataset):
        dataset.update(data)
    for _, part in walk([cfg.train_dataloader, cfg.get('custom_hooks')]):
        if isinstance(part, list) and not albu:
            part[:] = [step for step in part if not (isinstance(step, dict) and step.get('type') == 'mmdet.Albu')]
    for part in dicts_in(cfg.model.data_preprocessor):
        if 'interval' in part:
            part['interval'] = 1  # A multi-scale step costs the same, and a short run sees all its sizes.
    if rebalanced:
        inner = cfg.train_dataloader.dataset
        cfg.train_dataloader.dataset = dict(type='ClassBalancedDataset', dataset=inner, oversample_thr=0.1)
    if options is not None:
        make_fast(cfg, options)
    return cfg


def converted(cfg: Config, options: Options | None) -> Config:
    """Return a copy of a stock config, converted if there are ``options``. Reading it anew would take longer."""
    cfg = copy.deepcopy(cfg)
    if options is not None:
        make_fast(cfg, options)
    return cfg


def training_parts(cfg: Config) -> tuple[Any, Callable[..., Any], Any]:
    """Return the training dataset, the collate and the preprocessor of a config, and enter its scope."""
    init_default_scope(cfg.default_scope)
    with contextlib.redirect_stdout(None):  # pycocotools reports its progress.
        loader = build_loader(cfg)
    return loader.dataset, loader.collate_fn, build_preprocessor(cfg)
