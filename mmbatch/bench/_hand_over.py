"""From a sample in a worker to the model's input."""

from __future__ import annotations

import functools
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, Callable, Tuple

import torch
from mmdet.models import DetDataPreprocessor
from mmengine.dataset import pseudo_collate

from ..collate import flat_collate, packed_collate
from ..models import BatchPreprocessor
from ._harness import Report, batches, isolated, keep_freed_memory, milliseconds, peak_megabytes
from ._workloads import WORKLOADS, Samples, Workload

NORMALISE: dict[str, Any] = {'mean': [123.675, 116.28, 103.53], 'std': [58.395, 57.12, 57.375], 'bgr_to_rgb': True}

Path = Tuple[Callable[..., Any], Callable[..., Any]]


def _paths(workload: Workload) -> dict[str, Path]:
    """Return the collate and the preprocessor of each contender."""
    options = {**NORMALISE, 'pad_size_divisor': 32, 'pad_mask': workload.masks}
    paths: dict[str, Path] = {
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


def _time(samples: Samples, workload: Workload, path: Path, seconds: float, tuned: bool = False) -> float:
    if tuned:
        keep_freed_memory()
    collate, preprocessor = path
    loader = batches(samples, workload.batch_size, collate)
    return milliseconds(lambda: preprocessor(next(loader), True), seconds, warm_up=6)


def _floor(samples: Samples, workload: Workload, seconds: float) -> float:
    pixels = torch.cat([samples[index]['inputs'].flatten() for index in range(workload.batch_size)])
    copy = torch.empty_like(pixels)
    floats = torch.empty(len(pixels))
    return milliseconds(lambda: floats.copy_(copy.copy_(pixels)), seconds)


def run(args: Namespace) -> Iterator[Report]:
    for name, workload in WORKLOADS.items():
        samples = Samples(workload)
        paths = _paths(workload)
        floor = isolated(functools.partial(_floor, samples, workload, args.seconds / 3))
        rows: dict[str, dict[str, Any]] = {}
        for contender, path in paths.items():
            time = functools.partial(_time, samples, workload, path)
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
