"""``mmbatch demo``: make a data set, train a narrow RTMDet on it, and show what it finds."""

from __future__ import annotations

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image, ImageOps

from .._utils import CLASSES, PICTURE_MARK, SHIPPED_CONFIGS, InputError, check_output, save_picture, write_shapes
from ..config import SMALL_RTMDET, load_config
from ..config.convert import Options, make_fast
from ._drawing import picture_of
from ._runner import build_runner

_SIDE = 128  # That of SMALL_RTMDET.
_ZOOM = 2
_SHEET = (3, 4)  # rows, columns
_MIN_SCORE = 0.35


class _Progress(Hook):
    def after_train_epoch(self, runner: Runner) -> None:
        loss = runner.message_hub.get_scalar('train/loss').mean(len(runner.train_dataloader))
        print(f'Epoch {runner.epoch + 1} of {runner.max_epochs}: loss {loss:.3f}', flush=True)


def _cell(sample: Any) -> np.ndarray:
    from mmcv import imread

    from ._detections import Detections

    found = Detections.of(sample.pred_instances, CLASSES, _MIN_SCORE)
    zoomed = found._replace(boxes=found.boxes * _ZOOM)
    picture = picture_of(imread(sample.img_path), (_SIDE * _ZOOM,) * 2, zoomed, with_names=True)
    return np.asarray(ImageOps.expand(picture, 2, 'white'))


@torch.no_grad()
def _save_sheet(runner: Runner, path: Path) -> None:
    rows, columns = _SHEET
    loader = runner.val_dataloader
    batch = loader.collate_fn([loader.dataset[index] for index in range(rows * columns)])
    cells = [_cell(sample) for sample in runner.model.eval().val_step(batch)]
    sheet = np.vstack([np.hstack(cells[row * columns : (row + 1) * columns]) for row in range(rows)])
    save_picture(Image.fromarray(sheet), path)


def _check_outputs(data: Path, picture: Path) -> None:
    """Raise if the demo would replace files that are not an earlier demo's."""
    if not any(data.glob('*')):
        check_output(picture, mark=PICTURE_MARK, option='--work-dir')
        return
    labels = data / 'train.json'
    text = labels.read_bytes() if labels.is_file() else b''
    if not text.startswith(b'{"info": {}') or not all(f'"{name}"'.encode() in text for name in CLASSES):
        raise InputError(f"{data} has files that are not the demo's. Choose another --work-dir.")


def run(args: Namespace) -> None:
    data = args.work_dir / 'shapes'
    picture = args.work_dir / 'detections.png'
    _check_outputs(data, picture)
    write_shapes(data, 'train', args.images, seed=0, size=(_SIDE, _SIDE))
    write_shapes(data, 'val', max(args.images // 4, _SHEET[0] * _SHEET[1]), seed=1, size=(_SIDE, _SIDE))
    options = {
        'coco_folder.root': str(data),
        'work_dir': str(args.work_dir),
        'train_cfg.max_epochs': args.epochs,
        'train_cfg.val_interval': args.epochs,
        'log_level': 'ERROR',
        'default_hooks.checkpoint.max_keep_ckpts': 1,
    }
    cfg = load_config(str(SHIPPED_CONFIGS / 'coco_folder.py'), {**SMALL_RTMDET, **options, **(args.cfg_options or {})})
    make_fast(cfg, Options('workers'))
    runner = build_runner(cfg, ['train', 'val'])
    runner.register_hook(_Progress())
    print(f'Training a narrow RTMDet on {args.images} images of shapes, which are in {data}', flush=True)
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', module='mmdet|torch')  # deprecations inside mmdet and torch
        runner.train()
        _save_sheet(runner, picture)

    # mmdet reports no metrics for a model that detects nothing.
    scores = {key: history.current() for key, history in runner.message_hub.log_scalars.items()}
    mean = scores.get('val/coco/bbox_mAP', 0.0)
    at_50 = scores.get('val/coco/bbox_mAP_50', 0.0)
    print(f'\nOn {len(runner.val_dataloader.dataset)} unseen images: mAP50 {at_50:.3f}, mAP {mean:.3f}')
    print(f'Detections: {picture}')
