"""One run of ``mmbatch train`` on photos, from the start of its process to the last metric."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.config import Config

from . import _stand_in
from ._harness import Report
from ._photos import enlarged
from ._stock import chosen, data_options, recipe_config

_IMAGES = 32
_VALIDATION_SHARE = 0.25
_BATCH_SIZE = 8
_WORKERS = 2
_EPOCHS_FOR_A_SECOND = 5
"""What ``--seconds`` means here."""


def _split(data: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Write a file for training and one for validation, and return the arguments of their datasets."""
    root = Path(data['data_root'])
    coco = json.loads((root / data['ann_file']).read_bytes())
    held_out = round(len(coco['images']) * _VALIDATION_SHARE)
    for split, images in (('val', coco['images'][:held_out]), ('train', coco['images'][held_out:])):
        ids = {image['id'] for image in images}
        annotations = [each for each in coco['annotations'] if each['image_id'] in ids]
        (root / f'{split}.json').write_text(
            json.dumps({'info': {}, **coco, 'images': images, 'annotations': annotations})
        )
    return {split: {**data, 'ann_file': f'{split}.json'} for split in ('train', 'val')}


def _config(name: str, splits: dict[str, dict[str, Any]], epochs: int) -> Config:
    """The recipe's data, preprocessor and metric, around a stand-in for its model."""
    stock = recipe_config(name, splits['train'])
    stock.val_dataloader.dataset.update(splits['val'])
    stock.val_evaluator.update(ann_file=str(Path(splits['val']['data_root'], 'val.json')), metric='bbox')
    stock.train_dataloader.batch_size = _BATCH_SIZE
    for loader in (stock.train_dataloader, stock.val_dataloader):
        loader.update(num_workers=_WORKERS, persistent_workers=True, pin_memory=False)
    kept = ('default_scope', 'env_cfg', 'train_dataloader', 'val_dataloader', 'val_evaluator')
    settings = {
        **{key: stock[key] for key in kept},
        'custom_imports': {'imports': ['mmbatch', _stand_in.__name__]},
        'model': {'type': 'WaitingDetector', 'data_preprocessor': stock.model.data_preprocessor},
        'optim_wrapper': {'optimizer': {'type': 'SGD', 'lr': 0.01}},
        'train_cfg': {'by_epoch': True, 'max_epochs': epochs, 'val_interval': 1},
        'val_cfg': {},
        'default_hooks': {'checkpoint': None},
        'randomness': {'seed': 0},
    }
    return Config(settings)


def _train(cfg: Config, folder: Path, flags: list[str]) -> dict[str, Any]:
    """Return what ``StageTimer`` wrote."""
    cfg.custom_hooks = [{'type': 'StageTimer', 'launched': 0}]
    cfg.dump(folder / 'run.py')
    command = [sys.executable, '-m', 'mmbatch', 'train', str(folder / 'run.py'), '--work-dir', str(folder / 'work')]
    command += [*flags, '--cfg-options', f'custom_hooks.0.launched={time.time()}']
    done = subprocess.run(command, capture_output=True, text=True, errors='replace')
    if done.returncode:
        raise RuntimeError(f'{" ".join(command)} failed:\n{done.stderr}')
    return json.loads((folder / 'work' / 'stages.json').read_bytes())


def _rows(name: str, results: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    stock = results['stock']['seconds']
    stock_total = sum(stock.values())
    for path, result in results.items():
        seconds = result['seconds']
        total = sum(seconds.values())
        yield {
            'recipe': name,
            'path': path,
            'seconds': total,
            'times stock': stock_total / total,
            'after start-up': (stock_total - stock['start-up']) / (total - seconds['start-up']),
            **{stage: f'{each / total:.0%}' for stage, each in seconds.items()},
            'mAP': str(result['mAP']),
        }


def run(args: Namespace) -> Iterator[Report]:
    epochs = max(round(args.seconds * _EPOCHS_FOR_A_SECOND), 1)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        splits = _split(enlarged(data_options(args.data, scratch), scratch / 'photos', _IMAGES))
        for name in chosen(args.recipes, ('YOLOv8-s',)):
            cfg = _config(name, splits, epochs)
            paths = {'stock': [], '--fast': ['--fast'], '--fast --cache': ['--cache', str(scratch / name)]}
            rows += _rows(name, {path: _train(cfg, scratch, flags) for path, flags in paths.items()})
    held_out = round(_IMAGES * _VALIDATION_SHARE)
    note = (
        f'Elapsed time of {epochs} epochs on {_IMAGES - held_out} photos, each followed by validation on {held_out}, '
        f'with {_WORKERS} workers on {os.cpu_count()} cores. The cache starts empty. The model is a stand-in that '
        f'waits {_stand_in.TRAINING_SECONDS * 1e3:g} ms an image in training and '
        f'{_stand_in.PREDICTING_SECONDS * 1e3:g} ms in validation.'
    )
    yield Report('A whole run on photos of 12 megapixels', rows, note)
