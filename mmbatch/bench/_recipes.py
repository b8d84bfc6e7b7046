"""Whole training recipes, from the file to the model's input, on one thread."""

from __future__ import annotations

import functools
import itertools
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmdet.registry import DATASETS, MODELS
from mmdet.utils import register_all_modules
from mmengine.dataset import COLLATE_FUNCTIONS
from mmengine.logging import MessageHub
from mmengine.runner import set_random_seed

from .._shapes import CLASSES, write_shapes
from ..config import load_config
from ._harness import Report, batches, isolated

RECIPES = {
    'RTMDet': ('mmdet::rtmdet/rtmdet_l_8xb32-300e_coco.py', 'rtmdet_recipe'),
    'RTMDet-Ins': ('mmdet::rtmdet/rtmdet-ins_l_8xb32-300e_coco.py', 'rtmdet_ins_recipe'),
    'YOLOX': ('mmdet::yolox/yolox_s_8xb8-300e_coco.py', 'yolox_recipe'),
}


def data_options(folder: Path | None, scratch: Path) -> dict[str, Any]:
    """Return the arguments of a ``CocoDataset`` for ``folder``, or for JPEGs drawn into ``scratch``."""
    options: dict[str, Any] = {'data_prefix': {'img': 'images/'}, 'ann_file': 'instances.json'}
    if folder is None:
        path = write_shapes(scratch, 'instances', 32, size=(480, 640), objects=(2, 12), object_size=(24, 240))
        rng = np.random.default_rng(0)
        for file in (scratch / 'images').iterdir():  # Grain makes them as slow to decode as photographs.
            image: Any = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR)
            cv2.imencode('.jpg', cv2.add(image, rng.integers(0, 24, image.shape, np.uint8)))[1].tofile(
                file.with_suffix('.jpg')
            )
        path.write_text(path.read_text().replace('.png', '.jpg'))
        options['metainfo'] = {'classes': CLASSES}
    return {**options, 'data_root': str((folder or scratch).resolve())}


def build(config: str, data: dict[str, Any], multi_scale: bool = True) -> tuple[Any, Callable[..., Any], Any]:
    """Return the training dataset, the collate and the preprocessor of a config, on other data."""
    register_all_modules()
    cfg = load_config(config)
    dataset = cfg.train_dataloader.dataset
    dataset.get('dataset', dataset).update(data)
    collate = COLLATE_FUNCTIONS.get(cfg.train_dataloader.get('collate_fn', {'type': 'pseudo_collate'})['type'])
    preprocessor = cfg.model.data_preprocessor
    for steps in (preprocessor.get('batch_augments'), preprocessor.get('transforms')):
        if steps and 'interval' in steps[-1]:  # YOLOX's multi-scale step.
            steps[-1].interval = 1  # It costs the same, and a short run sees all its sizes.
            if not multi_scale:
                steps.pop()
    return DATASETS.build(dataset), collate, MODELS.build(preprocessor)


class _Run:
    """One side of a comparison. It keeps the boxes that the model would get."""

    def __init__(self, config: str, data: dict[str, Any], multi_scale: bool) -> None:
        dataset, collate, self._preprocessor = build(config, data, multi_scale)
        self._loader = batches(dataset, load_config(config).train_dataloader.batch_size, collate, workers=0)
        self.boxes: list[np.ndarray] = []
        self.seconds = 0.0
        self._iterations = itertools.count()
        self.advance(64)  # Fill the caches.
        self.boxes, self.seconds = [], 0.0

    def advance(self, images: int) -> None:
        start, goal = time.perf_counter(), len(self.boxes) + images
        while len(self.boxes) < goal:
            MessageHub.get_current_instance().update_info('iter', next(self._iterations))
            samples = self._preprocessor(next(self._loader), True)['data_samples']
            self.boxes += [sample.gt_instances.bboxes.numpy() for sample in samples]
        self.seconds += time.perf_counter() - start

    def row(self) -> dict[str, Any]:
        counts, boxes = [len(image) for image in self.boxes], np.concatenate(self.boxes)
        sides = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
        return {
            'ms an image': self.seconds / len(counts) * 1e3,
            'images': len(counts),
            'mean boxes': float(np.mean(counts)),
            'boxes, quartiles': ' '.join(f'{value:.0f}' for value in np.percentile(counts, (25, 50, 75))),
            'box side, quartiles': ' '.join(f'{value:.0f}' for value in np.percentile(sides, (25, 50, 75))),
        }


def _compare(name: str, multi_scale: bool, data: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    set_random_seed(0)
    stock, ours = (_Run(config, data, multi_scale) for config in RECIPES[name])
    name += '' if multi_scale else ' at one size'
    while not ours.boxes or ours.seconds < seconds:  # In turns, so that a slow spell of the machine hits both.
        stock.advance(64)
        ours.advance(64)
    return [
        {'recipe': f'{name}, stock', **stock.row()},
        {'recipe': f'{name}, mmbatch', **ours.row(), 'faster by': stock.seconds / ours.seconds},
    ]


def run(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as scratch:
        data = data_options(args.data, Path(scratch))
        cases = [*((name, True) for name in RECIPES), ('YOLOX', False)]
        rows = [row for case in cases for row in isolated(functools.partial(_compare, *case, data, args.seconds))]
    note = f"Each recipe's own batch size, on {args.data or 'drawn JPEGs'}. A box's side is the root of its area."
    yield Report('Recipes: file to model input, on one thread', rows, note)
