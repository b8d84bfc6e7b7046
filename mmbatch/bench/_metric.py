"""``mmbatch.CocoMetric`` beside mmdet's, on as many images as COCO's validation set has."""

from __future__ import annotations

import contextlib
import functools
import io
import tempfile
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from ._generated_coco import CLASSES, HEIGHT, WIDTH, random_boxes, write_coco
from ._harness import Report, isolated

_IMAGES = 5000
_DETECTIONS = {'bbox': 100, 'segm': 20}
_FOUND_TIMES = 2  # How many detections lie near each object.


def _predictions(rng: np.random.Generator, objects: list[dict], metric: str) -> dict[str, torch.Tensor]:
    """Some are near an object and of its class. The others are anywhere, and score less."""
    count = _DETECTIONS[metric]
    boxes = random_boxes(rng, count)
    labels = rng.integers(0, len(CLASSES), count)
    scores = rng.uniform(0, 0.6, count)
    for row, entry in enumerate((objects * _FOUND_TIMES)[:count]):
        _, _, width, height = entry['bbox']
        boxes[row] = entry['bbox'] + rng.normal(0, 0.06, 4) * (width, height, width, height)
        labels[row] = entry['category_id'] - 1
        scores[row] += 0.3
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    found = dict(bboxes=torch.tensor(corners).float(), labels=torch.tensor(labels), scores=torch.tensor(scores).float())
    if metric == 'segm':
        masks = np.full((count, HEIGHT, WIDTH), 0, np.uint8)  # Not zeros(), whose first reader pays for the pages.
        for mask, (x, y, width, height) in zip(masks, boxes.tolist()):
            cv2.ellipse(mask, ((x + width / 2, y + height / 2), (width, height), 0), (1,), cv2.FILLED)
        found['masks'] = torch.from_numpy(masks.view(bool))
    return found


def _measure(ann_file: Path, metric: str) -> dict[str, Any]:
    from mmdet import evaluation

    from ..datasets.metrics import CocoMetric

    spent: Counter[tuple[str, str]] = Counter()

    def timed(side: str, stage: str, function: Callable[..., Any], *args: Any) -> Any:
        start = time.process_time_ns()
        result = function(*args)
        spent[side, stage] += time.process_time_ns() - start
        return result

    with contextlib.redirect_stdout(io.StringIO()):
        sides = {'stock': evaluation.CocoMetric(str(ann_file), metric), 'ours': CocoMetric(str(ann_file), metric)}
        for each in sides.values():
            each.dataset_meta = dict(classes=CLASSES)
        truth = sides['stock']._coco_api
        rng = np.random.default_rng(0)
        for image_id in truth.imgs:
            found = _predictions(rng, truth.imgToAnns[image_id], metric)
            sample = dict(img_id=image_id, ori_shape=(HEIGHT, WIDTH), pred_instances=found)
            for side, each in sides.items():
                timed(side, 'process', each.process, {}, [sample])
        figures = {side: timed(side, 'evaluate', each.evaluate, len(truth.imgs)) for side, each in sides.items()}

    seconds = {side: (spent[side, 'process'] + spent[side, 'evaluate']) / 1e9 for side in sides}
    return {
        'metric': metric,
        'detections an image': _DETECTIONS[metric],
        'stock s': seconds['stock'],
        'mmbatch s': seconds['ours'],
        'faster by': seconds['stock'] / seconds['ours'],
        'of which process s': ', '.join(f'{spent[side, "process"] / 1e9:.2f}' for side in sides),
        'mAP': f'{figures["ours"][f"coco/{metric}_mAP"]:.3f}',
        'equal figures': figures['ours'] == figures['stock'],
    }


def run(args: Namespace) -> Iterator[Report]:
    images = max(round(_IMAGES * args.scale), 1)
    with tempfile.TemporaryDirectory() as folder:
        ann_file = Path(folder, 'val.json')
        write_coco(ann_file, images)
        rows = [isolated(functools.partial(_measure, ann_file, metric)) for metric in _DETECTIONS]
    library = 'ultrafast-pycocotools' if find_spec('ultrafast_pycocotools') else 'pycocotools'
    note = f'CPU time of all threads, for the first validation, with {library}. The annotation file is read beforehand.'
    yield Report(f"COCO's metric on {images} generated images", rows, note)
