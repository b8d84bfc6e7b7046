"""Read a config as if a variable at its top had been edited, and stop where that would apply only in part.

mmengine sets options after the files have run, when the pipelines and the model have long been made from variables
such as ``img_scale``.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType
from typing import Any
from unittest import mock

import mmengine.config.config
from mmengine.config import Config

from .._utils import InputError, KeyPath, walk
from ..transforms import TRUSTED_HOOKS
from ._edits import RUNNER_KEYS, FlatSettings, differences, dotted, imports_of, is_within, run_settings

_SIZE_VARIABLE = re.compile(r'(img|image|input)_(scale|size)|imgsz')
_SIZE_KEYS = re.compile(r'(img_|image_|input_|crop_)?(scale|size)s?|random_size_range|border|(max_)?(width|height)')
_LENGTH_VARIABLE = re.compile(r'(max_|num_|total_)?(epoch|iter)s?')
_MOMENT_KEYS = ('max_epochs', 'max_iters', 'begin', 'end', 'T_max', 'milestones', 'switch_epoch', 'dynamic_intervals')


class _Namespace(dict):
    """The local names of a config file. It keeps them among its ``globals``, with other values for ``variables``."""

    def __init__(self, globals_: dict[str, Any], variables: Mapping[str, Any]) -> None:
        self._globals = globals_
        self._variables = variables

    def __getitem__(self, name: str) -> Any:
        return self._globals[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._globals[name] = copy.deepcopy(self._variables[name]) if name in self._variables else value

    def __delitem__(self, name: str) -> None:
        del self._globals[name]


def evaluate(path: str | os.PathLike[str], variables: Mapping[str, Any], options: Mapping[str, Any]) -> Config:
    """Read a config in whose files each assignment to one of ``variables`` gives it the value that it has there.

    ``options`` has dotted keys, and is set afterwards.
    """

    def run(code: CodeType, globals_: dict[str, Any] | None = None, locals_: Any = None) -> Any:
        return eval(code, {}) if globals_ is None else eval(code, globals_, _Namespace(globals_, variables))

    if variables:
        # mmengine runs a lazy config with exec, and any other with eval.
        with mock.patch.multiple(mmengine.config.config, create=True, eval=run, exec=run):
            cfg = Config.fromfile(os.fspath(path))
    else:
        cfg = Config.fromfile(os.fspath(path))
    cfg.merge_from_dict(copy.deepcopy(dict(options)))
    object.__setattr__(cfg, '_evaluated_with', (variables, options))
    return cfg


def evaluate_again(cfg: Config, **more_variables: Any) -> Config:
    """Read the file of ``cfg`` anew, with its variables and options, and with none of the later edits."""
    variables, options = vars(cfg).get('_evaluated_with', ({}, {}))
    return evaluate(cfg.filename, {**variables, **more_variables}, options)


def options_of(cfg: Config) -> Mapping[str, Any]:
    """Return the options, by their dotted keys, that ``cfg`` was read with."""
    return vars(cfg).get('_evaluated_with', ({}, {}))[1]


def variables_of(cfg: Config) -> Mapping[str, Any]:
    """Return the variables that ``cfg`` was read with."""
    return vars(cfg).get('_evaluated_with', ({}, {}))[0]


def is_variable(key: str) -> bool:
    """Tell whether a dotted key begins with a name that no run reads."""
    return key.partition('.')[0] not in (*RUNNER_KEYS, TRUSTED_HOOKS)


def check_variable(key: str, value: Any, without: Config, cfg: Config, given: Iterable[str]) -> list[KeyPath]:
    """Return the settings that follow a variable. Stop if there are none, or if others should have followed too.

    Args:
        without: The config with all options but this variable.
        cfg: The config with all options.
        given: The keys of all options. What they set is as the user wants it.
    """
    before = run_settings(without)
    after = run_settings(cfg)
    followers = differences(before, after)
    old_value = without.get(key)
    if not followers and ((key in without and old_value == value) or _is_read_by_own_code(key, without)):
        return []
    problem = f'--cfg-options {key}={_spelt(value)}'
    given = list(given)
    stayed = [key_path for key_path in after if key_path not in followers and not is_within(key_path, given)]
    left = [key_path for key_path in stayed if _belongs_with(key, key_path, after, followers, without)]
    if not followers:
        name = key.rpartition('.')[2]
        left = left or [key_path for key_path in stayed if key_path[-1] == name]
        advice = 'Set what you mean in its place' if left else 'Name the setting by its whole path'
        raise InputError(
            f'{problem} would change nothing, since {cfg.filename} computes no setting from it. (If code of your own '
            f'reads it, edit the config.) {advice}{_listing(left, after)}'
        )
    if left:
        raise InputError(
            f'{problem} would apply only in part, since {cfg.filename} spells out settings that belong with it. Add '
            f'each to --cfg-options, be it with the value that it has{_listing(left, after)}'
        )
    for key_path in followers:
        start = (*key_path[:-1], 'begin')
        begin = after.get(start, 0)
        is_an_end = key_path[0] == 'param_scheduler' and key_path[-1] == 'end' and key_path in after
        if is_an_end and after[key_path] <= begin and not (is_within(key_path, given) or is_within(start, given)):
            raise InputError(
                f'{problem} is too short for {cfg.filename}: {dotted(key_path[:-1])} would begin at {begin} and end '
                f'at {after[key_path]}. Shorten its other phases too.'
            )
    return followers


def _is_read_by_own_code(key: str, cfg: Config) -> bool:
    """Tell whether a module among ``custom_imports`` reads a setting from the config, as in ``runner.cfg.note``."""
    name = re.escape(key.partition('.')[0])
    use = re.compile(rf"""runner\.cfg(\.|(\.get\(|\[|, )['"]){name}\b""")
    packages = tuple(f'{package}.' for package in imports_of(cfg) if package != 'mmbatch')
    for module_name, module in sys.modules.copy().items():
        with contextlib.suppress(OSError, TypeError):  # A module may have no source.
            if f'{module_name}.'.startswith(packages) and use.search(inspect.getsource(module)):
                return True
    return False


def _belongs_with(
    name: str, key_path: KeyPath, settings: FlatSettings, followers: Sequence[KeyPath], without: Config
) -> bool:
    """Tell whether the setting at ``key_path`` says what the variable ``name`` says, or is made to match it."""
    if str(key_path[0]).startswith('tta_'):  # Its sizes are meant to be others.
        return False
    value = settings[key_path]
    largest = max((each for _, each in walk(value) if type(each) in (int, float)), key=abs, default=0)
    if _SIZE_VARIABLE.fullmatch(name):
        makes_images = key_path[0] != 'model' or 'data_preprocessor' in key_path
        is_in_pixels = isinstance(largest, int) and abs(largest) > 1
        return makes_images and is_in_pixels and bool(_SIZE_KEYS.fullmatch(str(key_path[-1])))
    if _LENGTH_VARIABLE.fullmatch(name):
        by_epoch = 'epoch' in name
        length = without.train_cfg.get('max_epochs' if by_epoch else 'max_iters') if without.get('train_cfg') else None
        if not length or key_path[-1] not in _MOMENT_KEYS:
            return False
        has_the_unit = key_path[0] != 'param_scheduler' or settings.get((*key_path[:-1], 'by_epoch'), True) == by_epoch
        return has_the_unit and 2 * largest >= length  # What comes earlier is a warm-up, which needn't follow.

    others = [each for key, each in dict.items(without._cfg_dict) if key != name and is_variable(key)]
    has_its_key = key_path[-1] in (name, *(each[-1] for each in followers))
    is_telling = value is not None and not isinstance(value, bool)
    return has_its_key and is_telling and value == without.get(name) and value not in others


def _spelt(value: Any) -> str:
    return str(value).replace(', ', ',')


def _listing(key_paths: Sequence[KeyPath], settings: FlatSettings) -> str:
    lines = [f'\n    {dotted(key_path)}={_spelt(settings[key_path])}' for key_path in key_paths]
    return '. They are now:' + ''.join(lines) if lines else ', as in train_cfg.max_epochs.'
