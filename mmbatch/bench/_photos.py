"""The suites ``photos`` and ``validation``: photos of 12 megapixels, from the file to the model's input."""

from __future__ import annotations

import functools
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmengine.runner import Runner, set_random_seed

from ..config import build_preprocessor, load_config, loader_settings
from ._data import data_options, enlarged, image_folder, settle
from ._harness import Report, in_turns, isolated, peak_megabytes
from ._recipes import Side, race, sides_of
from ._stock import FAST, NO_CACHE, PATHS, STOCK, chosen, converted, preload, recipe_config

_TRAINING_IMAGES = 24
_VALIDATION_IMAGES = 8


def _compare_training(name: str, cfg: Config, seconds: float) -> list[dict[str, Any]]:
    set_random_seed(0)
    return race(name, sides_of(cfg), seconds)


def _start_side(cfg: Config, path: str) -> None:
    set_random_seed(0)
    Side.of(cfg, image_cache=path == FAST)


def photos(args: Namespace) -> Iterator[Report]:
    names = chosen(args.recipes, ('YOLOv8-s',))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        data = enlarged(data_options(args.data, Path(folder)), Path(folder, 'photos'), _TRAINING_IMAGES)
        megabytes = np.mean([file.stat().st_size for file in image_folder(data).iterdir()]) / 1e6
        preload(names)  # Imports are no part of the memory that a path needs.
        settle(folder)
        for name in names:
            cfg = recipe_config(name, data)
            for row in isolated(functools.partial(_compare_training, name, cfg, args.seconds)):
                peak = peak_megabytes(functools.partial(_start_side, converted(cfg, PATHS[row['path']]), row['path']))
                rows.append({**row, 'peak MB': round(peak)})
    note = (
        f'CPU time, on {_TRAINING_IMAGES} of {args.data or "the drawn JPEGs"}, enlarged, with grain: '
        f'{megabytes:.1f} MB a file. {FAST} has seen each image before.'
    )
    yield Report('Photos of 12 megapixels: file to model input, on one thread', rows, note)


class _Validation:
    """Goes through a config's validation set, one image a batch as most configs have it."""

    def __init__(self, cfg: Config) -> None:
        init_default_scope(cfg.default_scope)
        self._loader = Runner.build_dataloader({**loader_settings(cfg, 'val'), 'batch_size': 1, 'pin_memory': False})
        self._preprocessor = build_preprocessor(cfg)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self._preprocessor(batch, False) for batch in self._loader)

    def run(self) -> int:
        """Make every input, and return how many there are."""
        return sum(1 for _ in self)


def _difference(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    """Return the largest difference between two inputs. Raise if their boxes or their metainfo differ."""
    (mine,) = ours['data_samples']
    (other,) = theirs['data_samples']
    np.testing.assert_equal(mine.metainfo, other.metainfo)
    torch.testing.assert_close(mine.gt_instances.bboxes, other.gt_instances.bboxes, atol=0, rtol=0)
    return float((ours['inputs'] - theirs['inputs']).abs().max())


def _compare_validation(name: str, data: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    cfg = load_config(STOCK[name])
    cfg.val_dataloader.dataset.update(data)
    sides = {path: _Validation(converted(cfg, options)) for path, options in PATHS.items()}
    count = sides[NO_CACHE].run()  # The first pass of a process also imports and allocates.
    start = time.process_time()
    sides[FAST].run()
    filling = (time.process_time() - start) * 1e3

    differences = dict.fromkeys(sides, 0.0)
    for batches in zip(*sides.values()):
        for path, batch in zip(sides, batches):
            differences[path] = max(differences[path], _difference(batch, batches[0]))
    times = in_turns({path: side.run for path, side in sides.items()}, seconds, turn=1)
    times[f'{FAST}, first pass'] = filling
    rows = []
    for path, each in times.items():
        row = {'recipe': name, 'path': path, 'ms an image': each / count, 'times stock': times['stock'] / each}
        if path in (FAST, NO_CACHE):
            row['inputs differ by'] = f'{differences[path]:.0e}'
        rows.append(row)
    return rows


def validation(args: Namespace) -> Iterator[Report]:
    names = chosen(args.recipes, ('YOLOv8-s', 'RTMDet', 'Mask-R-CNN'))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        data = enlarged(data_options(args.data, Path(folder)), Path(folder, 'photos'), _VALIDATION_IMAGES)
        preload(names)
        settle(folder)
        for name in names:
            rows += isolated(functools.partial(_compare_validation, name, data, args.seconds))
    note = (
        f'CPU time in one process, on {_VALIDATION_IMAGES} of {args.data or "the drawn JPEGs"}, enlarged, with grain. '
        'Metainfo and boxes are equal. The inputs are normalised, and differ by the rounding of that.'
    )
    yield Report('Validation of 12-megapixel photos: file to model input, on one thread', rows, note)
