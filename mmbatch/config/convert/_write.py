"""Save a conversion as a config file, and only if that file loads as what was meant."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..._utils import InputError, check_output
from .._edits import RUNNER_KEYS, Edit, apply_edits, dotted, edited, edits_between, is_within, settings_of
from .._load import config_files, explain_stale, find_config, full_name
from ..tuning import Tuning, tune
from ._conversion import convert
from ._result import DEFAULTS, Conversion, Options
from ._text import config_text, inherit, inherit_file, stale_message


def _load(path: Path, name: str) -> Config:
    try:
        return Config.fromfile(path)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # A config is a program, and may raise anything.
        raise InputError(explain_stale(error) or f'cannot read {name}: {type(error).__name__}: {error}') from error


def _load_text(text: str, folder: Path, name: str) -> Config:
    path = folder / f'mmbatch_{uuid.uuid4().hex}.py'
    try:
        path.write_text(text, encoding='utf-8')
        return _load(path, name)
    finally:
        path.unlink(missing_ok=True)


def _use_data(cfg: Config, data: dict[str, Any]) -> Conversion:
    """Return the edits for ``--data``. They only name the folder, so images and classes can be added later."""
    from ..data import expand_coco_folder

    edits = [Edit(('coco_folder',), {**settings_of(cfg).get('coco_folder', {}), **data})]
    if 'runner_type' not in cfg:
        edits.append(Edit(('runner_type',), 'mmbatch.CocoFolderRunner'))
    trial = copy.deepcopy(cfg)
    apply_edits(trial, edits)
    return Conversion(edits, expand_coco_folder(trial).splitlines(), inputs=[('coco_folder',)])


def _tune(cfg: Config, data: Conversion, tuning: Tuning, given: Iterable[str], source: Path) -> str:
    """Apply the flags to ``cfg``, as they would be with the edits for ``--data``, and return what has changed."""
    trial = Config(edited(settings_of(cfg), data.edits))
    object.__setattr__(trial, '_filename', str(source))
    before = settings_of(trial)
    changed = tune(trial, tuning, given=given)
    apply_edits(cfg, edits_between(before, settings_of(trial)))
    return changed


def _after_tuning(tuning: list[Edit], conversion: Conversion) -> Conversion:
    """Put the edits of the flags before those of a conversion, but for the ones that it writes over."""
    replaced = [
        dotted(key_path)
        for key_path, value in conversion.edits
        if not (isinstance(value, list) and any(isinstance(item, slice) for item in value))
    ]
    needed = [edit for edit in tuning if not is_within(edit.key_path, replaced)]
    conversion.edits[:0] = needed
    inputs = [edit.key_path for edit in needed if edit.key_path[0] in RUNNER_KEYS]
    conversion.inputs += [key_path for key_path in inputs if not is_within(key_path, map(dotted, conversion.inputs))]
    return conversion


def write_converted(
    name: str,
    output: Path,
    options: Options = DEFAULTS,
    data: dict[str, Any] | None = None,
    force: bool = False,
    tuning: Tuning | None = None,
    settings: dict[str, Any] | None = None,
) -> Conversion:
    """Convert the config ``name``, as the command takes it, into ``output``. Without edits, nothing is written.

    ``data`` has settings of ``coco_folder``. ``force`` replaces an existing file, unless the config is read from it.
    ``tuning`` is written into the file too, with the ``settings`` (dotted keys) that it is to leave as they are given.
    """
    name = full_name(name)
    source = find_config(name)
    check_output(output, [source], force=force)
    output.parent.mkdir(parents=True, exist_ok=True)
    from_package = '::' in name and not name.startswith('mmbatch::')  # mmdet's own scripts can't find the latter.
    # Inheriting from a package adds scopes to the settings, so see them as the new config will.
    cfg = _load_text(inherit(name), output.parent, name) if from_package else _load(source, name)
    if output.exists():
        check_output(output, config_files(source), force=force)
    tuned = copy.deepcopy(cfg)
    tuned.merge_from_dict(settings or {})
    found = _use_data(tuned, data) if data else Conversion()
    changed = _tune(tuned, found, tuning or Tuning(), settings or {}, source)
    try:
        conversion = convert(tuned, options)
    except InputError as reason:
        raise InputError(f'cannot convert {name}: {reason}') from reason
    conversion = _after_tuning(edits_between(settings_of(cfg), settings_of(tuned)), conversion)
    conversion += found
    conversion.changes += changed.splitlines()
    if conversion.edits:
        lazy = Config._is_lazy_import(str(source))
        header = inherit(name) if from_package else inherit_file(source, output.parent, lazy)
        text = config_text(
            header, stale_message(source.name, options, tuning or Tuning()), settings_of(cfg), conversion, lazy
        )
        loaded = settings_of(_load_text(text, output.parent, f'{name} converted'))
        apply_edits(cfg, conversion.edits)
        meant = settings_of(cfg)
        for key in {edit.key_path[0] for edit in conversion.edits}:
            if repr(loaded[key]) != repr(meant[key]):
                raise InputError(f'cannot convert {name}: its {key} changes when inherited. Use mmbatch train --fast.')
        output.write_text(text, encoding='utf-8')
    return conversion
