"""Find a config by the name that a command takes, and read it."""

from __future__ import annotations

import ast
import os
import traceback
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .._utils import SHIPPED_CONFIGS, InputError, KeyPath, absolute_path, find_base, remove_suffix, without
from ._model_index import find_model, nearest_models
from ._options import keep_options, settings_of_options
from ._variables import check_variable, evaluate, is_variable

WRITTEN_BY_CONVERT = '# Written by mmbatch convert.'


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob('*.py'))}


def full_name(name: str) -> str:
    """Return ``package::path`` for a name in the model index of mmdet or mmyolo, and any other name as it is."""
    if '::' in name or os.path.isfile(name) or name in shipped_configs():
        return name
    model = find_model(name)
    return model.config if model else name


def find_config(name: str) -> Path:
    """Return the file meant by a path, by ``package::path``, or by the name of a shipped config or a listed model."""
    path = Path(find_base(full_name(name), '')[0])
    if path.is_file():
        return Path(absolute_path(path)) if '..' in path.parts else path  # mmengine would take '..' by its text.
    if name in shipped_configs():
        return shipped_configs()[name]
    nearest = nearest_models(remove_suffix(path.name, '.py'))
    raise InputError(
        f'{name} is neither a file nor one of the shipped configs ({", ".join(shipped_configs())}), nor a model of an '
        'installed mmdet or mmyolo.' + (f' The nearest are {", ".join(nearest)}.' if nearest else '')
    )


def _module_file(dotted: str) -> Path:
    """Return the file of a module within a package, without importing it."""
    package, *parts = dotted.split('.')
    spec = find_spec(package)
    folders = spec and spec.submodule_search_locations
    return Path(next(iter(folders or ['.'])), *parts).with_suffix('.py')


def config_files(path: Path) -> Iterator[Path]:
    """Yield a config file and all that it inherits from. It must have loaded."""
    yield path
    if Config._is_lazy_import(str(path)):
        bases = []
        for module in Config._get_base_modules(ast.parse(path.read_bytes()).body):
            dotted = module.lstrip('.')
            levels = len(module) - len(dotted)
            relative = '../' * (levels - 1) + dotted.replace('.', '/') + '.py'
            bases.append(path.parent / relative if levels else _module_file(dotted))
    else:
        bases = [Path(find_base(base, str(path))[0]) for base in Config._get_base_files(str(path))]
    for base in bases:
        yield from config_files(base)


def load_config(
    name: str,
    options: dict[str, Any] | None = None,
    checkpoint: str | None = None,
    say: Callable[[str], Any] = str,
    cache: str | None = None,
    training_only: bool = False,
    edit: Callable[[Config], str] | None = None,
) -> Config:
    """Read the config that :func:`find_config` finds, with ``options`` (dotted keys) on top, ready for a Runner.

    If it has a ``coco_folder``, ``say`` is told what was found there. ``checkpoint`` is the one to test on it.
    Its parsed annotation files are kept in the folder ``cache``. With ``training_only``, it needs no
    other split. ``edit`` changes the config before the folder is looked at, and ``say`` is told what it returns.
    """
    cfg, followers = _read_and_check(name, options or {})
    changed = edit(cfg) if edit else ''
    if 'coco_folder' in cfg:
        from .data import expand_coco_folder

        asked = settings_of_options(cfg, options or (), followers)
        found = expand_coco_folder(cfg, checkpoint, cache, training_only)
        keep_options(cfg, asked)
        say(found)
    if changed:
        say(changed)
    return cfg


def read_config_file(name: str, options: dict[str, Any] | None = None) -> Config:
    """Read a config with ``options``, and look at no data.

    An option that names a variable at its top, such as ``max_epochs``, acts as an edit of the files would.
    """
    return _read_and_check(name, options or {})[0]


def _read_and_check(name: str, options: dict[str, Any]) -> tuple[Config, dict[str, list[KeyPath]]]:
    """Return the config, and the settings that followed each variable among the options."""
    variables = {key: value for key, value in options.items() if is_variable(key)}
    settings = without(options, list(variables))
    # An option that sets what a variable leads to would hide that the variable is in use.
    others = {key: _read(name, without(variables, [key]), {}) for key in variables}
    edited = _read(name, variables, {}) if variables else None
    followers = {key: check_variable(key, variables[key], others[key], edited, settings) for key in variables}
    # A variable that nothing follows is for the user's own code, and the files may not assign it at all.
    settings.update({key: value for key, value in variables.items() if not followers[key]})
    return _read(name, variables, settings), followers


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


def _base(path: Path, module: ast.Module) -> str:
    """Return the config that a converted one inherits from: by ``_base_``, or in a lazy config by its last import."""
    first = module.body[0]
    if isinstance(first, ast.Assign):
        name = ast.literal_eval(first.value)
        return name if '::' in name else os.path.normpath(path.parent / name)
    last = [node for node in ast.walk(module) if isinstance(node, ast.ImportFrom)][-1]
    file = '../' * (last.level - 1) + str(last.module).replace('.', '/') + '.py'
    return os.path.normpath(path.parent / file) if last.level else file


def _advice(node: ast.stmt, line: int) -> str | None:
    """Return the text in ``if ...: raise Error('text')``, if ``node`` is that statement and covers ``line``."""
    if not isinstance(node, ast.If) or len(node.body) != 1:
        return None
    last = node.body[0]
    if not isinstance(last, ast.Raise) or not node.lineno <= line <= last.lineno:
        return None
    if not isinstance(last.exc, ast.Call) or len(last.exc.args) != 1:
        return None
    text = last.exc.args[0]
    return text.value if isinstance(text, ast.Constant) and isinstance(text.value, str) else None


def explain_stale(error: BaseException) -> str | None:
    """Return what to do if ``error`` comes from a converted config's check of its base, be it by a missing setting."""
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        text = path.read_bytes() if path.is_file() else b''
        if not text.startswith(WRITTEN_BY_CONVERT.encode()):
            continue
        module = ast.parse(text)
        for node in module.body:
            advice = _advice(node, frame.lineno or 0)
            if advice is not None:
                return f'{path} is out of date. {advice} The base config is {_base(path, module)}.'
    return None
