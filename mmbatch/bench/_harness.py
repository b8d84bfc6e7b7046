"""Timing, memory and tables for the benchmark suites."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import itertools
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text
from torch.utils.data import DataLoader

from ..lazy.backends import kernels_for

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_job: Callable[[], Any]


class Report(NamedTuple):
    """A table. Each row maps column names to values, and may leave some out."""

    title: str
    rows: list[dict[str, Any]]
    note: str = ''

    def show(self) -> None:
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        table = Table(*columns, title=self.title, caption=Text(self.note), title_justify='left', caption_justify='left')
        for row in self.rows:
            cells = (row.get(name, '') for name in columns)
            table.add_row(*(Text(f'{cell:.2f}' if isinstance(cell, float) else str(cell)) for cell in cells))
        Console(width=120).print(table)


class Stopwatch:
    """Adds up the CPU seconds of calls, by a name for each kind of call."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    def call(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        start = time.process_time()
        result = function(*args)
        self.seconds[name] += time.process_time() - start
        return result


def milliseconds(step: Callable[[], object], seconds: float, warm_up: int = 3) -> float:
    """Return the mean time of ``step``, over at least ``seconds`` and five calls."""
    for _ in range(warm_up):
        step()
    start = time.perf_counter()
    calls = 0
    while calls < 5 or time.perf_counter() - start < seconds:
        step()
        calls += 1
    return (time.perf_counter() - start) / calls * 1e3


def in_turns(steps: Mapping[str, Callable[[], object]], seconds: float, turn: int) -> dict[str, float]:
    """Return the mean CPU milliseconds of each step, once one of them has had ``seconds``.

    The steps take turns of ``turn`` calls, so that a slow spell hits all. The first turn of each is not counted.
    """

    def take_turn(step: Callable[[], object]) -> float:
        start = time.process_time()
        for _ in range(turn):
            step()
        return time.process_time() - start

    for step in steps.values():
        take_turn(step)
    spent = dict.fromkeys(steps, 0.0)
    calls = 0
    while not calls or max(spent.values()) < seconds:
        for name, step in steps.items():
            spent[name] += take_turn(step)
        calls += turn
    return {name: total / calls * 1e3 for name, total in spent.items()}


def active_kernels() -> Any:
    """Return the kernels that ``MMBATCH_JIT`` picks for a large image, or None if OpenCV does the work."""
    return kernels_for(sys.maxsize)


def conversion_milliseconds(shape: Sequence[int]) -> float:
    """Return the time of the fastest plain conversion of a uint8 batch to float32, into memory that is mapped.

    Nothing that gives a model its input can take less. The contenders are torch's copy and our kernel.
    """
    pixels = torch.ones(*shape, dtype=torch.uint8)
    floats = torch.empty(*shape)
    steps: dict[str, Callable[[], object]] = {'torch': functools.partial(floats.copy_, pixels)}
    pairs = list(zip(pixels.flatten(1, -2).numpy(), floats.flatten(1, -2).numpy()))  # One call for each image.
    kernels = active_kernels()
    if kernels and kernels.can_convert(*pairs[0]):
        steps['kernel'] = lambda: [kernels.to_float(image, out, 1, 0, 0) for image, out in pairs]
    return min(in_turns(steps, 0.1, turn=3).values())


def batches(
    dataset: Any, batch_size: int, collate: Callable[..., Any], workers: int = 1, **options: Any
) -> Iterator[Any]:
    """Go round and round ``dataset`` with a real ``DataLoader``."""
    order: Iterable[int] = (step % len(dataset) for step in itertools.count())
    return iter(DataLoader(dataset, batch_size, sampler=order, num_workers=workers, collate_fn=collate, **options))


def keep_freed_memory() -> None:
    """Tune glibc as ``MALLOC_MMAP_MAX_=0`` and a large ``MALLOC_TRIM_THRESHOLD_`` do. It can't be undone."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _run_job() -> Any:
    torch.set_num_threads(1)  # OpenMP's threads don't survive a fork, and torch would wait for them for ever.
    return _job()


def _forked(job: Callable[[], Any]) -> ProcessPoolExecutor:
    global _job
    _job = job  # Inherited, so that it needn't pickle.
    return ProcessPoolExecutor(1, multiprocessing.get_context('fork'))


def isolated(job: Callable[[], Any]) -> Any:
    """Return the result of ``job`` from a forked process, so that no case warms the allocator for the next."""
    with _forked(job) as pool:
        return pool.submit(_run_job).result()


def peak_megabytes(job: Callable[[], object]) -> float:
    """Run ``job`` in a forked process, and return by how much it and its workers raised the memory in use."""
    import_module('torch._dynamo')  # The preprocessor imports it, but in a real run the optimiser has done so.
    gc.freeze()  # A full collection in the child would copy every page that holds one of our objects.
    before = peak = proportional_kilobytes(os.getpid())
    with _forked(job) as pool:
        result = pool.submit(_run_job)
        while wait([result], timeout=0.002).not_done:
            peak = max(peak, proportional_kilobytes(os.getpid()))
        result.result()
    gc.unfreeze()
    return (peak - before) / 1024


def proportional_kilobytes(pid: int) -> int:
    """Sum PSS, which counts a shared page once, over a process and its descendants."""
    total = 0
    with contextlib.suppress(OSError, IndexError):  # The process has just ended.
        total = int(Path(f'/proc/{pid}/smaps_rollup').read_text().split('Pss:')[1].split()[0])
        for children in Path(f'/proc/{pid}/task').glob('*/children'):
            total += sum(proportional_kilobytes(int(child)) for child in children.read_text().split())
    return total
