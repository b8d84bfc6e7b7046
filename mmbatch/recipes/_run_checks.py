"""Hold a preprocessor's transforms against the hooks, the loop and the dataset, which a config sets apart."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from .._errors import InputError
from ..transforms import Mixing, Stage
from ._synonyms import refuse_picking_dataset

_BETTER = 'Or train the original config with --fast, or convert it with --to workers: then the hooks alone decide.'


def _name(step: Any) -> str:
    kind = step.get('type') if isinstance(step, dict) else type(step)
    return str(getattr(kind, '__name__', kind)).rpartition('.')[2]


def _is_a(hook: Any, package: str, name: str) -> bool:
    return any((base.__module__.partition('.')[0], base.__name__) == (package, name) for base in type(hook).__mro__)


def _is_shortened(steps: Sequence[Any]) -> bool:
    """Whether a pipeline looks as one that has given up its last steps to a ``Stage``."""
    packer = steps[-1] if steps else None
    ours = isinstance(packer, dict) and packer.get('type') == 'mmbatch.PackDetInputs'
    fused = [twin for step in steps if _name(step) == 'Fused' and isinstance(step, dict) for twin in step['transforms']]
    return ours and set(map(_name, fused)) <= {'Shrink'}


def _disagreement(hook: Any, epoch: int, boundary: int) -> str:
    return (
        f'{type(hook).__name__} switches the recipe at epoch {epoch} (counted from 0), but the steps in '
        f'data_preprocessor.transforms switch at epoch {boundary}. Set begin={boundary} or end={boundary} of each '
        f'mmbatch.Stage there to {epoch}. {_BETTER}'
    )


def _check_skipping(hook: Any, stages: Iterable[Stage], epochs: int) -> None:
    """mmdet's ``YOLOXModeSwitchHook`` can't turn off the steps that are in a ``Stage``, which has to end with it."""
    epoch = epochs - hook.num_last_epochs - 1
    skipped = {key.rpartition('.')[2] for key in hook.skip_type_keys}
    ends = {stage.end for stage in stages if stage.end is not None and set(map(_name, stage.transforms)) & skipped}
    if not ends or max(ends) == max(epoch, 0) or min(epoch, max(ends)) >= epochs:
        return
    message = _disagreement(hook, max(epoch, 0), max(ends))
    if epoch >= 0 or max(ends) >= epochs:
        raise InputError(message)
    warnings.warn(message, stacklevel=1)  # The Stage was set for this run, and the hook for a longer one.


def check_run(runner: Any, by_epoch: bool) -> None:
    """Raise an ``InputError`` if the model would get other data than its config means."""
    modules = list(runner.model.modules())
    if any(isinstance(module, Mixing) for module in modules):
        refuse_picking_dataset(runner.train_dataloader.dataset)
    stages = [module for module in modules if isinstance(module, Stage) and module.by_epoch]
    boundaries = {at for stage in stages for at in (stage.begin, stage.end) if at}
    if not by_epoch:
        if boundaries:
            warnings.warn(
                f'A mmbatch.Stage switches at epoch {min(boundaries)}, but an iteration-based loop stays in epoch 0, '
                'so it never will. Give it by_epoch=False, and begin and end in iterations.',
                stacklevel=1,
            )
        return
    switches = []
    for hook in runner.hooks:
        if _is_a(hook, 'mmdet', 'YOLOXModeSwitchHook'):
            _check_skipping(hook, stages, runner.max_epochs)
        elif _is_a(hook, 'mmdet', 'PipelineSwitchHook'):
            switches.append((hook, max(hook.switch_epoch, 0), hook.switch_pipeline))
        elif _is_a(hook, 'mmyolo', 'YOLOXModeSwitchHook'):
            epoch = runner.max_epochs - hook.num_last_epochs - 1  # It waits for that very epoch.
            switches.append((hook, epoch if epoch >= 0 else runner.max_epochs, hook.new_train_pipeline_cfg or ()))

    alone = boundaries - {epoch for _, epoch, _ in switches}
    first = (runner.cfg.get('train_dataloader') or {}).get('dataset')
    for hook, epoch, steps in switches:
        if _is_shortened(steps):
            if alone and epoch not in boundaries and min(epoch, *alone) < runner.max_epochs:
                raise InputError(_disagreement(hook, epoch, min(alone)))
        elif epoch < runner.max_epochs and isinstance(first, dict) and _is_shortened(first.get('pipeline', ())):
            staged = {
                _name(twin) for stage in stages if stage.end is None or stage.end > epoch for twin in stage.transforms
            }
            if twice := staged & set(map(_name, steps)) - set(map(_name, first['pipeline'])):
                raise InputError(
                    f'From epoch {epoch} on, {min(twice)} would run twice: in the pipeline of {type(hook).__name__}, '
                    f'and in a mmbatch.Stage of data_preprocessor.transforms. Remove it from one of them. {_BETTER}'
                )
