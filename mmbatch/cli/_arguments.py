"""The config or the detector that the arguments describe."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from .._utils import InputError, remove_prefix
from ..config import (
    Detector,
    Tuning,
    check_steps,
    full_name,
    is_variable,
    load_config,
    load_detector,
    removing_steps,
    tune,
    tune_for_checkpoint,
)
from ._checks import check_preprocessor

_PATH_KEY = re.compile(
    r'coco_folder\.(root|yaml|names|texts|train|val|test|\w*(?<!check_)images)|(.*\.)?(data_prefix\.\w+'
    r'|(\w+_)?(root|dir|file)|load_from|outfile_prefix|(classes_)?checkpoint|pretrained|cache)'
)
_SPACE = '\0'  # Stands for a space while mmengine parses. No argument of a command can contain it.


def read_options(options: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Read the keys and texts of ``--cfg-options`` as mmengine does, but keep spaces, and take a path for text.

    mmengine would read the folders ``my data``, ``a,b`` and ``007`` as ``mydata``, a list and 7.
    """
    return {key: _value(key, text) for key, text in options}


def _value(key: str, text: str) -> Any:
    is_list = re.fullmatch(r'\[.*\]|\(.*,.*\)', text) and not key.startswith('coco_folder.')
    if _PATH_KEY.fullmatch(key) and not is_list and text not in ('None', 'True', 'False'):
        return re.sub(r"""^(['"])(.*)\1$""", r'\2', text)
    # Spaces around the items of a list mean nothing, and those within an item are part of it.
    return _with_spaces(DictAction._parse_iterable(re.sub(r' *([][(),]|^|$) *', r'\1', text).replace(' ', _SPACE)))


def _with_spaces(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(map(_with_spaces, value))
    return value.replace(_SPACE, ' ') if isinstance(value, str) else value


def _config_options(args: Namespace) -> dict[str, Any]:
    """Return ``--cfg-options``, with the settings that ``--data`` stands for."""
    data = {} if args.data is None else {'coco_folder.root': args.data, 'coco_folder.override': True}
    options = args.cfg_options or {}
    for key, value in data.items():
        if options.get(key, value) != value:
            raise InputError(f'--cfg-options {key}=... would be dropped: --data sets it. Leave out one of the two.')
    if args.texts is not None:
        if args.data is None:
            raise InputError('--texts needs --data, whose classes it describes.')
        if options.get('coco_folder.texts', args.texts) != args.texts:
            raise InputError('--cfg-options coco_folder.texts=... would be dropped: --texts sets it.')
        data['coco_folder.texts'] = args.texts
    return {**options, **data}


def settings_to_write(args: Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings of ``coco_folder``, and the other options, for a command that writes them into a file.

    It takes others only where ``--epochs`` or ``--imgsz`` may ask for them.
    """
    options = _config_options(args)
    others = {key: value for key, value in options.items() if not key.startswith('coco_folder.')}
    for key in others:
        if is_variable(key) or not (args.epochs or args.imgsz):
            raise InputError(f'--cfg-options takes only settings of coco_folder here. Set {key} in the config.')
    settings = {remove_prefix(key, 'coco_folder.'): value for key, value in options.items() if key not in others}
    for key in ('root', 'texts'):
        if settings.get(key):
            settings[key] = str(Path(settings[key]).expanduser().absolute())
    return settings, others


def read_config(args: Namespace, checkpoint: str | None = None, training_only: bool = False) -> Config:
    """Return the config that the arguments describe: for training, or to test ``checkpoint``."""

    def edit(cfg: Config) -> str:
        with removing_steps(cfg, args.without):
            return tune_for_checkpoint(cfg, checkpoint, args.imgsz) if checkpoint else tune(cfg, Tuning.of(args))

    cache = getattr(args, 'cache', None)
    cfg = load_config(args.config, _config_options(args), checkpoint, print, cache, training_only, edit)
    if checkpoint is None:
        check_steps(cfg)
    check_preprocessor(cfg)
    return cfg


def work_dir_of(args: Namespace, cfg: Config) -> str:
    """Return the config's work folder. By default it has the name that was typed, which may not be the file's."""
    is_from_an_index = full_name(args.config) != args.config
    return cfg.get('work_dir') or str(Path('work_dirs', args.config if is_from_an_index else Path(cfg.filename).stem))


def read_detector(cfg: Config, checkpoint: str) -> Detector:
    """Load a trained model, and print the warnings about it."""
    detector = load_detector(cfg, checkpoint)
    for warning in detector.warnings:
        print(f'Warning: {warning}', file=sys.stderr)
    return detector
