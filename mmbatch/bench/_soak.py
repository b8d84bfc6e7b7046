"""A long run of changing sizes, and how the cost grows with the batch and the boxes."""

from __future__ import annotations

import functools
import multiprocessing
import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData

from .._utils import zip_strict
from ..collate import packed_collate
from ..models import BatchPreprocessor
from ._harness import Report, batches, isolated, milliseconds, peak_megabytes, proportional_kilobytes

_STEPS = 5000


class _Changing:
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


def _steps(batch_size: int, boxes: int, workers: int, sizes: tuple[int, int]) -> Iterator[object]:
    transforms: list[dict[str, Any]] = [
        {'type': 'mmbatch.CachedMosaic', 'img_scale': (128, 128)},
        {'type': 'mmbatch.CachedMixUp', 'img_scale': (256, 256), 'prob': 0.5},
        {'type': 'mmbatch.MultiScale', 'size_range': sizes, 'size_divisor': 4, 'interval': 1},
    ]
    preprocessor = BatchPreprocessor(transforms=transforms)
    return (preprocessor.forward(b, True) for b in batches(_Changing(256, boxes), batch_size, packed_collate, workers))


def _soak() -> list[dict[str, Any]]:
    rows = []
    for step, _ in zip(range(1, _STEPS + 1), _steps(4, 1, 2, (96, 320))):
        if step == 100 or step % (_STEPS // 5) == 0:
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


def _time(batch_size: int, boxes: int, seconds: float) -> float:
    return milliseconds(_steps(batch_size, boxes, 1, (256, 256)).__next__, seconds)


def run(args: Namespace) -> Iterator[Report]:
    recipe = 'Mosaic, mixup and multi-scale on images of 128 to 256 pixels a side, with bitmap masks.'
    yield Report('Soak', isolated(_soak), f'{recipe} Batches of 4, from two workers.')
    rows = [
        {
            'batch size': case[0],
            'boxes an image': case[1],
            'ms a batch': isolated(functools.partial(_time, *case, args.seconds)),
            'peak MB': round(peak_megabytes(functools.partial(_time, *case, 0))),
        }
        for case in ((8, 7), (80, 7), (8, 70))
    ]
    yield Report('Growth', rows, f'{recipe} One worker.')
