"""Find every pipeline that a config trains with, in its datasets and its hooks, and how its images are sampled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import DATA_SAMPLERS, DATASETS, HOOKS

from ..._utils import KeyPath, ancestry, datasets_in, qualified_name, resolve, scope_of, type_name, wrapped_datasets
from ...transforms import batches_evenly, find_step_access, has_own_code, loads_as_asked, samples_evenly, wraps_evenly
from .._edits import Edit, value_at
from ._result import Options

PIPELINE_SWITCH = 'mmdet.PipelineSwitchHook'
"""The hook that replaces the dataset's pipeline."""
SKIPPING_SWITCH = 'mmdet.YOLOXModeSwitchHook'
"""The hook that has a ``MultiImageMixDataset`` leave out steps."""
REBUILDING_SWITCH = 'mmyolo.YOLOXModeSwitchHook'
"""The hook that builds the loader anew, with another pipeline."""
_SWITCHES = (PIPELINE_SWITCH, SKIPPING_SWITCH, REBUILDING_SWITCH)

TOP = ('train_dataloader', 'dataset')
MIX = 'mmdet.MultiImageMixDataset'
OUR_MIX = 'mmbatch.MultiImageMixDataset'
MIXES = (MIX, OUR_MIX)


@dataclass(frozen=True)
class ConfiguredHook:
    """A hook as a config describes it."""

    key_path: KeyPath
    config: Any
    kind: Any
    """The hook's class, or None if that is not registered here."""

    @property
    def name(self) -> str:
        return type_name(self.config)

    @property
    def qualified_name(self) -> str:
        return qualified_name(self.kind)

    @property
    def switch(self) -> str | None:
        """The stock switch that the hook is, or derives from."""
        return next((name for name in ancestry(self.kind) if name in _SWITCHES), None)

    @property
    def is_known(self) -> bool:
        """Whether all the hook's code is mmengine's, mmbatch's or that of a known stock hook."""
        return not has_own_code(self.kind)

    @property
    def _arguments(self) -> dict[str, Any]:
        return self.config if isinstance(self.config, dict) else {}

    @property
    def pipelines(self) -> dict[str, Sequence[Any]]:
        """The hook's arguments that are pipelines."""
        named = {key: value for key, value in self._arguments.items() if key.endswith('pipeline')}
        return {key: steps for key, steps in named.items() if isinstance(steps, (list, tuple)) and steps}

    @property
    def skipped(self) -> Sequence[str]:
        """The types of the steps that the hook turns off."""
        default = ('Mosaic', 'RandomAffine', 'MixUp') if self.switch == SKIPPING_SWITCH else ()
        return self._arguments.get('skip_type_keys', default)

    def epoch(self, max_epochs: int) -> int:
        """Return when a stock switch acts, by its own arithmetic. That counts from 0, and may be negative."""
        if self.switch == PIPELINE_SWITCH:
            return self._arguments['switch_epoch']
        return max_epochs - self._arguments.get('num_last_epochs', 15) - 1

    def line_that_changes_pipeline(self) -> str | None:
        """Return where the hook's own code may change in any way what a sample goes through."""
        return find_step_access(self.kind)


def hooks_of(settings: dict[str, Any]) -> list[ConfiguredHook]:
    configs: dict[KeyPath, Any] = {}
    for key, config in (settings.get('default_hooks') or {}).items():
        if config is not None:
            configs['default_hooks', key] = config
    for index, config in enumerate(settings.get('custom_hooks') or ()):
        configs['custom_hooks', index] = config
    scope = settings.get('default_scope')
    return [ConfiguredHook(key_path, config, resolve(HOOKS, config, scope)) for key_path, config in configs.items()]


class UnknownPipeline(Exception):
    """Raised where the config doesn't tell what happens to a sample."""


@dataclass(frozen=True)
class Pipeline:
    """A list of steps, with its place in the config and with what surrounds it."""

    key_path: KeyPath
    steps: Sequence[Any]
    scope: str | None
    wrapped: Any = None
    """For the pipeline of a ``MultiImageMixDataset``, the config of the dataset that feeds it."""
    skipped: Sequence[str] = ()
    """The types that such a dataset leaves out."""
    before: Any = None
    """Configs that contain the steps which a sample has been through, other than ``wrapped``."""
    after: Any = None
    """Configs that contain the steps which follow."""
    owner: str = ''
    """Package and class of the dataset whose pipeline this is at the start of the run."""


def edit_steps(pipeline: Pipeline, new: Sequence[Any]) -> list[Edit]:
    """Return the edit, if any, that gives a pipeline the ``new`` steps. Steps that stay are the very same objects.

    The edit refers to those by their place, so that they needn't be plain data, and are not written twice.
    """
    if list(map(id, new)) == list(map(id, pipeline.steps)):
        return []
    items: list[Any] = []
    for step in new:
        index = next((index for index, each in enumerate(pipeline.steps) if each is step), None)
        if index is None:
            items.append(step)
        elif items and isinstance(items[-1], slice) and items[-1].stop == index:
            items[-1] = slice(items[-1].start, index + 1)
        else:
            items.append(slice(index or None, index + 1))
    return [Edit(pipeline.key_path, items)]


def check_code(name: str, kind: Any, line: str | None, options: Options) -> None:
    """Raise ``UnknownPipeline`` unless the hook or dataset ``name`` is trusted, or has no ``line`` at its steps."""
    if options.trusts(name):
        return
    if kind is None:
        raise UnknownPipeline(f'the hook {name} is not registered here')
    if line is not None:
        what = 'hook' if issubclass(kind, Hook) else 'dataset'
        raise UnknownPipeline(
            f'the {what} {name} may change single steps during the run, at {line}. If it leaves the steps that '
            f'mmbatch replaces alone, pass --trust-hook {name}'
        )


def check_datasets(settings: dict[str, Any], options: Options) -> None:
    """Raise ``UnknownPipeline`` if a training dataset may edit the steps of its own pipeline."""
    for config in datasets_in(settings['train_dataloader'].get('dataset')):
        has_steps = isinstance(config, dict) and 'pipeline' in config
        kind = resolve(DATASETS, config, settings.get('default_scope')) if has_steps else None
        if isinstance(kind, type):
            check_code(type_name(config), kind, find_step_access(kind, {'pipeline'}, switches=True), options)


def pipelines_in(dataset: Any, key_path: KeyPath, scope: str | None, after: Any = None) -> Iterator[Pipeline]:
    """Yield the pipelines of a dataset and of the ones that it wraps. The outer pipeline comes last."""
    if not isinstance(dataset, dict):
        return
    kind = resolve(DATASETS, dataset, scope)
    scope = scope_of(dataset, scope)
    steps = dataset.get('pipeline')
    inner = wrapped_datasets(dataset)
    for place, part in inner.items():
        yield from pipelines_in(part, (*key_path, *place), scope, [steps, after])
    if isinstance(steps, (list, tuple)) and steps:
        yield Pipeline(
            key_path=(*key_path, 'pipeline'),
            steps=steps,
            scope=scope,
            wrapped=dataset.get('dataset') if MIX in ancestry(kind) else None,
            skipped=dataset.get('skip_type_keys') or (),
            before=list(inner.values()),
            after=after,
            owner=qualified_name(kind),
        )


def find_pipelines(settings: dict[str, Any], options: Options) -> list[Pipeline]:
    """Return all training pipelines, or raise ``UnknownPipeline`` if a hook may edit single steps.

    The ``skipped`` of each lists all that is left out at some time in the run.
    """
    scope = settings.get('default_scope')
    found = list(pipelines_in(settings['train_dataloader'].get('dataset'), TOP, scope))
    has_top = bool(found) and found[-1].key_path[:-1] == TOP
    top = found[-1] if has_top else Pipeline((), (), scope)
    switched_to = []
    skipped = list(top.skipped)
    check_datasets(settings, options)
    # A wrapper of the user's own can't turn off a step within a Fused.
    switches = all(each.wrapped is None or each.owner in MIXES for each in found)
    for hook in hooks_of(settings):
        check_code(hook.name, hook.kind, find_step_access(hook.kind, switches=switches), options)
        skipped += hook.skipped
        # A hook builds its pipeline during the run, outside its own _scope_. mmyolo's builds the dataset.
        later = replace(top, scope=top.scope if hook.switch == REBUILDING_SWITCH else scope, owner='')
        if hook.is_known or options.trusts(hook.name):
            given = hook.pipelines
        elif hook.switch or hook.line_that_changes_pipeline():
            given = {'pipeline': ()}  # It switches to steps of which nothing is known.
        else:
            given = {}
        switched_to += [replace(later, key_path=(*hook.key_path, key), steps=steps) for key, steps in given.items()]
    if has_top:
        found[-1] = replace(top, skipped=skipped)
    return found + switched_to


def why_uneven(settings: dict[str, Any], pipeline: KeyPath) -> str | None:
    """Name the part of the loader that may give the pipeline at this key path some images more often."""
    loader = settings['train_dataloader']
    scope = settings.get('default_scope')
    sampler = loader.get('sampler')
    if sampler and not samples_evenly(resolve(DATA_SAMPLERS, sampler, scope), shuffle=True):
        return f'the sampler {type_name(sampler)}'
    batch_sampler = loader.get('batch_sampler')
    if batch_sampler and not batches_evenly(resolve(DATA_SAMPLERS, batch_sampler, scope)):
        return f'the batch sampler {type_name(batch_sampler)}'

    # A hook gives its pipeline to the outermost dataset.
    owner = pipeline[: pipeline.index('pipeline')] if pipeline[: len(TOP)] == TOP else TOP
    for length in range(len(TOP), len(owner) + 1):
        dataset = value_at(settings, owner[:length])
        if not isinstance(dataset, dict):  # The list of a ConcatDataset.
            continue
        kind = resolve(DATASETS, dataset, scope)
        scope = scope_of(dataset, scope)
        if not (wraps_evenly(kind) or (length == len(owner) and loads_as_asked(kind))):
            return type_name(dataset)
    return None


def note_on_partners(settings: dict[str, Any], pipelines: list[KeyPath]) -> str:
    """Say what the partners cost in the workers, for the pipelines in which a twin takes them from the dataset."""
    causes = (why_uneven(settings, key_path) for key_path in pipelines)
    cause = next((f'{cause} may pick some images more often than others' for cause in causes if cause), None)
    sampler = settings['train_dataloader'].get('sampler')
    if cause is None and isinstance(sampler, dict) and not sampler.get('shuffle', True):
        cause = "the sampler doesn't shuffle"
    if cause is None:
        return (
            "Mosaic and mixup take their partners from each worker's recent images, which are a fair sample of the "
            "dataset. So each file is decoded once, after a worker's first few batches."
        )
    return (
        f'Mosaic and mixup load each partner from the dataset, as the originals do, since {cause}. That takes a decode '
        'for each partner. --cache makes those cheap.'
    )
