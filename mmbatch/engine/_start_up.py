"""Shorten the time before a run's first iteration.

Start-up makes millions of objects that last for the whole run, and the garbage collector would go through them again
and again. mmengine also formats the config with yapf for the log, for each saved copy and for each checkpoint.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any
from unittest.mock import patch

from mmengine.config import config as config_module
from mmengine.hooks import Hook
from mmengine.runner import Runner

_FROZEN_BY_PYTHON = 10_000
"""Python 3.12 starts with a few hundred frozen objects. With more than this, the program has called ``gc.freeze``."""

_pauses: list[_CollectorPause] = []


class _CollectorPause(Hook):
    """Keeps the garbage collector off until a Runner that has this hook begins its loop."""

    priority = 'LOWEST'

    def __init__(self) -> None:
        self._is_paused = False
        # Thawing can't spare the objects that the program itself has frozen.
        self._may_freeze = gc.get_freeze_count() < _FROZEN_BY_PYTHON

    def pause(self) -> None:
        self._is_paused = gc.isenabled()
        gc.disable()
        if self._is_paused and self._may_freeze:
            gc.callbacks.append(_freeze)  # mmengine asks for a full collection for each dataset.

    def resume(self) -> None:
        if not self._is_paused:
            return
        self._is_paused = False
        if self._may_freeze:
            gc.callbacks.remove(_freeze)
            _age_objects()
        gc.enable()

    def before_train(self, runner: Runner) -> None:
        self.resume()

    def before_test(self, runner: Runner) -> None:
        self.resume()


def _age_objects() -> None:
    """Move all objects to the oldest generation, unexamined. The next young collection would go through them all."""
    gc.freeze()
    gc.unfreeze()


def _freeze(phase: str, info: dict[str, int]) -> None:
    if phase == 'start':
        gc.freeze()


def _start_worker() -> None:
    """Give a forked process its collector back, but not for what it inherits, whose pages it would have to copy."""
    if _pauses:
        while _pauses:
            _pauses.pop().resume()
        gc.freeze()


@functools.lru_cache(maxsize=None)
def _watch_forks() -> None:
    """Have each forked child call ``_start_worker``. This can't be undone, but is idle outside ``quick_start``."""
    if hasattr(os, 'register_at_fork'):
        os.register_at_fork(after_in_child=_start_worker)


def _formatting_once(format_code: Callable[..., Any]) -> Callable[..., Any]:
    """Return yapf's function with a memory. mmengine always asks for the same style."""
    results: dict[str, Any] = {}

    def format_once(text: str, **style: Any) -> Any:
        if text not in results:
            results[text] = format_code(text, **style)
        return results[text]

    return format_once


@contextlib.contextmanager
def quick_start() -> Iterator[Hook]:
    """Build and run a Runner within this block, and register the hook that it yields. All is undone at its end."""
    pause = _CollectorPause()
    _watch_forks()
    _pauses.append(pause)
    try:
        pause.pause()
        # mmengine imports the function once, and the OneDL fork each time that it formats.
        owner = config_module if hasattr(config_module, 'FormatCode') else import_module('yapf.yapflib.yapf_api')
        with patch.object(owner, 'FormatCode', _formatting_once(owner.FormatCode)):
            yield pause
    finally:
        pause.resume()
        _pauses.clear()
