"""Find a config by the name that a command takes, and read it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .._errors import InputError
from .._paths import absolute_path
from .._variables import evaluate
from ..compat import SHIPPED_CONFIGS, find_base
from ._idle_options import check_variable, is_variable, keep_options, settings_of_options
from ._names import without
from ._stale import explain_stale
from ._walk import Address


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob('*.py'))}


def find_config(name: str) -> Path:
    """The file meant by a path, by ``package::path`` or by the name of a shipped config."""
    path = Path(find_base(name, '')[0])
    if path.is_file():
        return Path(absolute_path(path)) if '..' in path.parts else path  # mmengine would take '..' by its text.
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
    cfg, moved = _read_and_check(name, options or {})
    if 'coco_folder' in cfg:
        from ..datasets import expand_coco_folder

        asked = settings_of_options(cfg, options or (), moved)
        found = expand_coco_folder(cfg, checkpoint, cache, training_only)
        keep_options(cfg, asked)
        say(found)
    return cfg


def read_config_file(name: str, options: dict[str, Any] | None = None) -> Config:
    """Read a config with ``options``, and look at no data.

    An option that names a variable at its top, such as ``max_epochs``, acts as an edit of the files would.
    """
    return _read_and_check(name, options or {})[0]


def _read_and_check(name: str, options: dict[str, Any]) -> tuple[Config, dict[str, list[Address]]]:
    """Return the config, and the settings that followed each variable among the options."""
    variables = {key: value for key, value in options.items() if is_variable(key)}
    settings = without(options, list(variables))
    # An option that sets what a variable leads to would hide that the variable is in use.
    others = {key: _read(name, without(variables, [key]), {}) for key in variables}
    edited = _read(name, variables, {}) if variables else None
    moved = {key: check_variable(key, variables[key], others[key], edited, settings) for key in variables}
    return _read(name, variables, settings), moved


def _read(name: str, variables: dict[str, Any], settings: dict[str, Any]) -> Config:
    try:
        return evaluate(find_config(name), variables, settings)
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # A config is a program, and may raise anything.
        cause: BaseException = error
        while isinstance(cause, ImportError) and cause.__context__:  # mmengine blames sys.path for any failed import.
            cause = cause.__context__
        stale = explain_stale(error)
        edits = f' with {", ".join(f"{key}={value}" for key, value in variables.items())}' if variables else ''
        if stale and variables:
            _read(name, {}, {})
            message = f'{name} is converted for a fixed recipe, and cannot be read{edits}. Use its base with --fast.'
        else:
            message = stale or f'cannot read the config {name}{edits}: {type(cause).__name__}: {cause}'
        if cause is not error:
            message += '. What its custom_imports need must be installed, or on PYTHONPATH.'
        raise InputError(message) from error
