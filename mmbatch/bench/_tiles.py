"""The suite ``tiles``: slicing and merging beside SAHI, space-to-batch beside a copy, and a huge image's memory."""

from __future__ import annotations

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

from .._utils import byte_count, zip_strict
from ..config import SMALL_RTMDET, load_config
from ..lazy.plan import TileGrid
from ..models.tiling import Tiler
from ..ops import batch_to_space, space_to_batch
from ..registry import MODELS
from ._harness import Report, isolated, keep_freed_memory, milliseconds, peak_megabytes

_TILE = 640
_OVERLAP = 0.2
_SCENES = ((2048, 500), (4096, 3000), (8192, 20_000))  # The side of the image, and its objects.
_HUGE = 8192
_TILE_OF_HUGE = 512
_BLOCK_CASES = (
    ((16, 3, 640, 640), torch.float32, True),
    ((16, 3, 640, 640), torch.uint8, True),
    ((8, 64, 160, 160), torch.float32, True),
    ((8, 160, 160, 64), torch.float32, False),
    ((16, 640, 640, 3), torch.float32, False),
    ((16, 640, 640, 3), torch.uint8, False),
)


class _Scene(NamedTuple):
    """An image, its true boxes, and what a detector finds in each tile: ``x1, y1, x2, y2, score, label``."""

    image: np.ndarray
    truth: np.ndarray
    found: list[np.ndarray]


def _scene(side: int, count: int) -> _Scene:
    """Return a scene of separate objects, each found to within a pixel in every tile that shows a quarter of it."""
    rng = np.random.default_rng(0)
    cells = np.column_stack(np.divmod(rng.choice((side // 52) ** 2, count, replace=False), side // 52))
    sizes = rng.uniform(16, 48, (count, 2))
    corners = cells * 52 + rng.uniform(1, 51 - sizes)
    truth = np.hstack([corners, corners + sizes])
    labels = rng.integers(3, size=count)
    found = []
    for window in TileGrid('bench', _TILE, _OVERLAP).windows((side, side), 'the image'):
        boxes = (truth - np.tile(window[:2], 2)).clip(0, _TILE)
        seen = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) > sizes.prod(axis=1) / 4
        boxes = (boxes[seen] + rng.uniform(-1, 1, (seen.sum(), 4))).clip(0, _TILE)
        found.append(np.column_stack([boxes, rng.uniform(0.5, 1, len(boxes)), labels[seen]]).astype(np.float32))
    return _Scene(rng.integers(0, 256, (side, side, 3), np.uint8), truth, found)


def _mmbatch(scene: _Scene) -> Callable[[], Any]:
    tiler = Tiler(TileGrid('bench', _TILE, _OVERLAP), (_TILE, _TILE))
    image = torch.from_numpy(scene.image).permute(2, 0, 1)
    sample = DetDataSample()
    results = [
        DetDataSample(pred_instances=InstanceData(bboxes=rows[:, :4], scores=rows[:, 4], labels=rows[:, 5].long()))
        for rows in map(torch.from_numpy, scene.found)
    ]

    def step() -> Any:
        pending = iter(results)
        return tiler.detect(image, sample, 'the image', lambda tiles, _: [next(pending) for _ in tiles], 0).bboxes

    return step


def _sahi_offsets(scene: _Scene) -> list[list[int]]:
    from sahi.slicing import slice_image

    overlaps = {'overlap_height_ratio': _OVERLAP, 'overlap_width_ratio': _OVERLAP}
    return slice_image(scene.image, slice_height=_TILE, slice_width=_TILE, **overlaps).starting_pixels


def _sahi(scene: _Scene) -> Callable[[], Any]:
    """Run SAHI's default merging. The predictions are made already shifted, which saves a second object for each."""
    from sahi.postprocess.combine import GreedyNMMPostprocess
    from sahi.prediction import ObjectPrediction

    merge = GreedyNMMPostprocess(0.5, 'IOS', class_agnostic=False)

    def step() -> Any:
        predictions = [
            ObjectPrediction([x1 + left, y1 + top, x2 + left, y2 + top], int(label), 'name', score=score)
            for (left, top), rows in zip_strict(_sahi_offsets(scene), scene.found)
            for x1, y1, x2, y2, score, label in rows.tolist()
        ]
        return [prediction.bbox.to_xyxy() for prediction in merge(predictions)]

    return step


def _sahi_arrays(scene: _Scene) -> Callable[[], Any]:
    """Run the matching within SAHI's merging on an array, and join the boxes with numpy."""
    from sahi.postprocess.combine import batched_greedy_nmm

    def step() -> Any:
        rows = np.concatenate(scene.found)
        rows[:, :4] += np.tile(_sahi_offsets(scene), 2).repeat([len(part) for part in scene.found], axis=0)
        groups = batched_greedy_nmm(rows, 'IOS', 0.5)
        keepers, others = np.array([(keeper, other) for keeper, group in groups.items() for other in group]).T
        for side, extreme in enumerate([np.minimum, np.minimum, np.maximum, np.maximum]):
            extreme.at(rows[:, side], keepers, rows[others, side])
        return rows[list(groups), :4]

    return step


def _time_merging(contender: Callable[[_Scene], Callable[[], Any]], scene: _Scene, seconds: float) -> tuple[float, int]:
    """Return the time, and how many boxes are missing, extra or more than two pixels off."""
    from scipy.spatial import KDTree

    step = contender(scene)
    boxes = np.asarray(step())
    right = int((KDTree(boxes).query(scene.truth, p=np.inf)[0] <= 2).sum())
    return milliseconds(step, seconds, warm_up=1), max(len(boxes), len(scene.truth)) - right


def _merging(seconds: float) -> Report:
    peers = {'SAHI': _sahi, 'SAHI, on arrays': _sahi_arrays} if find_spec('sahi') else {}
    rows = []
    for side, count in _SCENES:
        scene = _scene(side, count)
        name = f'{side}², {len(scene.found)} tiles, {sum(map(len, scene.found))} detections'
        results = {
            library: isolated(functools.partial(_time_merging, contender, scene, seconds))
            for library, contender in ({'mmbatch': _mmbatch, **peers}).items()
        }
        rows += [
            {'scene': name, 'library': key, 'ms': time, 'times mmbatch': time / results['mmbatch'][0], 'wrong': wrong}
            for key, (time, wrong) in results.items()
        ]
    note = 'The same image and detections, with no model. Wrong: boxes that are missing, extra or over 2 pixels off.'
    return Report('Slicing and merging', rows, note if peers else f'{note} SAHI is not installed: pip install sahi')


def _time_blocks(shape: tuple[int, ...], dtype: torch.dtype, channels_first: bool, seconds: float) -> dict[str, Any]:
    x = torch.ones(shape, dtype=dtype)
    row: dict[str, Any] = {'tensor': f'{"NCHW" if channels_first else "NHWC"} {shape} {dtype}'.replace('torch.', '')}
    for memory in ('fresh', 'reused'):
        if memory == 'reused':
            keep_freed_memory()
        # The heap takes several rounds to settle.
        time = functools.partial(milliseconds, seconds=seconds, warm_up=10 if memory == 'reused' else 1)
        copy = row[f'{memory}: copy, ms'] = time(x.clone)
        for name, op in (('to batch', space_to_batch), ('to space', batch_to_space)):
            row[f'{memory}: {name}'] = time(functools.partial(op, x, (2, 2), None, channels_first)) / copy
    return row


def _memory() -> Report:
    with DefaultScope.overwrite_default_scope('mmdet'):
        config = load_config('rtmdet', {key: value for key, value in SMALL_RTMDET.items() if key.startswith('model.')})
        tiling = {'type': 'mmbatch.TiledDetector', 'detector': 'RTMDet', 'tile_size': _TILE_OF_HUGE, 'overlap': 32}
        model = MODELS.build({**config.model, **tiling, 'chunk_size': 2, 'whole_image': True}).eval()
    model.init_weights()
    image = torch.randint(256, (3, _HUGE, _HUGE), dtype=torch.uint8)
    batch = {'inputs': [image], 'data_samples': [DetDataSample()]}
    corner = {**batch, 'inputs': [image[:, :1024, :1024]]}
    jobs = {
        'tiled detection, with a pass over the whole image': lambda: len(model.test_step(batch)),
        'the same on a corner of 1024², which is what the model needs': lambda: len(model.test_step(corner)),
        'only normalising the whole image': lambda: len(model.data_preprocessor(batch)),
    }
    return Report(
        f'Memory for one image of {_HUGE}²',
        [{'work': name, 'peak MiB': peak_megabytes(job)} for name, job in jobs.items()],
        f"Beyond the image's own {byte_count(image) >> 20} MiB. The demo's RTMDet, "
        f'on two tiles of {_TILE_OF_HUGE}² at a time.',
    )


def tiles(args: Namespace) -> Iterator[Report]:
    yield _merging(args.seconds)
    yield Report(
        'Space-to-batch and back with blocks of 2x2, in times a plain copy',
        [isolated(functools.partial(_time_blocks, *case, args.seconds / 6)) for case in _BLOCK_CASES],
        'Fresh: the default allocator, where page faults are much of a copy. Reused: glibc keeps its freed memory.',
    )
    yield _memory()
