"""Whole training recipes, from the file to the model's input, on one thread."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.config import Config
from mmengine.logging import MessageHub
from mmengine.registry import init_default_scope
from mmengine.runner import set_random_seed

from ..config import build_loader, build_preprocessor
from ..config.convert import Options
from ..structures import as_array
from ._harness import Report, batches, isolated, milliseconds
from ._stock import chosen, data_options, recipe_config
from ._straight_line import straight_line_batches

WITHOUT_KERNELS = '--fast, by OpenCV'
_TURN = 32  # Images.


def build(config: str, data: dict[str, Any]) -> tuple[Any, Callable[..., Any], Any]:
    """Return the training dataset, the collate and the preprocessor of a config, on other data."""
    return _parts(recipe_config(config, data))


def _parts(cfg: Config) -> tuple[Any, Callable[..., Any], Any]:
    init_default_scope(cfg.default_scope)
    with contextlib.redirect_stdout(None):  # pycocotools reports its progress.
        loader = build_loader(cfg)
    return loader.dataset, loader.collate_fn, build_preprocessor(cfg)


class Run:
    """One side of a comparison. Its ``batches`` give the model's images, or None, and the boxes of each image."""

    def __init__(self, batches: Iterator[tuple[Any, list[np.ndarray]]], warm_up: int = 2 * _TURN) -> None:
        self._batches = batches
        self._reset()
        self.advance(warm_up)  # Fill the caches.
        self._reset()

    def _reset(self) -> None:
        self.seconds = 0.0
        self.boxes: list[np.ndarray] = []
        self.sizes: list[int] = []
        """For each batch, how many values the model gets for one image."""
        self._sharpness: list[float] = []

    @classmethod
    def of(cls, cfg: Config, warm_up: int | None = None, jit: bool = True) -> Run:
        if warm_up is None:  # Our mosaics load partners during their first batches, and stock only fills its caches.
            warm_up = (8 if 'mmbatch.Fused' in repr(cfg.train_dataloader) else 2) * _TURN
        return cls(_model_inputs(*_parts(cfg), cfg.train_dataloader.batch_size, jit), warm_up)

    def advance(self, count: int) -> None:
        """Make ``count`` images or a few more."""
        goal = len(self.boxes) + count
        while len(self.boxes) < goal:
            start = time.process_time()
            images, boxes = next(self._batches)
            self.seconds += time.process_time() - start
            self.boxes += boxes
            if images is not None:
                self.sizes.append(images[0].size)
                self._sharpness += map(_sharpness, images)
            del images  # A trainer lets go of a batch before it asks for the next.

    @property
    def milliseconds(self) -> float:
        return self.seconds / len(self.boxes) * 1e3

    @property
    def sharpness(self) -> float | None:
        """The mean absolute Laplacian of the green channel."""
        return float(np.mean(self._sharpness)) if self._sharpness else None

    def statistics(self) -> dict[str, Any]:
        boxes = np.concatenate(self.boxes)
        sides = np.percentile(np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)), (25, 50, 75))
        return {
            'images': len(self.boxes),
            'mean boxes': len(boxes) / len(self.boxes),
            'box side, quartiles': ' '.join(f'{value:.0f}' for value in sides),
        }


def _sharpness(image: np.ndarray) -> float:
    green = image[1]
    return cv2.norm(cv2.Laplacian(green, -1), cv2.NORM_L1) / green.size


def _model_inputs(
    dataset: Any, collate: Callable[..., Any], preprocessor: Any, batch_size: int, jit: bool
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    loader = batches(dataset, batch_size, collate, workers=0)
    for iteration in itertools.count():
        os.environ['MMBATCH_JIT'] = str(int(jit))
        MessageHub.get_current_instance().update_info('iter', iteration)
        yield _images_and_boxes(preprocessor(next(loader), True))


def _images_and_boxes(batch: dict[str, Any]) -> tuple[np.ndarray, list[np.ndarray]]:
    images = batch['inputs'].numpy()
    targets = batch['data_samples']
    if isinstance(targets, list):
        return images, [as_array(sample.gt_instances.bboxes) for sample in targets]
    rows = as_array(targets['bboxes_labels'] if isinstance(targets, dict) else targets)
    return images, [rows[rows[:, 0] == index, 2:] for index in range(len(images))]


def race(name: str, runs: dict[str, Run], seconds: float, turn: int = _TURN) -> list[dict[str, Any]]:
    """Return a row for each run, of which the first is the peer. They take turns, so that a slow spell hits all."""
    peer = next(iter(runs.values()))
    while peer.seconds < seconds:
        for run in runs.values():
            run.advance(turn)
    rows = []
    for path, run in runs.items():
        row = {'recipe': name, 'path': path, 'ms an image': run.milliseconds}
        row['faster by'] = peer.milliseconds / run.milliseconds
        if run.sharpness and peer.sharpness:
            row['sharpness'] = run.sharpness / peer.sharpness
        rows.append({**row, **run.statistics()})
    return rows


def _floor(folder: Path, values: int) -> float:
    """Return the milliseconds to decode one image, and to write ``values`` floats into memory that isn't cached."""
    files = [np.fromfile(path, np.uint8) for path in sorted(folder.glob('*.jpg'))[:_TURN]]
    pixels = torch.ones(8, values, dtype=torch.uint8)
    floats = torch.empty(8, values)
    decoding = milliseconds(lambda: [cv2.imdecode(file, cv2.IMREAD_COLOR) is None for file in files], 0, warm_up=1)
    return decoding / max(len(files), 1) + milliseconds(lambda: floats.copy_(pixels), 0.1) / len(pixels)


def _compare(name: str, data: dict[str, Any], scratch: Path, seconds: float) -> list[dict[str, Any]]:
    set_random_seed(0)
    paths = {'stock': None, '--fast': Options('workers')}
    if name in ('RTMDet', 'YOLOv8-s'):
        paths['--fast --cache'] = Options('workers', cache=str(scratch / 'cache'))
    if name in ('RTMDet', 'RTMDet-Ins', 'YOLOX'):
        paths['--to device'] = Options('device')
    runs = {path: Run.of(recipe_config(name, data, options)) for path, options in paths.items()}
    runs[WITHOUT_KERNELS] = Run.of(recipe_config(name, data, paths['--fast']), jit=False)
    if name == 'YOLOv8-s':
        runs.update(_yolov8_peers(data, scratch))
    rows = race(name, runs, seconds)
    rows[1]['floor'] = _floor(Path(data['data_root'], 'images'), int(np.mean(runs['--fast'].sizes)))
    if name == 'YOLOv8-s':
        variants = {'rebalanced': {'rebalanced': True}}
        if find_spec('albumentations'):
            variants['with Albu'] = {'albu': True}
        for variant, changes in variants.items():
            runs = {path: Run.of(recipe_config(name, data, options, **changes)) for path, options in paths.items()}
            rows += race(f'{name} {variant}', runs, seconds)
    return rows


def _yolov8_peers(data: dict[str, Any], scratch: Path) -> Iterator[tuple[str, Run]]:
    os.environ['MMBATCH_JIT'] = '1'
    dataset, _, _ = build('YOLOv8-s', data)
    yield 'straight line', Run(straight_line_batches(dataset, from_memory=False))
    yield 'straight line, from memory', Run(straight_line_batches(dataset, from_memory=True))
    if find_spec('ultralytics'):
        from ._ultralytics import ultralytics_batches

        for path, its_batches in ultralytics_batches(data, scratch):
            yield path, Run(its_batches, 8 * _TURN)


def run(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = data_options(args.data, scratch)
        jobs = (functools.partial(_compare, name, data, scratch, args.seconds) for name in chosen(args.recipes))
        rows = [row for job in jobs for row in isolated(job)]
    note = (
        f"CPU time, at each recipe's own batch size, on {args.data or 'drawn JPEGs'}. mmyolo's run without their Albu "
        'step, unless the name says so. The floor is one decode and one write of the output. Sharpness is in times '
        "stock's. A box's side is the root of its area."
    )
    yield Report('Recipes: file to model input, on one thread', rows, note)
