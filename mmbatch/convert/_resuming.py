"""Let an iteration-based run resume without loading its past batches."""

from __future__ import annotations

from typing import Any

from ..config import Edit, label
from ._hooks import hooks_of
from ._options import RESUMING, Options
from ._result import Conversion

_HOOK = 'mmbatch.FastResumeHook'


def convert_resuming(settings: dict[str, Any], options: Options) -> Conversion:
    """The hook goes among the default ones, so that ``train_cfg`` and ``custom_hooks`` can still be changed."""
    by_iteration = 'max_iters' in (settings.get('train_cfg') or {})
    has_hook = any(label(hook.config) == _HOOK for hook in hooks_of(settings))
    if not by_iteration or has_hook or RESUMING in options.keep:
        return Conversion()
    if settings.get('default_hooks') is None:
        edit = Edit(('default_hooks',), {'fast_resume': {'type': _HOOK}})
    else:
        edit = Edit(('default_hooks', 'fast_resume'), {'type': _HOOK})
    return Conversion([edit], [f'resuming: {_HOOK} skips the past batches without loading them'])
