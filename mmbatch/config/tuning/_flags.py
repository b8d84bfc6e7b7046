"""Apply the four flags to a config.

Each names a result, not a factor, so a config that already has it stays as it is.
"""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from ..._utils import InputError, absolute_path
from ...engine import read_checkpoint
from .._edits import settings_of
from .._load import config_files
from .._model_index import names_in_index, published_weights
from .._variables import options_of, variables_of
from ._parts import Changes
from ._schedule import rank_count, set_epochs
from ._size import SIZE_VARIABLES, set_size

_APPLIED = 'fine_tuning_flags'  # The setting that says which flags have changed a config.
_VARIABLES = dict(epochs=('max_epochs', 'max_iters'), imgsz=SIZE_VARIABLES, batch=('train_batch_size_per_gpu',))
_OF_A_TEST = re.compile(r'test_dataloader\..*(pipeline|batch_shapes_cfg)')  # Options that may set its size.
_FAR = 4  # A batch that is so many times the recipe's, or the reverse, may need another learning rate.


class Tuning(NamedTuple):
    """The values of the flags of these names. None leaves the config as it is."""

    epochs: int | None = None
    imgsz: int | None = None
    batch: int | None = None
    weights: str | None = None

    @classmethod
    def of(cls, args: Any) -> Tuning:
        """Return those of the flags that parsed arguments have."""
        return cls(*(getattr(args, name, None) for name in cls._fields))

    def flags(self) -> list[str]:
        """Return the flags as they are typed."""
        return [f'--{name} {shlex.quote(str(value))}' for name, value in self._asdict().items() if value is not None]


def tune(cfg: Config, tuning: Tuning, training: bool = True, given: Iterable[str] = ()) -> str:
    """Apply the flags to ``cfg``, and return what has changed.

    Args:
        training: Whether the config is to be trained. If not, only what a test reads is changed.
        given: The dotted keys of settings that stay as they are, beside the options that ``cfg`` was read with.
    """
    if tuning == Tuning():
        return ''
    settings = settings_of(cfg)
    given = [*given, *options_of(cfg)]
    if tuning.batch and not tuning.epochs and '--epochs' in settings.get(_APPLIED, ''):
        # The warm-up was fitted to the number of iterations that the former batch gave.
        tuning = tuning._replace(epochs=(settings.get('train_cfg') or {}).get('max_epochs'))
    lines = []
    for name in ('imgsz', 'batch', 'epochs', 'weights'):  # The length of an epoch depends on the batch.
        value = getattr(tuning, name)
        if value is None:
            continue
        changes = Changes(f'--{name} {value}', settings, given)
        if name != 'weights' and value < 1:
            raise InputError(f'--{name} must be at least 1, but is {value}.')
        for variable in variables_of(cfg).keys() & set(_VARIABLES.get(name, ())):
            raise InputError(f'{changes.flag} and --cfg-options both set {variable}. Leave out one of the two.')
        if name == 'imgsz':
            set_size(changes, value, training, cfg)
            changes.refuse_unknown("the images' size")
        elif name == 'batch':
            _set_batch(changes, value)
        elif name == 'epochs':
            set_epochs(changes, value)
            changes.refuse_unknown("the run's length")
        else:
            _set_weights(changes, value, cfg.filename)
        if not changes.any_made:
            changes.say('the config has that already')
        elif name != 'weights' and training:
            flags = {**_values(settings.get(_APPLIED, '')), f'--{name}': value}
            settings[_APPLIED] = ' '.join(f'{flag} {flags[flag]}' for flag in sorted(flags))
        lines.append('\n    '.join([changes.flag, *changes.lines]))

    before = settings_of(cfg)
    for key in {**before, **settings}:
        if repr(before.get(key)) != repr(settings.get(key)):
            cfg[key] = settings.get(key)
    return '\n'.join(lines)


def tune_for_checkpoint(cfg: Config, checkpoint: str, imgsz: int | None = None, training: bool = False) -> str:
    """Apply ``imgsz`` to ``cfg``, or else the ``--imgsz`` that ``checkpoint`` was trained with. Return what changed."""
    is_sized = any(key in SIZE_VARIABLES for key in variables_of(cfg)) or any(map(_OF_A_TEST.match, options_of(cfg)))
    if imgsz or is_sized:
        return tune(cfg, Tuning(imgsz=imgsz), training)
    try:
        trained = _values(_flags_of_run(checkpoint)).get('--imgsz')
    except InputError:  # Loading the weights reports that, after any fault of the config.
        return ''
    if trained in (None, _values(cfg.get(_APPLIED, '')).get('--imgsz')):
        return ''
    try:
        return f'{checkpoint} was trained with {tune(cfg, Tuning(imgsz=trained), training)}'
    except InputError as error:
        raise InputError(
            f'{checkpoint} was trained with --imgsz {trained}. Give its work folder in place of the config, or mend '
            f'this: {error}'
        ) from error


def _values(flags: str) -> dict[str, int]:
    return {flag: int(value) for flag, value in re.findall(r'(--\w+) (\d+)', flags)}


def _flags_of_run(checkpoint: str) -> str:
    content = read_checkpoint(checkpoint)
    meta = (content.get('meta') if isinstance(content, dict) else None) or {}
    found = re.search(rf"^{_APPLIED} ?= ?'(.*)'", str(meta.get('cfg')), re.MULTILINE)
    return found[1] if found else ''


def check_resumed_flags(cfg: Config) -> None:
    """Stop if ``cfg`` resumes a run that had other flags. The checkpoint would bring back a part of its schedule."""
    if not cfg.get('resume') or not cfg.get('load_from'):
        return
    flags = [_flags_of_run(cfg.load_from), cfg.get(_APPLIED, '')]
    if flags[0] != flags[1]:
        then, now = (each or 'none of --batch, --epochs and --imgsz' for each in flags)
        raise InputError(
            f'{cfg.load_from} is from a run with {then}, and this one has {now}. To resume, give the flags of that '
            f'run. To train on with others, replace --resume by --weights {cfg.load_from}.'
        )


def _set_batch(changes: Changes, batch: int) -> None:
    settings = changes.settings
    loader = settings.get('train_dataloader')
    if not loader:
        raise InputError(f'{changes.flag} needs a config with a train_dataloader.')
    old = loader.get('batch_size', 1)
    changes.require(('train_dataloader', 'batch_size'), batch)
    changes.set(('train_dataloader', 'batch_size'), batch, 1)
    for key in ('sampler', 'batch_sampler'):
        if 'batch_size' in (loader.get(key) or ()):
            changes.set(('train_dataloader', key, 'batch_size'), batch)
    optimizer = (settings.get('optim_wrapper') or {}).get('optimizer') or {}
    if 'batch_size_per_gpu' in optimizer:  # mmyolo scales the weight decay by it.
        changes.set(('optim_wrapper', 'optimizer', 'batch_size_per_gpu'), batch)
    if 'train_batch_size_per_gpu' in settings:
        settings['train_batch_size_per_gpu'] = batch

    scaling = settings.get('auto_scale_lr') or {}
    base = scaling.get('base_batch_size')
    ratios = [batch / old, *([batch * rank_count() / base] if base else [])]
    if batch != old and 'lr' in optimizer and not scaling.get('enable') and any(max(x, 1 / x) >= _FAR for x in ratios):
        option = '' if base else ', given --cfg-options auto_scale_lr.base_batch_size=N for the total that it suits'
        changes.say(
            f"the batch is far from the recipe's, and the learning rate, {optimizer['lr']:g}, follows it only with "
            f'--auto-scale-lr{option}'
        )


def _weights_file(path: Path) -> Path:
    """Return ``path``, or the place beside a log to which a run that started from it has moved it."""
    files = [path] if path.is_file() else sorted(path.parent.glob(f'{"[0-9]" * 8}_*/{glob.escape(path.name)}'))
    if len(files) != 1:
        hint = f' Earlier runs have one of that name: {", ".join(map(str, files))}' if files else ''
        raise InputError(f'--weights takes a checkpoint, or the word pretrained, and {path} is no file.{hint}')
    return files[0]


def _set_weights(changes: Changes, weights: str, filename: str | None) -> None:
    if weights == 'pretrained':
        weights = published_weights(names_in_index(config_files(Path(filename))) if filename else [])
    elif '://' not in weights:
        weights = str(absolute_path(_weights_file(Path(os.path.expanduser(weights)))))
    if 'load_from' in changes.settings:
        changes.require(('load_from',), weights)
    changes.set(('load_from',), weights)
    if changes.settings.get('resume'):  # It would continue the checkpoint's own run.
        changes.require(('resume',), False)
        changes.set(('resume',), False)
    # The checkpoint has a backbone, so fetching another would be in vain.
    for key_path, initial in list(changes.in_model('init_cfg')):
        if key_path[-2] == 'backbone' and isinstance(initial, dict) and initial.get('type') == 'Pretrained':
            changes.set(key_path, None)
