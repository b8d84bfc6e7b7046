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
from ..convert import Options
from ..structures import as_array
from ._harness import Report, batches, isolated, milliseconds
from ._stock import chosen, data_options, recipe_config

WITHOUT_NUMBA = '--fast, without numba'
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
    """One side of a comparison. ``step`` makes a batch, and returns the boxes of each of its images."""

    def __init__(self, step: Callable[[], list[np.ndarray]], warm_up: int = 2 * _TURN) -> None:
        self._step = step
        self.sizes: list[int] = []
        """For each batch, how many values the model gets for one image."""
        self.boxes: list[np.ndarray] = []
        self.seconds = 0.0
        self.advance(warm_up)  # Fill the caches.
        self.boxes, self.seconds = [], 0.0

    @classmethod
    def of(cls, cfg: Config, warm_up: int = 2 * _TURN, jit: bool = True) -> Run:
        dataset, collate, preprocessor = _parts(cfg)
        loader, iterations = batches(dataset, cfg.train_dataloader.batch_size, collate, workers=0), itertools.count()

        sizes: list[int] = []

        def step() -> list[np.ndarray]:
            os.environ['MMBATCH_JIT'] = str(int(jit))
            MessageHub.get_current_instance().update_info('iter', next(iterations))
            batch = preprocessor(next(loader), True)
            targets = batch['data_samples']
            sizes.append(batch['inputs'][0].numel())
            if isinstance(targets, list):
                return [as_array(sample.gt_instances.bboxes) for sample in targets]
            rows = as_array(targets['bboxes_labels'] if isinstance(targets, dict) else targets)
            return [rows[rows[:, 0] == index, 2:] for index in range(len(batch['inputs']))]

        run = cls(step, warm_up)
        run.sizes = sizes
        return run

    def advance(self, images: int) -> None:
        start, goal = time.process_time(), len(self.boxes) + images
        while len(self.boxes) < goal:
            self.boxes += self._step()
        self.seconds += time.process_time() - start

    @property
    def milliseconds(self) -> float:
        return self.seconds / len(self.boxes) * 1e3

    def statistics(self) -> dict[str, Any]:
        boxes = np.concatenate(self.boxes)
        sides = np.percentile(np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)), (25, 50, 75))
        return {
            'images': len(self.boxes),
            'mean boxes': len(boxes) / len(self.boxes),
            'box side, quartiles': ' '.join(f'{value:.0f}' for value in sides),
        }


def race(name: str, runs: dict[str, Run], seconds: float, turn: int = _TURN) -> list[dict[str, Any]]:
    """Return a row for each run, of which the first is the peer. They take turns, so that a slow spell hits all."""
    peer = next(iter(runs.values()))
    while peer.seconds < seconds:
        for run in runs.values():
            run.advance(turn)
    return [
        {
            'recipe': name,
            'path': path,
            'ms an image': run.milliseconds,
            'faster by': peer.milliseconds / run.milliseconds,
            **run.statistics(),
        }
        for path, run in runs.items()
    ]


def _floor(folder: Path, values: int) -> float:
    """Return the milliseconds to decode one image, and to write ``values`` floats into memory that isn't cached."""
    files = [np.fromfile(path, np.uint8) for path in sorted(folder.glob('*.jpg'))[:_TURN]]
    pixels, floats = torch.ones(8, values, dtype=torch.uint8), torch.empty(8, values)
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
    if find_spec('numba'):
        runs[WITHOUT_NUMBA] = Run.of(recipe_config(name, data, paths['--fast']), jit=False)
    if name == 'YOLOv8-s' and find_spec('ultralytics'):
        from ._ultralytics import ultralytics_steps

        runs.update({path: Run(step, 8 * _TURN) for path, step in ultralytics_steps(data, scratch).items()})
    rows = race(name, runs, seconds)
    rows[1]['floor'] = _floor(Path(data['data_root'], 'images'), int(np.mean(runs['--fast'].sizes)))
    return rows


def run(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = data_options(args.data, scratch)
        jobs = (functools.partial(_compare, name, data, scratch, args.seconds) for name in chosen(args.recipes))
        rows = [row for job in jobs for row in isolated(job)]
    albu = 'with' if find_spec('albumentations') else 'without'
    note = (
        f"CPU time, at each recipe's own batch size, on {args.data or 'drawn JPEGs'}. mmyolo's run {albu} their "
        "Albu step. The floor is one decode and one write of the output. A box's side is the root of its area."
    )
    yield Report('Recipes: file to model input, on one thread', rows, note)
