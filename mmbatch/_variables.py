"""Evaluate a config, with its bases, as if a variable at its top had been edited.

mmengine sets options after the files have run, when the pipelines and the model have long been made from variables
such as ``img_scale``.
"""

from __future__ import annotations

import copy
import functools
import operator
import os
from collections.abc import Mapping
from types import CodeType
from typing import Any
from unittest import mock

import mmengine.config.config
from mmengine.config import Config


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
    """The file of ``cfg`` with the variables and options that it was read with, and none of the later edits."""
    variables, options = vars(cfg).get('_evaluated_with', ({}, {}))
    return evaluate(cfg.filename, {**variables, **more_variables}, options)


def options_of(cfg: Config) -> Mapping[str, Any]:
    """The options, by their dotted keys, that ``cfg`` was read with."""
    return vars(cfg).get('_evaluated_with', ({}, {}))[1]


def flat_settings(value: Any, address: tuple = ()) -> dict[tuple, Any]:
    """Each setting of a config by its keys and indices. A list of numbers is one setting. Nothing gets imported."""
    if isinstance(value, Config):
        value = value._cfg_dict
    if isinstance(value, dict):
        items = list(dict.items(value))
    elif isinstance(value, (list, tuple)) and any(map(_holds_dict, value)):
        items = list(enumerate(value))
    else:
        return {address: value}
    return {place: leaf for key, item in items for place, leaf in flat_settings(item, (*address, key)).items()}


def _holds_dict(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, (list, tuple)) and any(map(_holds_dict, value)))


def differences(before: Mapping[tuple, Any], after: Mapping[tuple, Any]) -> list[tuple]:
    """The addresses at which two results of :func:`flat_settings` differ. What is absent counts as None."""
    # What a lazy config imports is equal only in its text.
    return [address for address in {**before, **after} if repr(before.get(address)) != repr(after.get(address))]


def set_setting(cfg: Config, address: tuple, value: Any) -> None:
    functools.reduce(operator.getitem, address[:-1], cfg)[address[-1]] = value


def dotted(address: tuple) -> str:
    """The key that ``--cfg-options`` takes for ``address``."""
    return '.'.join(map(str, address))
