"""Whole training recipes, from the file to the model's input, on one thread."""

from __future__ import annotations

import functools
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmdet.registry import DATASETS, MODELS
from mmdet.utils import register_all_modules
from mmengine.dataset import COLLATE_FUNCTIONS
from mmengine.logging import MMLogger
from mmengine.runner import set_random_seed

from .._config import load_config
from .._shapes import CLASSES, write_shapes
from ._harness import Report, batches, isolated, milliseconds

RECIPES = {
    'RTMDet': ('mmdet::rtmdet/rtmdet_l_8xb32-300e_coco.py', 'rtmdet_recipe'),
    'RTMDet-Ins': ('mmdet::rtmdet/rtmdet-ins_l_8xb32-300e_coco.py', 'rtmdet_ins_recipe'),
    'YOLOX': ('mmdet::yolox/yolox_s_8xb8-300e_coco.py', 'yolox_recipe'),
}
_BATCH_SIZE = 8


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


def build(config: str, data: dict[str, Any]) -> tuple[Any, Callable[..., Any], Any]:
    """Return the training dataset, the collate and the preprocessor of a config, on other data."""
    register_all_modules()
    MMLogger.get_current_instance().setLevel('ERROR')
    cfg = load_config(config)
    dataset = cfg.train_dataloader.dataset
    dataset.get('dataset', dataset).update(data)
    collate = COLLATE_FUNCTIONS.get(cfg.train_dataloader.get('collate_fn', {'type': 'pseudo_collate'})['type'])
    # YOLOX's multi-scale step is left out on both sides: a short run sees too few of its sizes.
    preprocessor = {**cfg.model.data_preprocessor, 'batch_augments': None}
    if 'transforms' in preprocessor:
        preprocessor['transforms'] = [t for t in preprocessor['transforms'] if t['type'] != 'mmbatch.MultiScale']
    return DATASETS.build(dataset), collate, MODELS.build(preprocessor)


def _measure(config: str, data: dict[str, Any], seconds: float) -> dict[str, Any]:
    set_random_seed(0)
    dataset, collate, preprocessor = build(config, data)
    loader = batches(dataset, _BATCH_SIZE, collate, workers=0)
    boxes: list[np.ndarray] = []

    def step() -> None:
        samples: Any = preprocessor(next(loader), True)['data_samples']
        boxes.extend(sample.gt_instances.bboxes.numpy() for sample in samples)

    time = milliseconds(step, seconds, warm_up=6) / _BATCH_SIZE
    counts = [len(image) for image in boxes[6 * _BATCH_SIZE :]]
    sides = np.sqrt(
        np.concatenate([np.prod(image[:, 2:] - image[:, :2], axis=1) for image in boxes[6 * _BATCH_SIZE :]])
    )
    return {
        'ms an image': time,
        'images': len(counts),
        'mean boxes': float(np.mean(counts)),
        'boxes, quartiles': ' '.join(f'{value:.0f}' for value in np.percentile(counts, (25, 50, 75))),
        'box side, quartiles': ' '.join(f'{value:.0f}' for value in np.percentile(sides, (25, 50, 75))),
    }


def run(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as scratch:
        data = data_options(args.data, Path(scratch))
        rows = []
        for name, configs in RECIPES.items():
            # The stock path gets longer, to see a comparable number of images.
            stock, ours = (
                isolated(functools.partial(_measure, config, data, args.seconds * share))
                for config, share in zip(configs, (4, 1), strict=True)
            )
            rows += [
                {'recipe': f'{name}, stock', **stock},
                {'recipe': f'{name}, mmbatch', **ours, 'faster by': stock['ms an image'] / ours['ms an image']},
            ]
    note = f"Batches of {_BATCH_SIZE} from {args.data or 'drawn JPEGs'}. A box's side is the root of its area."
    yield Report('Recipes: file to model input, on one thread', rows, note)
