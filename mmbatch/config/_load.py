"""Find a config by the name that a command takes, and read it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .._errors import InputError
from ..compat import SHIPPED_CONFIGS, find_base
from ._stale import explain_stale


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob('*.py'))}


def find_config(name: str) -> Path:
    """The file meant by a path, by ``package::path`` or by the name of a shipped config."""
    path = Path(find_base(name, '')[0])
    if path.is_file():
        return path
    if name in shipped_configs():
        return shipped_configs()[name]
    raise InputError(f'{name} is neither a file nor one of the shipped configs ({", ".join(shipped_configs())}).')


def load_config(
    name: str,
    options: dict[str, Any] | None = None,
    checkpoint: str | None = None,
    say: Callable[[str], Any] = str,
    cache: str | None = None,
    training_only: bool = False,
) -> Config:
    """Read the config that :func:`find_config` finds, with ``options`` (dotted keys) on top, ready for a Runner.

    If it has a ``coco_folder``, ``say`` is told what was found there. ``checkpoint`` is the one to test on it.
    What is learnt of its annotation files is kept in the folder ``cache``. With ``training_only``, it needs no
    other split.
    """
    cfg = read_config_file(name, options)
    if 'coco_folder' in cfg:
        from ..datasets import expand_coco_folder

        say(expand_coco_folder(cfg, checkpoint, cache, training_only))
    return cfg


def read_config_file(name: str, options: dict[str, Any] | None = None) -> Config:
    """As it is written, with ``options`` on top. No data is looked at."""
    try:
        cfg = Config.fromfile(find_config(name))
        cfg.merge_from_dict(options or {})
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # A config is a program, and may raise anything.
        cause: BaseException = error
        while isinstance(cause, ImportError) and cause.__context__:  # mmengine blames sys.path for any failed import.
            cause = cause.__context__
        message = explain_stale(error) or f'cannot read the config {name}: {type(cause).__name__}: {cause}'
        if cause is not error:
            message += '. What its custom_imports need must be installed, or on PYTHONPATH.'
        raise InputError(message) from error
    return cfg
