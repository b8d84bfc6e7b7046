"""Tell the preprocessor of a model which Runner trains it, and check its heads and hooks against our transforms.

mmengine publishes the iteration in the ``MessageHub`` of the Runner that was built last, which may be another one, and
the hooks nowhere. This can go when a model can reach its own Runner.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mmengine.hooks import RuntimeInfoHook
from torch import nn

from ..models import check_heads, check_hooks, set_clocks


def _before_run(runner: Any) -> None:
    check_heads(runner.model, runner.cfg)


def _before_train(runner: Any) -> None:
    set_clocks(runner.model, runner)
    check_hooks(runner)


def _after_train(runner: Any) -> None:
    set_clocks(runner.model, None)


def _extend(name: str, addition: Callable[[Any], None]) -> None:
    method = getattr(RuntimeInfoHook, name)

    @functools.wraps(method)
    def extended(hook: RuntimeInfoHook, runner: Any) -> None:
        method(hook, runner)
        if isinstance(runner.model, nn.Module):
            addition(runner)

    setattr(RuntimeInfoHook, name, extended)


def install() -> None:
    """Every Runner has this hook, whose job is to publish where the run stands."""
    _extend('before_run', _before_run)
    _extend('before_train', _before_train)
    _extend('after_train', _after_train)
