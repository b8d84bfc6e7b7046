"""Apply ``--cfg-options`` in full or stop, also where they set a variable that the config was written from."""

from __future__ import annotations

import copy
import functools
import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType
from typing import Any, Dict
from unittest import mock

import mmengine.config.config
from mmengine.config import Config

from .._utils import InputError, KeyPath, walk

# Evaluate a config, with its bases, as if a variable at its top had been edited.
#
# mmengine sets options after the files have run, when the pipelines and the model have long been made from variables
# such as ``img_scale``.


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


def flat_settings(value: Any, key_path: tuple = ()) -> dict[tuple, Any]:
    """Each setting of a config by its keys and indices. A list of numbers is one setting. Nothing gets imported."""
    if isinstance(value, Config):
        value = value._cfg_dict
    if isinstance(value, dict):
        items = list(dict.items(value))
    elif isinstance(value, (list, tuple)) and any(map(_holds_dict, value)):
        items = list(enumerate(value))
    else:
        return {key_path: value}
    return {place: leaf for key, item in items for place, leaf in flat_settings(item, (*key_path, key)).items()}


def _holds_dict(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, (list, tuple)) and any(map(_holds_dict, value)))


def differences(before: Mapping[tuple, Any], after: Mapping[tuple, Any]) -> list[tuple]:
    """The addresses at which two results of :func:`flat_settings` differ. What is absent counts as None."""
    # What a lazy config imports is equal only in its text.
    return [key_path for key_path in {**before, **after} if repr(before.get(key_path)) != repr(after.get(key_path))]


def set_setting(cfg: Config, key_path: tuple, value: Any) -> None:
    functools.reduce(operator.getitem, key_path[:-1], cfg)[key_path[-1]] = value


def dotted(key_path: tuple) -> str:
    """The key that ``--cfg-options`` takes for ``key_path``."""
    return '.'.join(map(str, key_path))


RUNNER_KEYS = (
    'default_scope',
    'custom_imports',
    'runner_type',
    'coco_folder',
    'model',
    'data_preprocessor',
    *(f'{split}_{part}' for split in ('test', 'val') for part in ('dataloader', 'evaluator', 'cfg')),
    'tta_model',
    'tta_pipeline',
    'train_dataloader',
    'train_cfg',
    'strategy',
    'optim_wrapper',
    'param_scheduler',
    'auto_scale_lr',
    'custom_hooks',
    'default_hooks',
    'env_cfg',
    'randomness',
    'log_level',
    'log_processor',
    'visualizer',
    'model_wrapper_cfg',
    'find_unused_parameters',
    'sync_bn',
    'activation_checkpointing',
    'efficient_conv_bn_eval',
    'compile',
    'work_dir',
    'experiment_name',
    'load_from',
    'resume',
    'launcher',
)
"""The settings at the top of a config that a run reads. All others only served to write these."""

_Settings = Dict[KeyPath, Any]

_OUR_KEYS = ('trusted_hooks',)  # mmbatch reads these, and a Runner doesn't.
_SIZE_VARIABLE = re.compile(r'(img|image|input)_(scale|size)|imgsz')
_SIZE_KEYS = re.compile(r'(img_|image_|input_|crop_)?(scale|size)s?|random_size_range|border|(max_)?(width|height)')
_LENGTH_VARIABLE = re.compile(r'(max_|num_|total_)?(epoch|iter)s?')
_MOMENT_KEYS = ('max_epochs', 'max_iters', 'begin', 'end', 'T_max', 'milestones', 'switch_epoch', 'dynamic_intervals')
_KEYS_OF_THE_DATA = ('dataset', 'ann_file', 'type', 'num_classes', 'num_things_classes', 'save_best')


def is_variable(key: str) -> bool:
    """Whether the dotted key begins with a name that no run reads."""
    return key.partition('.')[0] not in (*RUNNER_KEYS, *_OUR_KEYS)


def check_variable(key: str, value: Any, without: Config, cfg: Config, given: Iterable[str]) -> list[KeyPath]:
    """Return the settings that follow a variable. Stop if there are none, or if others should have followed too.

    Args:
        without: The config with all options but this variable.
        cfg: The same with it.
        given: The keys of all options. What they set is as the user wants it.
    """
    before = _run_settings(without)
    after = _run_settings(cfg)
    moved = differences(before, after)
    old_value = without.get(key)
    if not moved and key in without and old_value == value:
        return []
    problem = f'--cfg-options {key}={_spelt(value)}'
    given = list(given)
    stayed = [key_path for key_path in after if key_path not in moved and not _is_within(key_path, given)]
    left = [key_path for key_path in stayed if _belongs_with(key, key_path, after, moved, without)]
    if not moved:
        name = key.rpartition('.')[2]
        left = left or [key_path for key_path in stayed if key_path[-1] == name]
        advice = 'Set what you mean in its place' if left else 'Name the setting by its whole path'
        raise InputError(
            f'{problem} would change nothing, since {cfg.filename} computes no setting from it. (If code of your own '
            f'reads it, set it in the config.) {advice}{_listing(left, after)}'
        )
    if left:
        raise InputError(
            f'{problem} would apply only in part, since {cfg.filename} spells out settings that belong with it. Add '
            f'each to --cfg-options, be it with the value that it has{_listing(left, after)}'
        )
    for key_path in moved:
        start = (*key_path[:-1], 'begin')
        begin = after.get(start, 0)
        is_an_end = key_path[0] == 'param_scheduler' and key_path[-1] == 'end' and key_path in after
        if is_an_end and after[key_path] <= begin and not (_is_within(key_path, given) or _is_within(start, given)):
            raise InputError(
                f'{problem} is too short for {cfg.filename}: {dotted(key_path[:-1])} would begin at {begin} and end '
                f'at {after[key_path]}. Shorten its other phases too.'
            )
    return moved


def _run_settings(cfg: Config) -> _Settings:
    return flat_settings({key: value for key, value in dict.items(cfg._cfg_dict) if key in RUNNER_KEYS})


def _is_within(key_path: KeyPath, keys: Iterable[str]) -> bool:
    return any(f'{dotted(key_path)}.'.startswith(f'{key}.') for key in keys)


def _belongs_with(name: str, key_path: KeyPath, settings: _Settings, moved: Sequence[KeyPath], without: Config) -> bool:
    """Whether the setting at ``key_path`` says what the variable ``name`` says, or is made to match it."""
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
    has_its_key = key_path[-1] in (name, *(each[-1] for each in moved))
    is_telling = value is not None and not isinstance(value, bool)
    return has_its_key and is_telling and value == without.get(name) and value not in others


def _spelt(value: Any) -> str:
    return str(value).replace(', ', ',')


def _listing(addresses: Sequence[KeyPath], settings: _Settings) -> str:
    lines = [f'\n    {dotted(key_path)}={_spelt(settings[key_path])}' for key_path in addresses]
    return '. They are now:' + ''.join(lines) if lines else ', as in train_cfg.max_epochs.'


def settings_of_options(cfg: Config, keys: Iterable[str], moved: Mapping[str, list[KeyPath]]) -> dict[str, _Settings]:
    """What each option has set. ``moved`` has the settings that followed each variable."""
    settings = _run_settings(cfg)
    asked = {}
    for key in keys:
        if key in moved:  # Of several datasets' pipelines, --data keeps one.
            addresses = [key_path for key_path in moved[key] if 'pipeline' not in key_path]
        else:
            addresses = [key_path for key_path in settings if _is_within(key_path, [key])]
        asked[key] = {key_path: settings.get(key_path) for key_path in addresses}
    return asked


def keep_options(cfg: Config, asked: Mapping[str, _Settings]) -> None:
    """After ``coco_folder`` has been expanded, set the options that it overrode again, or stop if they name data.

    What followed a variable is not set again, since it would give way in an edited file too.
    """
    settings = _run_settings(cfg)
    unwrapped = {_unwrapped(dotted(key_path)): value for key_path, value in settings.items()}
    for key, wanted in asked.items():
        for key_path, value in wanted.items():
            place = _unwrapped(dotted(key_path))
            now = unwrapped.get(place)
            advice = 'The settings of coco_folder choose the files and the classes, as in coco_folder.train=FILE.'
            if key_path[-2:] == ('filter_cfg', 'filter_empty_gt'):
                now = bool(unwrapped.get(place.replace('filter_cfg.filter_empty_gt', 'skip_empty')))
                advice = f'Its counterpart is coco_folder.skip_empty={value}.'
            if repr(now) == repr(value) or cfg.get(key_path[0]) is None or key_path[-1] == '_delete_':
                continue
            if key_path not in settings or any(part in _KEYS_OF_THE_DATA for part in key_path):
                raise InputError(
                    f'--cfg-options {key}=... would be dropped: with --data, {dotted(key_path)} follows from the '
                    f'folder. Leave out one of the two. {advice}'
                )
            if not is_variable(key):
                set_setting(cfg, key_path, value)


def _unwrapped(key: str) -> str:
    """The key of a dataset's setting, once the first of several datasets has taken the place of them all."""
    return re.sub(r'\.datasets\.0(\.datasets\.0|\.dataset)*(?=\.)', '', key)
