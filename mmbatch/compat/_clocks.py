"""Tell the preprocessor of a model which Runner trains it, and check that Runner's hooks against our transforms.

mmengine publishes the iteration in the ``MessageHub`` of the Runner that was built last, which may be another one, and
the hooks nowhere. This can go when a model can reach its own Runner.
"""

from __future__ import annotations

import functools
from typing import Any

from mmengine.hooks import RuntimeInfoHook
from torch import nn

from ..recipes import check_hooks, set_clocks


def _extend(name: str, is_training: bool) -> None:
    method = getattr(RuntimeInfoHook, name)

    @functools.wraps(method)
    def extended(hook: RuntimeInfoHook, runner: Any) -> None:
        method(hook, runner)
        if isinstance(runner.model, nn.Module):
            set_clocks(runner.model, runner if is_training else None)
            if is_training:
                check_hooks(runner)

    setattr(RuntimeInfoHook, name, extended)


def install() -> None:
    """Every Runner has this hook, whose job is to publish where the run stands."""
    _extend('before_train', is_training=True)
    _extend('after_train', is_training=False)
