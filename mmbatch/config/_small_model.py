"""The detector of ``mmbatch demo``, which learns in a minute on a CPU."""

from __future__ import annotations

from typing import Any

_SIDE = 128

# These are options for the shipped config coco_folder.
SMALL_RTMDET: dict[str, Any] = {
    'model.backbone.widen_factor': 0.125,
    'model.backbone.channel_attention': False,
    'model.backbone.init_cfg': None,
    'model.neck.in_channels': [32, 64, 128],
    'model.neck.out_channels': 32,
    'model.bbox_head.in_channels': 32,
    'model.bbox_head.feat_channels': 32,
    'model.bbox_head.exp_on_reg': True,  # The first boxes then have a size, which a run from scratch needs.
    'model.test_cfg.nms.iou_threshold': 0.5,
    'model.test_cfg.nms.class_agnostic': True,
    'model.test_cfg.nms_pre': 300,
    'model.test_cfg.max_per_img': 100,
    'train_dataloader.num_workers': 1,
    'train_dataloader.pin_memory': False,
    'train_dataloader.dataset.pipeline.2.scale': (_SIDE, _SIDE),
    'train_dataloader.dataset.pipeline.3.crop_size': (_SIDE, _SIDE),
    'val_dataloader.num_workers': 1,
    'val_dataloader.dataset.pipeline.1.scale': (_SIDE, _SIDE),
    'test_dataloader.num_workers': 1,
    'test_dataloader.dataset.pipeline.1.scale': (_SIDE, _SIDE),
    'optim_wrapper.optimizer.lr': 0.012,
    'randomness.seed': 0,
}
