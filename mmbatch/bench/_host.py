"""What the RTMDet recipe costs the host when a GPU renders it, beside decoding alone. It needs no GPU."""

from __future__ import annotations

import functools
import itertools
import tempfile
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.runner import set_random_seed

from .._utils import Pool
from ._harness import Report, isolated
from ._recipes import build
from ._stock import data_options

_BATCH_SIZE = 32  # The recipe's own.
_WARM_UP = 2  # Batches, which fill the caches of mosaic and mixup.
_DECODE = 'decoding alone'


def _measure(data: dict[str, Any], seconds: float) -> dict[str, float]:
    """Return milliseconds of CPU time an image, for each stage. The stages take turns, so noise hits them alike."""
    set_random_seed(0)
    dataset, collate, preprocessor = build('rtmdet_recipe', data)
    # On 'meta' all the host's work for a device is done, down to the kernel's table, and nothing is copied or launched.
    preprocessor.renderer = 'triton'
    preprocessor.to('meta')
    paths = [dataset.get_data_info(index)['img_path'] for index in range(len(dataset))]
    order = itertools.cycle(range(len(dataset)))
    pinned = Pool()
    spent: Counter[str] = Counter()

    def timed(stage: str, function: Callable[..., Any], *args: Any) -> Any:
        start = time.process_time_ns()
        result = function(*args)
        spent[stage] += time.process_time_ns() - start
        return result

    def step() -> None:
        indices = list(itertools.islice(order, _BATCH_SIZE))
        for index in indices:
            timed(_DECODE, lambda path: cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR), paths[index])
        batch = timed('collate', collate, [timed('load', dataset.__getitem__, index) for index in indices])
        timed('pin', pinned.empty(batch._pixels.shape, torch.uint8).copy_, batch._pixels)
        timed('plan, table and emit', preprocessor, batch, True)

    for _ in range(_WARM_UP):
        step()
    spent.clear()
    end = time.perf_counter() + seconds
    images = 0
    while not images or time.perf_counter() < end:
        step()
        images += _BATCH_SIZE
    times = {stage: nanoseconds / images / 1e6 for stage, nanoseconds in spent.items()}
    return {**times, 'all but rendering': sum(times.values()) - times[_DECODE]}


def run(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as scratch:
        times = isolated(functools.partial(_measure, data_options(args.data, Path(scratch)), args.seconds))
    rows = [{'stage': stage, 'ms an image': ms, 'times decoding': ms / times[_DECODE]} for stage, ms in times.items()]
    note = (
        f'CPU time, in batches of {_BATCH_SIZE} from {args.data or "drawn JPEGs"}. Loading includes decoding. A copy '
        "into warm memory stands in for pinning. The driver's calls aren't counted."
    )
    yield Report("The host's share of the RTMDet recipe", rows, note)
