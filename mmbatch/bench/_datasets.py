"""The suites ``metric`` and ``start-up``, on a generated annotation file with the counts and the bulk of COCO's."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmdet import evaluation
from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope

from ..config import find_config
from ..config.convert import Options, make_fast
from ..config.data import expand_coco_folder
from ..datasets.metrics import CocoMetric
from ._harness import Report, Stopwatch, isolated
from ._stock import STOCK

_TRAINING_IMAGES = 118_287
_VALIDATION_IMAGES = 5000
_HEIGHT = 480
_WIDTH = 640
_CLASSES = tuple(f'class {number}' for number in range(80))
_OBJECTS_IN_AN_IMAGE = 7.27
_CROWD_SHARE = 0.01
_SHAPES = 2000  # Writing each object's outline anew would take longer than the benchmark.

_DETECTIONS = {'bbox': 100, 'segm': 20}
_FOUND_TIMES = 2  # How many detections lie near each object.


def _random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return boxes as x, y, width and height. About a third each are small, medium and large."""
    sides = np.exp(rng.uniform(np.log(10), np.log(300), (count, 1)))
    sizes = sides * rng.uniform(0.7, 1.4, (count, 2))
    corners = rng.random((count, 2)) * ((_WIDTH, _HEIGHT) - sizes)
    return np.hstack([corners, sizes]).round(2)


def _shape(rng: np.random.Generator, box: np.ndarray, is_crowd: bool) -> str:
    """Return the fields of an ellipse in ``box``, or of a crowd that fills it, as JSON without the braces."""
    x, y, width, height = box.tolist()
    segmentation: object
    if is_crowd:
        runs = [int(x) * _HEIGHT + int(y), *[int(height), _HEIGHT - int(height)] * int(width)][:-1]
        segmentation = dict(size=[_HEIGHT, _WIDTH], counts=[*runs, _HEIGHT * _WIDTH - sum(runs)])
    else:
        angles = np.linspace(0, 2 * np.pi, rng.integers(8, 45), endpoint=False)
        points = np.column_stack([x + width / 2 * (1 + np.cos(angles)), y + height / 2 * (1 + np.sin(angles))])
        segmentation = [points.round(2).ravel().tolist()]
    area = width * height * np.pi / 4
    fields = dict(segmentation=segmentation, area=area, iscrowd=int(is_crowd), bbox=box.tolist())
    return json.dumps(fields)[1:-1]


def _write_coco(path: Path, image_count: int) -> list[str]:
    """Write an annotation file whose ids count from 1, and return the file names of its images."""
    rng = np.random.default_rng(0)
    file_names = [f'{number:012d}.jpg' for number in range(image_count)]
    images = [dict(id=key, file_name=name, height=_HEIGHT, width=_WIDTH) for key, name in enumerate(file_names, 1)]
    categories = [dict(id=key, name=name) for key, name in enumerate(_CLASSES, 1)]
    shapes = [_shape(rng, box, is_crowd=rng.random() < _CROWD_SHARE) for box in _random_boxes(rng, _SHAPES)]

    count = round(image_count * _OBJECTS_IN_AN_IMAGE)
    choices = rng.integers(0, (len(shapes), image_count, len(_CLASSES)), (count, 3)).tolist()
    with path.open('w', encoding='utf-8') as file:
        head = json.dumps(dict(info={}, images=images, categories=categories))
        file.write(f'{head[:-1]}, "annotations": [')
        for number, (shape, image, label) in enumerate(choices):
            ids = f'"image_id": {image + 1}, "category_id": {label + 1}, "id": {number + 1}'
            file.write(f'{", " if number else ""}{{{shapes[shape]}, {ids}}}')
        file.write(']}')
    return file_names


def _predictions(rng: np.random.Generator, objects: list[dict], metric: str) -> dict[str, torch.Tensor]:
    """Return detections of which some are near an object and of its class. The others are anywhere, and score less."""
    count = _DETECTIONS[metric]
    boxes = _random_boxes(rng, count)
    labels = rng.integers(0, len(_CLASSES), count)
    scores = rng.uniform(0, 0.6, count)
    for row, entry in enumerate((objects * _FOUND_TIMES)[:count]):
        _, _, width, height = entry['bbox']
        boxes[row] = entry['bbox'] + rng.normal(0, 0.06, 4) * (width, height, width, height)
        labels[row] = entry['category_id'] - 1
        scores[row] += 0.3
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    found = dict(bboxes=torch.tensor(corners).float(), labels=torch.tensor(labels), scores=torch.tensor(scores).float())
    if metric == 'segm':
        masks = np.full((count, _HEIGHT, _WIDTH), 0, np.uint8)  # Not zeros(), whose first reader pays for the pages.
        for mask, (x, y, width, height) in zip(masks, boxes.tolist()):
            cv2.ellipse(mask, ((x + width / 2, y + height / 2), (width, height), 0), (1,), cv2.FILLED)
        found['masks'] = torch.from_numpy(masks.view(bool))
    return found


def _compare_metrics(ann_file: Path, metric: str) -> dict[str, Any]:
    processing = Stopwatch()
    evaluating = Stopwatch()
    with contextlib.redirect_stdout(io.StringIO()):
        sides = {'stock': evaluation.CocoMetric(str(ann_file), metric), 'ours': CocoMetric(str(ann_file), metric)}
        for each in sides.values():
            each.dataset_meta = dict(classes=_CLASSES)
        truth = sides['stock']._coco_api
        rng = np.random.default_rng(0)
        for image_id in truth.imgs:
            found = _predictions(rng, truth.imgToAnns[image_id], metric)
            sample = dict(img_id=image_id, ori_shape=(_HEIGHT, _WIDTH), pred_instances=found)
            for side, each in sides.items():
                processing.call(side, each.process, {}, [sample])
        metrics = {side: evaluating.call(side, each.evaluate, len(truth.imgs)) for side, each in sides.items()}

    seconds = {side: processing.seconds[side] + evaluating.seconds[side] for side in sides}
    return {
        'metric': metric,
        'detections an image': _DETECTIONS[metric],
        'stock s': seconds['stock'],
        'mmbatch s': seconds['ours'],
        'faster by': seconds['stock'] / seconds['ours'],
        'of which process s': ', '.join(f'{processing.seconds[side]:.2f}' for side in sides),
        'mAP': f'{metrics["ours"][f"coco/{metric}_mAP"]:.3f}',
        'equal metrics': metrics['ours'] == metrics['stock'],
    }


def metric(args: Namespace) -> Iterator[Report]:
    images = max(round(_VALIDATION_IMAGES * args.scale), 1)
    with tempfile.TemporaryDirectory() as folder:
        ann_file = Path(folder, 'val.json')
        _write_coco(ann_file, images)
        rows = [isolated(functools.partial(_compare_metrics, ann_file, kind)) for kind in _DETECTIONS]
    library = 'ultrafast-pycocotools' if find_spec('ultrafast_pycocotools') else 'pycocotools'
    note = f'CPU time of all threads, for the first validation, with {library}. The annotation file is read beforehand.'
    yield Report(f"COCO's metric on {images} generated images", rows, note)


class _Start(NamedTuple):
    """A way to build the training set: with which of ``--fast``, ``--cache`` and ``--data``."""

    name: str
    fast: bool = False
    cache: bool = False
    data: bool = False


_STARTS = (
    _Start('stock'),
    _Start('--fast', fast=True),
    _Start('--fast --cache, first', fast=True, cache=True),
    _Start('--fast --cache, second', fast=True, cache=True),
    _Start('--data, no image check', data=True),
    _Start('--data --cache, first', fast=True, cache=True, data=True),
    _Start('--data --cache, second', fast=True, cache=True, data=True),
)


def _write_data(root: Path, image_count: int) -> None:
    """Write a training set whose images are links to one grey JPEG. The first check of real ones takes longer."""
    grey = root / 'grey.jpg'
    cv2.imencode('.jpg', np.full((_HEIGHT, _WIDTH, 3), 128, np.uint8))[1].tofile(grey)
    (root / 'images').mkdir()
    for name in _write_coco(root / 'train.json', image_count):
        (root / 'images' / name).symlink_to(grey)


def _megabytes() -> dict[str, float]:
    """Return the sizes of this process's memory, by Linux's names for them."""
    fields = [line.split() for line in Path('/proc/self/status').read_text().splitlines()]
    return {field[0].rstrip(':'): int(field[1]) / 1024 for field in fields if field[-1] == 'kB'}


def _start(root: Path, case: _Start) -> dict[str, Any]:
    cfg = Config.fromfile(find_config(STOCK['Mask-R-CNN']))
    cfg.update(val_dataloader=None, val_evaluator=None, test_dataloader=None, test_evaluator=None)
    paths = dict(data_root=str(root), ann_file='train.json', data_prefix=dict(img='images'))
    cfg.train_dataloader.dataset.update(paths, metainfo=dict(classes=_CLASSES))
    cache = str(root / 'cache') if case.cache else None
    if case.fast:
        make_fast(cfg, Options('workers', cache=cache))

    with DefaultScope.overwrite_default_scope(cfg.default_scope), contextlib.redirect_stdout(io.StringIO()):
        before = _megabytes()
        start = time.perf_counter()
        if case.data:
            cfg.coco_folder = dict(root=str(root), check_images=case.cache)
            expand_coco_folder(cfg)
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
        seconds = time.perf_counter() - start
        after = _megabytes()
    return {
        'start': case.name,
        'images': len(dataset),
        'seconds': seconds,
        'MB in use': round(after['VmRSS'] - before['VmRSS']),
        'of which unshared': round(after['RssAnon'] - before['RssAnon']),
        'peak MB': round(after['VmHWM'] - before['VmRSS']),
    }


def start_up(args: Namespace) -> Iterator[Report]:
    for share in (0.1, 1):
        image_count = max(round(_TRAINING_IMAGES * args.scale * share), 1)
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            isolated(functools.partial(_write_data, root, image_count))
            megabytes = (root / 'train.json').stat().st_size / 1e6
            rows = [isolated(functools.partial(_start, root, case)) for case in _STARTS]
        stock = rows[0]
        for row in rows:
            row['faster by'] = stock['seconds'] / row['seconds']
        note = 'Each start is a forked process. Memory is resident, and what is mapped from the cache counts as in use.'
        yield Report(f"Mask R-CNN's training set, from a generated file of {megabytes:.0f} MB", rows, note)
