"""Timers that wait for the accelerator, and that tell nested calls apart."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def device_time(device: torch.device) -> float:
    """The time in seconds once ``device`` has done all that it was given."""
    if device.type != 'cpu':
        getattr(torch, device.type).synchronize()
    return time.perf_counter()


class Stopwatch:
    """Adds up seconds by name. Time in an inner block counts for that block alone."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._open: list[str] = []

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        self.seconds[name] += 0  # Keeps the names in the order in which their blocks start.
        self._open.append(name)
        start = time.perf_counter()
        try:
            yield
        finally:
            elapsed = time.perf_counter() - start
            self.seconds[self._open.pop()] += elapsed
            if self._open:
                self.seconds[self._open[-1]] -= elapsed
