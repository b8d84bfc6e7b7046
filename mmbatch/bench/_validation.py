"""Validation of photos of 12 megapixels, from the file to the model's input."""

from __future__ import annotations

import functools
import statistics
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
from mmengine.runner import Runner

from ..config import build_preprocessor, load_config, loader_settings
from ..config.convert import Options, make_fast
from ._harness import Report, isolated
from ._photos import enlarged
from ._stock import STOCK, chosen, data_options

_IMAGES = 8


class _Pass:
    """Goes through a config's validation set, one image a batch as most configs have it."""

    def __init__(self, cfg: Config) -> None:
        self._loader = Runner.build_dataloader({**loader_settings(cfg, 'val'), 'batch_size': 1, 'pin_memory': False})
        self._preprocessor = build_preprocessor(cfg)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self._preprocessor(batch, False) for batch in self._loader)

    def time(self) -> float:
        """Return the seconds for each image."""
        start = time.process_time()
        images = sum(1 for _ in self)
        return (time.process_time() - start) / images


def _difference(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    """The largest between the images. Anything else that differs is an error."""
    (mine,) = ours['data_samples']
    (other,) = theirs['data_samples']
    np.testing.assert_equal(mine.metainfo, other.metainfo)
    torch.testing.assert_close(mine.gt_instances.bboxes, other.gt_instances.bboxes, atol=0, rtol=0)
    return float((ours['inputs'] - theirs['inputs']).abs().max())


def _compare(name: str, data: dict[str, Any], cache: Path, seconds: float) -> list[dict[str, Any]]:
    paths = {'stock': None, '--fast': Options('workers'), '--fast --cache': Options('workers', cache=str(cache))}
    passes = {}
    for path, options in paths.items():
        cfg = load_config(STOCK[name])
        cfg.val_dataloader.dataset.update(data)
        if options is not None:
            make_fast(cfg, options)
        init_default_scope(cfg.default_scope)
        passes[path] = _Pass(cfg)
    passes['--fast'].time()  # The first pass of a process also imports and allocates.
    filling = passes['--fast --cache'].time()

    differences = dict.fromkeys(passes, 0.0)
    for batches in zip(*passes.values()):
        for path, batch in zip(passes, batches):
            differences[path] = max(differences[path], _difference(batch, batches[0]))
    turns: list[dict[str, float]] = []
    end = time.perf_counter() + seconds * len(passes)
    while not turns or time.perf_counter() < end:
        turns.append({path: each.time() for path, each in passes.items()})

    times = {path: statistics.fmean(turn[path] for turn in turns) for path in passes}
    times['--fast --cache, first pass'] = filling
    rows = [
        {'recipe': name, 'path': path, 'ms an image': each * 1e3, 'times stock': times['stock'] / each}
        for path, each in times.items()
    ]
    for row in rows[1 : len(passes)]:
        row['inputs differ by'] = f'{differences[str(row["path"])]:.0e}'
    return rows


def run(args: Namespace) -> Iterator[Report]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = enlarged(data_options(args.data, scratch), scratch / 'photos', _IMAGES)
        for name in chosen(args.recipes, ('YOLOv8-s', 'RTMDet', 'Mask-R-CNN')):
            rows += isolated(functools.partial(_compare, name, data, scratch / name, args.seconds))
    note = (
        f'CPU time in one process, on {_IMAGES} of {args.data or "the generated JPEGs"}, enlarged, with grain. '
        'Metainfo and boxes are equal. The inputs are normalised, and differ by the rounding of that.'
    )
    yield Report('Validation of 12-megapixel photos: file to model input, on one thread', rows, note)
