"""Building a training set of COCO's size, and of a tenth of that: the time, and the memory that stays in use."""

from __future__ import annotations

import contextlib
import functools
import io
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope

from ..config import find_config
from ..config.convert import Options, make_fast
from ._generated_coco import CLASSES, HEIGHT, WIDTH, write_coco
from ._harness import Report, isolated

_IMAGES = 118_287
_CONFIG = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'


class _Case(NamedTuple):
    name: str
    fast: bool = False
    cache: bool = False
    data: bool = False


_CASES = (
    _Case('stock'),
    _Case('--fast', fast=True),
    _Case('--fast --cache, first', fast=True, cache=True),
    _Case('--fast --cache, second', fast=True, cache=True),
    _Case('--data, no image check', data=True),
    _Case('--data --cache, first', fast=True, cache=True, data=True),
    _Case('--data --cache, second', fast=True, cache=True, data=True),
)


def _write_data(root: Path, image_count: int) -> None:
    """Each image is a link to one grey JPEG, so the first check of real ones takes longer."""
    grey = root / 'grey.jpg'
    cv2.imencode('.jpg', np.full((HEIGHT, WIDTH, 3), 128, np.uint8))[1].tofile(grey)
    (root / 'images').mkdir()
    for name in write_coco(root / 'train.json', image_count):
        (root / 'images' / name).symlink_to(grey)


def _megabytes() -> dict[str, float]:
    """Linux's figures for this process."""
    fields = [line.split() for line in Path('/proc/self/status').read_text().splitlines()]
    return {field[0].rstrip(':'): int(field[1]) / 1024 for field in fields if field[-1] == 'kB'}


def _start(root: Path, case: _Case) -> dict[str, Any]:
    from ..config.data import expand_coco_folder

    cfg = Config.fromfile(find_config(_CONFIG))
    cfg.update(val_dataloader=None, val_evaluator=None, test_dataloader=None, test_evaluator=None)
    paths = dict(data_root=str(root), ann_file='train.json', data_prefix=dict(img='images'))
    cfg.train_dataloader.dataset.update(paths, metainfo=dict(classes=CLASSES))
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
        'MB held': round(after['VmRSS'] - before['VmRSS']),
        'of which unshared': round(after['RssAnon'] - before['RssAnon']),
        'peak MB': round(after['VmHWM'] - before['VmRSS']),
    }


def run(args: Namespace) -> Iterator[Report]:
    import_module('mmbatch.datasets')  # Imports are no part of the time or the memory.
    for share in (0.1, 1):
        image_count = max(round(_IMAGES * args.scale * share), 1)
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            isolated(functools.partial(_write_data, root, image_count))
            megabytes = (root / 'train.json').stat().st_size / 1e6
            rows = [isolated(functools.partial(_start, root, case)) for case in _CASES]
        stock = rows[0]
        for row in rows:
            row['faster by'] = stock['seconds'] / row['seconds']
        note = 'Each start is a forked process. Memory is resident, and what is mapped from the cache counts as held.'
        yield Report(f"Mask R-CNN's training set, from a generated file of {megabytes:.0f} MB", rows, note)
