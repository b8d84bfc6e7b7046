"""The suites ``hand-over`` and ``soak``: the transfer of samples in a worker's memory to the model's input."""

from __future__ import annotations

import functools
import multiprocessing
import os
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable, Tuple

import numpy as np
import torch
from mmdet.models import DetDataPreprocessor
from mmengine.dataset import pseudo_collate
from mmengine.structures import BaseDataElement, InstanceData

from .._utils import zip_strict
from ..collate import flat_collate, packed_collate
from ..models import BatchPreprocessor
from ._data import NORMALISE, WORKLOADS, Samples, Workload
from ._harness import (
    Report,
    batches,
    conversion_milliseconds,
    isolated,
    keep_freed_memory,
    milliseconds,
    peak_megabytes,
    proportional_kilobytes,
)

_SOAK_BATCHES = 5000

_Contender = Tuple[Callable[..., Any], Callable[..., Any]]
"""A collate and a preprocessor."""


def _contenders(workload: Workload) -> dict[str, _Contender]:
    options = {**NORMALISE, 'pad_size_divisor': 32, 'pad_mask': workload.masks}
    paths: dict[str, _Contender] = {
        'mmbatch': (packed_collate, BatchPreprocessor(**options)),
        'mmdet': (pseudo_collate, DetDataPreprocessor(**options)),
    }
    if find_spec('mmyolo') and not workload.masks:  # mmyolo can't stack images of unequal size.
        from mmyolo.datasets import yolov5_collate
        from mmyolo.models import YOLOv5DetDataPreprocessor

        paths['mmbatch, flat output'] = (packed_collate, BatchPreprocessor(**options, output='flat'))
        paths['mmyolo'] = (yolov5_collate, YOLOv5DetDataPreprocessor(**options))
        paths['flat_collate into mmyolo'] = (flat_collate, YOLOv5DetDataPreprocessor(**options))
    return paths


def _time_transfer(
    samples: Samples, workload: Workload, path: _Contender, seconds: float, tuned: bool = False
) -> float:
    if tuned:
        keep_freed_memory()
    collate, preprocessor = path
    loader = batches(samples, workload.batch_size, collate)
    return milliseconds(lambda: preprocessor(next(loader), True), seconds, warm_up=6)


def _floor(samples: Samples, workload: Workload, seconds: float) -> float:
    """Return the milliseconds to copy a batch once, and to convert it once."""
    pixels = torch.cat([samples[index]['inputs'].flatten() for index in range(workload.batch_size)])
    copy = torch.empty_like(pixels)
    mean_width = len(pixels) // (workload.batch_size * 3 * workload.height)
    conversion = conversion_milliseconds((workload.batch_size, 3, workload.height, mean_width))
    return milliseconds(lambda: copy.copy_(pixels), seconds) + conversion


def hand_over(args: Namespace) -> Iterator[Report]:
    for name, workload in WORKLOADS.items():
        samples = Samples(workload)
        paths = _contenders(workload)
        floor = isolated(functools.partial(_floor, samples, workload, args.seconds / 3))
        rows: dict[str, dict[str, Any]] = {}
        for contender, path in paths.items():
            time = functools.partial(_time_transfer, samples, workload, path)
            rows[contender] = {
                'path': contender,
                'ms a batch': isolated(functools.partial(time, args.seconds)),
                'peak MB': round(peak_megabytes(functools.partial(time, 0))),
            }
            if contender in ('mmdet', 'mmyolo'):
                tuned = f'{contender}, tuned allocator'
                rows[tuned] = {'path': tuned, 'ms a batch': isolated(functools.partial(time, args.seconds, tuned=True))}
        for contender, row in rows.items():
            ours = rows['mmbatch, flat output' if 'mmyolo' in contender else 'mmbatch']['ms a batch']
            row['times the floor'] = row['ms a batch'] / floor
            if not contender.startswith('mmbatch'):
                row['mmbatch is faster by'] = row['ms a batch'] / ours
        note = f'One worker, one thread. The floor, one uint8 copy and one conversion into warm memory: {floor:.2f} ms.'
        yield Report(f'Hand-over {name}: {workload}', list(rows.values()), note)


class _ChangingSamples:
    """Endless samples with boxes and bitmap masks, of any size from half of ``side`` to all of it."""

    def __init__(self, side: int, boxes: int) -> None:
        self._side = side
        self._boxes = boxes

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = np.random.default_rng(index)
        height, width = rng.integers(self._side // 2, self._side, 2, endpoint=True).tolist()
        boxes = np.sort(rng.integers(0, (width, height), (self._boxes, 2, 2)), axis=1).reshape(-1, 4)
        masks = np.zeros((len(boxes), height, width), bool)
        for mask, (left, top, right, bottom) in zip_strict(masks, boxes):
            mask[top:bottom, left:right] = True
        truth = InstanceData(bboxes=torch.from_numpy(boxes).float(), labels=torch.zeros(len(boxes)).long(), masks=masks)
        image = torch.full((3, height, width), index % 256, dtype=torch.uint8)
        return {'inputs': image, 'data_samples': BaseDataElement(gt_instances=truth)}


def _mixed_batches(batch_size: int, boxes: int, workers: int, sizes: tuple[int, int]) -> Iterator[object]:
    transforms: list[dict[str, Any]] = [
        {'type': 'mmbatch.CachedMosaic', 'img_scale': (128, 128)},
        {'type': 'mmbatch.CachedMixUp', 'img_scale': (256, 256), 'prob': 0.5},
        {'type': 'mmbatch.MultiScale', 'size_range': sizes, 'size_divisor': 4, 'interval': 1},
    ]
    preprocessor = BatchPreprocessor(transforms=transforms)
    return (
        preprocessor.forward(b, True)
        for b in batches(_ChangingSamples(256, boxes), batch_size, packed_collate, workers)
    )


def _memory_over_time() -> list[dict[str, Any]]:
    rows = []
    for step, _ in zip(range(1, _SOAK_BATCHES + 1), _mixed_batches(4, 1, 2, (96, 320))):
        if step == 100 or step % (_SOAK_BATCHES // 5) == 0:
            workers = [child.pid for child in multiprocessing.active_children() if child.pid]
            in_workers = sum(map(proportional_kilobytes, workers))
            files = [file for pid in (os.getpid(), *workers) for file in Path(f'/proc/{pid}/fd').iterdir()]
            slots = [file for file in files if file.exists() and 'memfd:mmbatch' in os.readlink(file)]
            rows.append(
                {
                    'batches': step,
                    'trainer MB': (proportional_kilobytes(os.getpid()) - in_workers) // 1024,
                    'workers MB': in_workers // 1024,
                    'shared MB': sum(slot.stat().st_blocks for slot in slots) / 2048,
                    'descriptors': len(files),
                }
            )
    return rows


def _time_mixing(batch_size: int, boxes: int, seconds: float) -> float:
    return milliseconds(_mixed_batches(batch_size, boxes, 1, (256, 256)).__next__, seconds)


def soak(args: Namespace) -> Iterator[Report]:
    recipe = 'Mosaic, mixup and multi-scale on images of 128 to 256 pixels a side, with bitmap masks.'
    yield Report('Soak', isolated(_memory_over_time), f'{recipe} Batches of 4, from two workers.')
    rows = [
        {
            'batch size': case[0],
            'boxes an image': case[1],
            'ms a batch': isolated(functools.partial(_time_mixing, *case, args.seconds)),
            'peak MB': round(peak_megabytes(functools.partial(_time_mixing, *case, 0))),
        }
        for case in ((8, 7), (80, 7), (8, 70))
    ]
    yield Report('Growth', rows, f'{recipe} One worker.')
