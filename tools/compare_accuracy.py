"""Train narrow detectors from one checkpoint, with the stock recipe and with --fast, and compare their mAP.

DATA has images/, train.json and val.json. Finished runs are kept in the work folder, so it can be started again.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.runner import Runner
from scipy import stats

from mmbatch._utils import plain_copy, short_type_name
from mmbatch.config import SMALL_RTMDET, load_config
from mmbatch.config.convert import Options, make_fast

SIDE = 256
STOCK_SIDE = 640
MODELS = {
    'RTMDet': (
        'mmdet::rtmdet/rtmdet_s_8xb32-300e_coco.py',
        {key: value for key, value in SMALL_RTMDET.items() if key.startswith('model.') and 'nms.' not in key},
    ),
    'YOLOv8': (
        'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py',
        {
            **{f'model.{part}.widen_factor': 0.125 for part in ('backbone', 'neck', 'bbox_head.head_module')},
            'model.test_cfg.nms_pre': 300,
            'model.test_cfg.max_per_img': 100,
        },
    ),
}


def _scaled(value: Any) -> Any:
    """A setting of a pipeline, for images of ``SIDE``."""
    is_size = isinstance(value, int) and abs(value) >= STOCK_SIDE // 2
    return value * SIDE // STOCK_SIDE if is_size else value


def configure(model: str, data: Path, epochs: int, rate: float) -> Config:
    """The stock config with mosaic to the end, a cosine schedule and no EMA."""
    cfg = load_config(*MODELS[model])
    classes = tuple(category['name'] for category in json.loads((data / 'train.json').read_bytes())['categories'])
    for split in ('train', 'val'):
        loader = cfg[f'{split}_dataloader']
        loader.update(batch_size=8, num_workers=0, persistent_workers=False, pin_memory=False)
        loader.dataset.update(data_root=str(data), ann_file=f'{split}.json', data_prefix={'img': 'images'})
        steps = [step for step in loader.dataset.pipeline if short_type_name(step) != 'Albu']
        loader.dataset.update(metainfo={'classes': classes}, pipeline=plain_copy(steps, _scaled))
    for part in (cfg.model.bbox_head, cfg.model.bbox_head.get('head_module', {}), cfg.model.train_cfg.assigner):
        if 'num_classes' in part:
            part.num_classes = len(classes)
    cfg.val_evaluator.ann_file = str(data / 'val.json')
    cfg.train_cfg.update(max_epochs=epochs, val_interval=epochs, dynamic_intervals=None)
    cfg.optim_wrapper = {'optimizer': {'type': 'AdamW', 'lr': rate, 'weight_decay': 0.01}}
    cfg.param_scheduler = [
        {'type': 'LinearLR', 'start_factor': 0.01, 'by_epoch': False, 'end': 20},
        {'type': 'CosineAnnealingLR', 'eta_min_ratio': 0.02, 'by_epoch': False},
    ]
    cfg.default_hooks = {'checkpoint': {'type': 'CheckpointHook', 'interval': epochs}}
    cfg.custom_hooks = []
    cfg.log_level = 'ERROR'
    return cfg


def train(cfg: Config, folder: Path, seed: int) -> float:
    result = folder / 'mAP.txt'
    if not result.exists():
        cfg.work_dir = str(folder)
        cfg.randomness = {'seed': seed}
        runner = Runner.from_cfg(cfg)
        runner.train()
        result.write_text(str(runner.message_hub.get_scalar('val/coco/bbox_mAP').current()))
    return float(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/accuracy'))
    parser.add_argument('--models', nargs='+', choices=MODELS, default=list(MODELS))
    parser.add_argument('--seeds', type=int, default=6)
    parser.add_argument('--start-epochs', type=int, default=8, help='for the common checkpoint, on the stock path')
    parser.add_argument('--epochs', type=int, default=3, help='for each run from there')
    args = parser.parse_args()

    rows = []
    for model in args.models:
        folder = args.work_dir / model
        start = train(configure(model, args.data, args.start_epochs, 0.012), folder / 'start', seed=0)
        scores: dict[str, list[float]] = {'stock': [], 'fast': []}
        for seed in range(1, args.seeds + 1):
            for path, found in scores.items():
                cfg = configure(model, args.data, args.epochs, 0.006)
                cfg.load_from = str(folder / 'start' / f'epoch_{args.start_epochs}.pth')
                if path == 'fast':
                    make_fast(cfg, Options('workers'))
                found.append(train(cfg, folder / f'{path}_{seed}', seed))
        stock = np.array(scores['stock'])
        fast = np.array(scores['fast'])
        low, high = stats.ttest_rel(fast, stock).confidence_interval(0.95)
        runs = ' | '.join(f'{each.mean():.3f} ({each.min():.3f} to {each.max():.3f})' for each in (stock, fast))
        rows.append(f'| {model} | {start:.3f} | {runs} | {(fast - stock).mean():+.4f} | {low:+.4f} to {high:+.4f} |')
    print('| Model | Start | Stock | --fast | Difference | 95% interval |\n|---|--:|--:|--:|--:|--:|', *rows, sep='\n')


if __name__ == '__main__':
    main()
