"""Patches that wait until something needs them: the command, or a part of ours as it is built.

Each is applied once, however often it is asked for.
"""

from __future__ import annotations

import codecs
import functools
import locale
import logging
from typing import Any, Callable

from mmengine.hooks import RuntimeInfoHook, checkpoint_hook
from mmengine.logging import MMLogger
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.data._utils import pin_memory as pinning

from ._versions import TORCH

_ESCAPE = 'backslashreplace'

_Listener = Callable[[Any], None]
_once = functools.lru_cache(maxsize=None)
_run_listeners: dict[str, list[_Listener]] = {'before_run': [], 'before_train': [], 'after_train': []}


def _extend(owner: type, name: str, addition: Callable[..., None]) -> None:
    """Have ``addition`` called after a method that returns nothing, with the same arguments."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def extended(*args: Any, **kwargs: Any) -> None:
        method(*args, **kwargs)
        addition(*args, **kwargs)

    setattr(owner, name, extended)


def add_run_listener(hook_method: str, listener: _Listener) -> None:
    """Have each Runner call ``listener(runner)`` at this point of its run, once :func:`follow_runs` has been called."""
    _run_listeners[hook_method].append(listener)


@_once
def follow_runs() -> None:
    """Let the listeners hear from every Runner, through ``RuntimeInfoHook``, which all of them have.

    A part of ours can't reach its own Runner, and a config needn't name a hook of ours. mmengine publishes the
    iteration in the ``MessageHub`` of the Runner that was built last, which may be another one, and the hooks nowhere.
    """
    for name, listeners in _run_listeners.items():
        _extend(RuntimeInfoHook, name, functools.partial(_tell, listeners))


def _tell(listeners: list[_Listener], hook: RuntimeInfoHook, runner: Any) -> None:
    if isinstance(runner.model, nn.Module):
        for listener in listeners:
            listener(runner)


@_once
def follow_loaders(listener: Callable[[DataLoader], None]) -> None:
    """Call ``listener`` with each ``DataLoader`` that is built from now on. A pipeline can't see its loader's sampler.

    ``Runner.build_dataloader`` would be too late to patch: it is already running when a pipeline's step is built.
    """
    _extend(DataLoader, '__init__', lambda loader, *args, **kwargs: listener(loader))


@_once
def pin_as_a_whole(kind: Any) -> None:
    """Have a ``DataLoader`` call this mapping's own ``pin_memory``. Before 2.11, torch takes any mapping apart."""
    if TORCH >= (2, 11):
        return
    stock_pin = pinning.pin_memory

    def pin(data: Any, *args: Any, **kwargs: Any) -> Any:
        return data.pin_memory() if isinstance(data, kind) else stock_pin(data, *args, **kwargs)

    pinning.pin_memory = pin


@_once
def escape_unencodable_text() -> None:
    """In mmengine's log and ``last_checkpoint``, escape the letters that the locale's encoding lacks.

    On Windows it lacks most, and a work folder with such a letter would end the run at its first checkpoint. This can
    go with the support for Python 3.14, the last whose default is not UTF-8.
    """
    if codecs.lookup(locale.getpreferredencoding(False)).name != 'utf-8':
        checkpoint_hook.open = functools.partial(open, errors=_ESCAPE)
        _extend(MMLogger, '__init__', _escape_in_log)


def _escape_in_log(logger: MMLogger, *args: Any, **kwargs: Any) -> None:
    for handler in logger.handlers:
        if isinstance(handler, logging.FileHandler) and handler.stream is not None:
            handler.stream.reconfigure(errors=_ESCAPE)
