"""Check that a run's hooks, loop and dataset agree with our transforms, in the workers or in a preprocessor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._utils import InputError, ancestry, datasets_in, short_type_name
from ..transforms import TRUSTED_HOOKS, Fused, Mixing, Stage, find_step_access, refuse_picking_dataset, trusted_in

_BETTER = 'Or train the original config with --fast, or convert it with --to workers: then the hooks alone decide.'


class _Switch(NamedTuple):
    """A hook that gives the dataset a pipeline of other ``steps``, from ``epoch`` on."""

    hook: Any
    epoch: int
    steps: Sequence[Any]


def _is_a(value: Any, qualified_name: str) -> bool:
    return qualified_name in ancestry(type(value))


def _type_names(steps: Iterable[Any]) -> set[str]:
    """Return the names of the classes of steps, which may be built or configs."""
    return {short_type_name(step if isinstance(step, dict) else type(step)) for step in steps}


def _is_shortened(steps: Sequence[Any]) -> bool:
    """Whether a pipeline looks like one that has given up its last steps to a ``Stage``."""
    packer = steps[-1] if steps else None
    ours = isinstance(packer, dict) and packer.get('type') == 'mmbatch.PackDetInputs'
    fused = [step for step in steps if isinstance(step, dict) and short_type_name(step) == 'Fused']
    return ours and all(_type_names(step['transforms']) <= {'Shrink'} for step in fused)


def _disagreement(hook: Any, epoch: int, boundary: int) -> str:
    return (
        f'{type(hook).__name__} switches the recipe at epoch {epoch} (counted from 0), but the steps in '
        f'data_preprocessor.transforms switch at epoch {boundary}. Set begin={boundary} or end={boundary} of each '
        f'mmbatch.Stage there to {epoch}. {_BETTER}'
    )


def _check_skipping(hook: Any, stages: Iterable[Stage], epochs: int) -> None:
    """Refuse a ``Stage`` that ends in another epoch than the mosaic should.

    mmdet's ``YOLOXModeSwitchHook`` can't turn off the steps that are in a ``Stage``, which has to end with it.
    """
    epoch = epochs - hook.num_last_epochs - 1
    skipped = {key.rpartition('.')[2] for key in hook.skip_type_keys}
    ends = {stage.end for stage in stages if stage.end is not None and _type_names(stage.transforms) & skipped}
    if not ends or max(ends) == max(epoch, 0) or min(epoch, max(ends)) >= epochs:
        return
    raise InputError(_disagreement(hook, max(epoch, 0), max(ends)))


def _fused_in(steps: Any) -> Iterator[Any]:
    """Yield the transforms of each ``Fused`` among built steps, and among the steps within them."""
    if isinstance(steps, Fused):
        yield from steps.transforms
    elif isinstance(steps, (list, tuple)):
        for step in steps:
            yield from _fused_in(step)
    elif hasattr(steps, 'transforms'):
        yield from _fused_in(steps.transforms)


def _check_wrapper(wrapper: Any, hooks: Sequence[Any]) -> None:
    """Refuse ``skip_type_keys`` that name a fused step.

    mmdet's ``MultiImageMixDataset`` turns off whole steps by name, and can't look into a ``Fused``.
    """
    switches = [hook for hook in hooks if _is_a(hook, 'mmdet.YOLOXModeSwitchHook')]
    for keys in [wrapper._skip_type_keys or (), *(hook.skip_type_keys for hook in switches)]:
        running = [step for step, kind in zip(wrapper.pipeline, wrapper.pipeline_types) if kind not in keys]
        missed = {key.rpartition('.')[2] for key in keys} & _type_names(_fused_in(running))
        if missed:
            raise InputError(
                f'skip_type_keys names {min(missed)}, but that is within a mmbatch.Fused, where this dataset '
                "can't turn it off. Set the dataset's type to 'mmbatch.MultiImageMixDataset', or derive yours from it."
            )


def check_hooks(runner: Any) -> None:
    """Raise an ``InputError`` if a hook may mean to change a step that one of our transforms replaces.

    The converter leaves such steps alone, but a config can gain a hook after it was converted.
    """
    datasets = datasets_in(getattr(runner.train_dataloader, 'dataset', None))
    stages = [module for module in runner.model.modules() if isinstance(module, Stage)]
    fused = _fused_in([getattr(dataset, 'pipeline', None) for dataset in datasets])
    if not any(each.replaces for each in [*fused, *(each for stage in stages for each in stage.transforms)]):
        return
    wrappers = [dataset for dataset in datasets if hasattr(dataset, '_skip_type_keys')]
    stock_wrappers = [each for each in wrappers if not _is_a(each, 'mmbatch.MultiImageMixDataset')]
    blind = [each for each in stock_wrappers if list(_fused_in(each.pipeline))]
    for wrapper in blind:
        _check_wrapper(wrapper, runner.hooks)
    trusted = [name.rpartition('.')[2] for name in trusted_in(runner.cfg)]
    for hook in runner.hooks:
        name = type(hook).__name__
        line = None if name in trusted else find_step_access(type(hook), switches=not blind)
        if line:
            raise InputError(
                f"The hook {name} may change steps of the training pipeline, at {line}, but mmbatch's transforms have "
                "replaced them, and wouldn't follow. Train the original config with --fast, which leaves the steps as "
                f'they are. If the hook leaves them alone, add {TRUSTED_HOOKS} = {[*trusted, name]} to this config.'
            )


def check_run(runner: Any, by_epoch: bool) -> None:
    """Raise an ``InputError`` if the model would get other data than its config means."""
    check_hooks(runner)
    modules = list(runner.model.modules())
    if any(isinstance(module, Mixing) for module in modules):
        refuse_picking_dataset(runner.train_dataloader.dataset)
    stages = [module for module in modules if isinstance(module, Stage) and module.by_epoch]
    boundaries = {at for stage in stages for at in (stage.begin, stage.end) if at}
    if not by_epoch:
        if boundaries:
            raise InputError(
                f'A mmbatch.Stage switches at epoch {min(boundaries)}, but an iteration-based loop stays in epoch 0, '
                'so it never will. Give it by_epoch=False, and begin and end in iterations.'
            )
        return
    switches = []
    for hook in runner.hooks:
        if _is_a(hook, 'mmdet.YOLOXModeSwitchHook'):
            _check_skipping(hook, stages, runner.max_epochs)
        elif _is_a(hook, 'mmdet.PipelineSwitchHook'):
            switches.append(_Switch(hook, max(hook.switch_epoch, 0), hook.switch_pipeline))
        elif _is_a(hook, 'mmyolo.YOLOXModeSwitchHook'):
            epoch = runner.max_epochs - hook.num_last_epochs - 1
            if epoch < 0:  # It waits for that very epoch, and so never switches.
                epoch = runner.max_epochs
            switches.append(_Switch(hook, epoch, hook.new_train_pipeline_cfg or ()))

    without_a_hook = boundaries - {switch.epoch for switch in switches}
    dataset = (runner.cfg.get('train_dataloader') or {}).get('dataset')
    first_steps = dataset.get('pipeline', ()) if isinstance(dataset, dict) else ()
    for switch in switches:
        if _is_shortened(switch.steps):
            disagrees = without_a_hook and switch.epoch not in boundaries
            if disagrees and min(switch.epoch, *without_a_hook) < runner.max_epochs:
                raise InputError(_disagreement(switch.hook, switch.epoch, min(without_a_hook)))
        elif switch.epoch < runner.max_epochs and _is_shortened(first_steps):
            _check_repeats(switch, first_steps, stages)


def _check_repeats(switch: _Switch, first_steps: Sequence[Any], stages: Iterable[Stage]) -> None:
    """Refuse a hook that brings back a step which has moved into a ``Stage`` that goes on running."""
    running = [stage for stage in stages if stage.end is None or stage.end > switch.epoch]
    staged = _type_names(twin for stage in running for twin in stage.transforms)
    added = _type_names(switch.steps) - _type_names(first_steps)
    repeated = staged & added
    if repeated:
        raise InputError(
            f'From epoch {switch.epoch} on, {min(repeated)} would run twice: in the pipeline of '
            f'{type(switch.hook).__name__}, and in a mmbatch.Stage of data_preprocessor.transforms. Remove it from one '
            f'of them. {_BETTER}'
        )
