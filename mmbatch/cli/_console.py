"""What ``train`` and ``test`` show on the console: mmengine's lines without its dumps, and a bar on a terminal."""

from __future__ import annotations

import contextlib
import logging
import re
import sys
import time
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from mmengine.runner import IterBasedTrainLoop, Runner
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

FILE_ONLY = {'file_only': True}
"""As the ``extra`` of a log message, it keeps the message off the console."""

_DUMP = re.compile(r'\n-+\nSystem environment:|Config:\n|Hooks will be executed in the|paramwise_options -- ')
_SECONDS_BETWEEN_REFRESHES = 0.25
_SECONDS_OF_HISTORY = 3600  # For the time left. It should span some validations.


@contextlib.contextmanager
def without_dumps() -> Iterator[None]:
    """Within this block, the environment, the config, the hooks and each weight's settings go only to the log file."""
    stock = MMLogger.callHandlers

    def call_handlers(logger: MMLogger, record: logging.LogRecord) -> None:
        if not getattr(record, 'file_only', False) and not _DUMP.match(str(record.msg)):
            stock(logger, record)
            return
        for handler in logger.handlers:
            if isinstance(handler, logging.FileHandler) and record.levelno >= handler.level:
                handler.handle(record)

    with patch.object(MMLogger, 'callHandlers', call_handlers):
        yield


@contextlib.contextmanager
def progress_bar(runner: Runner) -> Iterator[None]:
    """On a terminal, show below the log how far the Runner's training or test is, and the time left."""
    if not sys.stdout.isatty() or not is_main_process():
        yield
        return
    hook = _ProgressHook()
    runner.register_hook(hook)
    with hook.clean_up:
        yield


class _ProgressHook(Hook):
    priority = 'LOWEST'

    def __init__(self) -> None:
        self.clean_up = contextlib.ExitStack()
        self._bar = Progress(
            TextColumn('{task.description}', markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn('left'),
            console=Console(soft_wrap=True, markup=False, highlight=False, emoji=False),
            auto_refresh=False,  # A thread that prints could have a lock while a worker is forked.
            transient=True,
            redirect_stderr=sys.stderr.isatty(),
            speed_estimate_period=_SECONDS_OF_HISTORY,
        )
        self._shown_at = 0.0

    def _start(self, runner: Runner, done: int, total: int) -> None:
        self._bar.add_task('Starting', total=total, completed=done)
        terminal = sys.stdout
        self.clean_up.enter_context(self._bar)
        self._bar.console.show_cursor()  # It would stay hidden if the process were killed.
        for handler in runner.logger.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is terminal:
                handler.setStream(sys.stdout)  # This is now rich's, which prints above the bar.
                self.clean_up.callback(handler.setStream, terminal)

    def _show(self, text: str, done: int | None = None) -> None:
        if self._bar.task_ids and time.monotonic() - self._shown_at > _SECONDS_BETWEEN_REFRESHES:
            self._shown_at = time.monotonic()
            self._bar.update(self._bar.task_ids[0], description=text, completed=done, refresh=True)

    def before_train(self, runner: Runner) -> None:
        self._start(runner, runner.iter, runner.max_iters)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if isinstance(runner.train_loop, IterBasedTrainLoop):
            self._show(f'Iteration {runner.iter + 1}/{runner.max_iters}', runner.iter + 1)
        else:
            self._show(f'Epoch {runner.epoch + 1}/{runner.max_epochs}', runner.iter + 1)

    def after_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._show(f'Validation {batch_idx + 1}/{len(runner.val_dataloader)}')

    def before_test(self, runner: Runner) -> None:
        self._start(runner, 0, len(runner.test_dataloader))

    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._show(f'Test {batch_idx + 1}/{len(runner.test_dataloader)}', batch_idx + 1)
