"""The suite ``recipes``: whole training recipes, from the file to the model's input, on one thread."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import os
import re
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine.config import Config
from mmengine.logging import MessageHub
from mmengine.runner import set_random_seed

from .._utils import InputError
from ..config.convert import Options
from ..lazy.backends import load_kernels
from ..structures import as_array
from ._data import copied, data_options, image_folder, read_labels, settle
from ._harness import Report, active_kernels, batches, conversion_milliseconds, in_turns, isolated
from ._stock import (
    FAST,
    NO_CACHE,
    ON_DEVICE,
    PATHS,
    POSE,
    POSE_LABELS,
    converted,
    preload,
    recipe_config,
    training_parts,
    with_pose,
)

_JIT = 'MMBATCH_JIT'
_IN_DETAIL = ('YOLOv8-s', 'RTMDet', 'Faster-R-CNN')  # These also run on other kernels, and on a large set.
_ALSO_ON_DEVICE = ('RTMDet', 'RTMDet-Ins', 'YOLOX')
_TIMES_THE_PROCESSORS_CACHE = 10
_USUAL_CACHE_BYTES = 32 << 20

# Images that a side makes before it is timed.
_LEAST_WARM_UP = 16
_TO_FILL_MIXING_CACHES = 64  # Cached mosaics, and those on a device, keep 40 images.
_TO_GATHER_PARTNERS = 256  # Our mosaics load partners during a worker's first batches.

_TURNS = 4
_SHARE_OF_STOCKS_TIME = 0.5  # The other sides are faster, and make more images than stock even so.


@contextlib.contextmanager
def _with_kernels(jit: str | None) -> Iterator[None]:
    """Set ``MMBATCH_JIT`` for a while. With None, the user's choice stays."""
    users = os.environ.get(_JIT, '1')
    os.environ[_JIT] = jit or users
    try:
        yield
    finally:
        os.environ[_JIT] = users


def _warm_up(cfg: Config) -> int:
    """Return how many images a recipe makes before it runs at its steady speed."""
    steps = repr([cfg.train_dataloader, cfg.model.data_preprocessor])
    if not re.search('Mosaic|MixUp|CopyPaste', steps):
        return _LEAST_WARM_UP
    if 'mmbatch.Fused' in steps:
        return _TO_GATHER_PARTNERS
    return _TO_FILL_MIXING_CACHES if re.search('[Cc]ached|mmbatch', steps) else _LEAST_WARM_UP


class Side:
    """One side of a comparison, which times its batches and keeps statistics of them.

    Args:
        batches: Each gives the model's images, or None, and the boxes of each image.
        warm_up: How many images are made at once, and are not counted.
        jit: The value of ``MMBATCH_JIT`` for this side, or None for the user's.
    """

    def __init__(self, batches: Iterator[tuple[Any, list[np.ndarray]]], warm_up: int, jit: str | None = None) -> None:
        self._batches = batches
        self._jit = jit
        self.seconds = 0.0
        self.boxes: list[np.ndarray] = []
        self.shapes: list[tuple[int, ...]] = []
        self._sharpness: list[float] = []
        with _with_kernels(jit):
            while warm_up > 0:
                warm_up -= len(next(batches)[1])

    @classmethod
    def of(cls, cfg: Config, jit: str | None = None, image_cache: bool = False) -> Side:
        """Return the side that runs a config. With ``image_cache``, it has seen each image before it is timed."""
        dataset, collate, preprocessor = training_parts(cfg)
        warm_up = max(_warm_up(cfg), len(dataset) if image_cache else 0)
        loader = batches(dataset, cfg.train_dataloader.batch_size, collate, workers=0)
        return cls(_model_inputs(loader, preprocessor), warm_up, jit)

    def run_until(self, seconds: float) -> None:
        """Make batches until this side has had so much CPU time in all."""
        with _with_kernels(self._jit):
            while not self.boxes or self.seconds < seconds:
                start = time.process_time()
                images, boxes = next(self._batches)
                self.seconds += time.process_time() - start
                self.boxes += boxes
                if images is not None:
                    self.shapes.append(images.shape)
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


def _model_inputs(loader: Iterator[Any], preprocessor: Any) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    for iteration in itertools.count():
        MessageHub.get_current_instance().update_info('iter', iteration)
        yield _images_and_boxes(preprocessor(next(loader), True))


def _images_and_boxes(batch: dict[str, Any]) -> tuple[np.ndarray, list[np.ndarray]]:
    images = batch['inputs'].numpy()
    targets = batch['data_samples']
    if isinstance(targets, list):
        return images, [as_array(sample.gt_instances.bboxes) for sample in targets]
    rows = as_array(targets['bboxes_labels'] if isinstance(targets, dict) else targets)
    return images, [rows[rows[:, 0] == index, 2:] for index in range(len(images))]


def sides_of(cfg: Config) -> dict[str, Side]:
    """Return a side for each of ``PATHS``, given the stock config."""
    return {path: Side.of(converted(cfg, options), image_cache=path == FAST) for path, options in PATHS.items()}


def race(name: str, sides: dict[str, Side], seconds: float) -> list[dict[str, Any]]:
    """Return a row for each side, of which the first is stock. They take turns, so that a slow spell hits all."""
    stock, *others = sides.values()
    gc.freeze()  # A full collection would charge one side for the objects of all.
    for turn in range(1, _TURNS + 1):
        stock.run_until(seconds * turn / _TURNS)
        for side in others:
            side.run_until(stock.seconds * _SHARE_OF_STOCKS_TIME)
    rows = []
    for path, side in sides.items():
        row = {'recipe': name, 'path': path, 'ms an image': side.milliseconds}
        row['faster by'] = stock.milliseconds / side.milliseconds
        if side.sharpness and stock.sharpness:
            row['sharpness'] = side.sharpness / stock.sharpness
        rows.append({**row, **side.statistics()})
    return rows


def _floors(data: dict[str, Any], side: Side) -> dict[str, float]:
    """Return the least milliseconds for an image of ``side``: a conversion to float, and without the cache a decode."""
    files = [np.fromfile(image_folder(data) / each['file_name'], np.uint8) for each in read_labels(data)['images'][:32]]
    next_file = itertools.cycle(files).__next__
    decoding = in_turns({'decode': lambda: cv2.imdecode(next_file(), cv2.IMREAD_COLOR)}, 0, len(files))['decode']
    shape = np.mean(side.shapes, axis=0).round().astype(int).tolist()
    converting = conversion_milliseconds(shape) / shape[0]
    return {FAST: converting, NO_CACHE: decoding + converting}


def _other_kernels() -> dict[str, str]:
    """Return the name of each side that runs on other kernels, with its ``MMBATCH_JIT``, and compile those kernels."""
    choices = {}
    with contextlib.suppress(InputError), _with_kernels('avx2'):  # The processor may lack AVX2.
        if active_kernels():
            load_kernels()
            choices['AVX2'] = 'avx2'
    return {**choices, 'OpenCV': '0'}


def _processor_cache_bytes() -> int:
    """Return the size of the processor's last cache, or a usual size if Linux doesn't tell."""
    files = Path('/sys/devices/system/cpu/cpu0/cache').glob('index*/size')
    return max((int(file.read_text().rstrip('K\n')) << 10 for file in files), default=_USUAL_CACHE_BYTES)


def _compare(name: str, data: dict[str, Any], large: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    set_random_seed(0)
    cfg = recipe_config(name, {**data, 'ann_file': POSE_LABELS} if name == POSE else data)
    sides = sides_of(cfg)
    if name in _IN_DETAIL:
        for kernels, jit in _other_kernels().items():
            for path in (FAST, NO_CACHE):
                sides[f'{path}, {kernels}'] = Side.of(converted(cfg, PATHS[path]), jit, image_cache=path == FAST)
        sides[f'{FAST}, large set'] = Side.of(recipe_config(name, large, PATHS[FAST]), image_cache=True)
    if name in _ALSO_ON_DEVICE:
        sides[ON_DEVICE] = Side.of(converted(cfg, Options('device')))
    with tempfile.TemporaryDirectory() as scratch:
        if name == 'YOLOv8-s' and find_spec('ultralytics'):
            from ._ultralytics import ultralytics_batches

            for path, its_batches, warm_up in ultralytics_batches(data, Path(scratch)):
                sides[path] = Side(its_batches, warm_up)
        rows = race(name, sides, seconds)
    floors = _floors(data, sides[FAST])
    return [{**row, 'floor': floors[row['path']]} if row['path'] in floors else row for row in rows]


def _compare_variants(name: str, data: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    """Time a recipe in a ``ClassBalancedDataset``, where partners are loaded, and with its ``Albu`` step."""
    set_random_seed(0)
    rows = race(f'{name} rebalanced', sides_of(recipe_config(name, data, rebalanced=True)), seconds)
    if find_spec('albumentations'):
        rows += race(f'{name} with Albu', sides_of(recipe_config(name, data, albu=True)), seconds)
    return rows


def recipes(args: Namespace) -> Iterator[Report]:
    names = with_pose(args.recipes, args.data)
    large_bytes = _TIMES_THE_PROCESSORS_CACHE * _processor_cache_bytes()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        data = data_options(args.data, Path(folder))
        large = copied(data, Path(folder, 'large'), large_bytes)
        large_count = len(read_labels(large)['images'])
        preload(names)
        _other_kernels()
        settle(folder)
        for name in names:
            rows += isolated(functools.partial(_compare, name, data, large, args.seconds))
            if name == 'YOLOv8-s':
                rows += isolated(functools.partial(_compare_variants, name, data, args.seconds))
    note = (
        f"CPU time, at each recipe's own batch size, on {args.data or 'drawn JPEGs'}. {FAST} has seen each image "
        f'before. The large set is {large_count} distinct files, which decode to {large_bytes >> 20} MiB or more: '
        f"{_TIMES_THE_PROCESSORS_CACHE} times the processor's last cache. mmyolo's recipes run without their Albu "
        'step, unless the name says so. The floor is one conversion of the output to float, and without the cache '
        "one decode too. Sharpness is in times stock's. A box's side is the root of its area."
    )
    yield Report('Recipes: file to model input, on one thread', rows, note)
