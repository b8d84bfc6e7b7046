"""Stop at ``--cfg-options`` that would change nothing, or only a part of what they name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Dict

from mmengine.config import Config

from .._errors import InputError
from .._variables import differences, dotted, flat_settings, set_setting
from ._walk import Address, walk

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

_Settings = Dict[Address, Any]

_OUR_KEYS = ('trusted_hooks',)  # mmbatch reads these, and a Runner doesn't.
_SIZE_VARIABLE = re.compile(r'(img|image|input)_(scale|size)|imgsz')
_SIZE_KEYS = re.compile(r'(img_|image_|input_|crop_)?(scale|size)s?|random_size_range|border|(max_)?(width|height)')
_LENGTH_VARIABLE = re.compile(r'(max_|num_|total_)?(epoch|iter)s?')
_MOMENT_KEYS = ('max_epochs', 'max_iters', 'begin', 'end', 'T_max', 'milestones', 'switch_epoch', 'dynamic_intervals')
_KEYS_OF_THE_DATA = ('dataset', 'ann_file', 'type', 'num_classes', 'num_things_classes', 'save_best')


def is_variable(key: str) -> bool:
    """Whether the dotted key begins with a name that no run reads."""
    return key.partition('.')[0] not in (*RUNNER_KEYS, *_OUR_KEYS)


def check_variable(key: str, value: Any, without: Config, cfg: Config, given: Iterable[str]) -> list[Address]:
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
    stayed = [address for address in after if address not in moved and not _is_within(address, given)]
    left = [address for address in stayed if _belongs_with(key, address, after, moved, without)]
    if not moved:
        name = key.rpartition('.')[2]
        left = left or [address for address in stayed if address[-1] == name]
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
    for address in moved:
        start = (*address[:-1], 'begin')
        begin = after.get(start, 0)
        is_an_end = address[0] == 'param_scheduler' and address[-1] == 'end' and address in after
        if is_an_end and after[address] <= begin and not (_is_within(address, given) or _is_within(start, given)):
            raise InputError(
                f'{problem} is too short for {cfg.filename}: {dotted(address[:-1])} would begin at {begin} and end '
                f'at {after[address]}. Shorten its other phases too.'
            )
    return moved


def _run_settings(cfg: Config) -> _Settings:
    return flat_settings({key: value for key, value in dict.items(cfg._cfg_dict) if key in RUNNER_KEYS})


def _is_within(address: Address, keys: Iterable[str]) -> bool:
    return any(f'{dotted(address)}.'.startswith(f'{key}.') for key in keys)


def _belongs_with(name: str, address: Address, settings: _Settings, moved: Sequence[Address], without: Config) -> bool:
    """Whether the setting at ``address`` says what the variable ``name`` says, or is made to match it."""
    if str(address[0]).startswith('tta_'):  # Its sizes are meant to be others.
        return False
    value = settings[address]
    largest = max((each for _, each in walk(value) if type(each) in (int, float)), key=abs, default=0)
    if _SIZE_VARIABLE.fullmatch(name):
        makes_images = address[0] != 'model' or 'data_preprocessor' in address
        is_in_pixels = isinstance(largest, int) and abs(largest) > 1
        return makes_images and is_in_pixels and bool(_SIZE_KEYS.fullmatch(str(address[-1])))
    if _LENGTH_VARIABLE.fullmatch(name):
        by_epoch = 'epoch' in name
        length = without.train_cfg.get('max_epochs' if by_epoch else 'max_iters') if without.get('train_cfg') else None
        if not length or address[-1] not in _MOMENT_KEYS:
            return False
        has_the_unit = address[0] != 'param_scheduler' or settings.get((*address[:-1], 'by_epoch'), True) == by_epoch
        return has_the_unit and 2 * largest >= length  # What comes earlier is a warm-up, which needn't follow.

    others = [each for key, each in dict.items(without._cfg_dict) if key != name and is_variable(key)]
    has_its_key = address[-1] in (name, *(each[-1] for each in moved))
    is_telling = value is not None and not isinstance(value, bool)
    return has_its_key and is_telling and value == without.get(name) and value not in others


def _spelt(value: Any) -> str:
    return str(value).replace(', ', ',')


def _listing(addresses: Sequence[Address], settings: _Settings) -> str:
    lines = [f'\n    {dotted(address)}={_spelt(settings[address])}' for address in addresses]
    return '. They are now:' + ''.join(lines) if lines else ', as in train_cfg.max_epochs.'


def settings_of_options(cfg: Config, keys: Iterable[str], moved: Mapping[str, list[Address]]) -> dict[str, _Settings]:
    """What each option has set. ``moved`` has the settings that followed each variable."""
    settings = _run_settings(cfg)
    asked = {}
    for key in keys:
        if key in moved:  # Of several datasets' pipelines, --data keeps one.
            addresses = [address for address in moved[key] if 'pipeline' not in address]
        else:
            addresses = [address for address in settings if _is_within(address, [key])]
        asked[key] = {address: settings.get(address) for address in addresses}
    return asked


def keep_options(cfg: Config, asked: Mapping[str, _Settings]) -> None:
    """After ``coco_folder`` has been expanded, set the options that it overrode again, or stop if they name data.

    What followed a variable is not set again, since it would give way in an edited file too.
    """
    settings = _run_settings(cfg)
    unwrapped = {_unwrapped(dotted(address)): value for address, value in settings.items()}
    for key, wanted in asked.items():
        for address, value in wanted.items():
            place = _unwrapped(dotted(address))
            now = unwrapped.get(place)
            advice = 'The settings of coco_folder choose the files and the classes, as in coco_folder.train=FILE.'
            if address[-2:] == ('filter_cfg', 'filter_empty_gt'):
                now = bool(unwrapped.get(place.replace('filter_cfg.filter_empty_gt', 'skip_empty')))
                advice = f'Its counterpart is coco_folder.skip_empty={value}.'
            if repr(now) == repr(value) or cfg.get(address[0]) is None or address[-1] == '_delete_':
                continue
            if address not in settings or any(part in _KEYS_OF_THE_DATA for part in address):
                raise InputError(
                    f'--cfg-options {key}=... would be dropped: with --data, {dotted(address)} follows from the '
                    f'folder. Leave out one of the two. {advice}'
                )
            if not is_variable(key):
                set_setting(cfg, address, value)


def _unwrapped(key: str) -> str:
    """The key of a dataset's setting, once the first of several datasets has taken the place of them all."""
    return re.sub(r'\.datasets\.0(\.datasets\.0|\.dataset)*(?=\.)', '', key)
