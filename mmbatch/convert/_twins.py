"""Which steps of a pipeline a batch transform can stand in for, and why the others stay."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Dict, NamedTuple, Type

import numpy as np
from mmengine.registry import TRANSFORMS, Registry

from ..config import label, origin, resolve, scope_of
from ..transforms import TWINS, Compose, Data, Mixing, NoTwin, Transform
from ._options import Options
from ._partners import NOWHERE, loads_partners, shared_steps
from ._pipelines import Pipeline

MIXING = frozenset(twin for twin in TWINS.values() if issubclass(twin, Mixing))
FROM_DATASET = frozenset(twin for twin in MIXING if twin.from_dataset)
_IN_FIRST_RELEASE = {
    *(f'mmcv.{name}' for name in ('RandomChoice', 'RandomChoiceResize', 'RandomResize')),
    *(f'mmdet.{name}' for name in ('CachedMixUp', 'CachedMosaic', 'MixUp', 'Mosaic', 'FilterAnnotations', 'Pad')),
    *(f'mmdet.{name}' for name in ('RandomAffine', 'RandomCrop', 'RandomFlip', 'Resize', 'YOLOXHSVRandomAug')),
}
_PACKERS = ('mmdet.PackDetInputs', 'mmyolo.PackDetInputs', 'mmbatch.PackDetInputs')

Barred = Dict[Type[Transform], str]
"""Twins that are ruled out, and why."""


class Verdict(NamedTuple):
    """The config of a step's twin, or else the reason why it stays."""

    twin: dict[str, Any] | None
    reason: str = ''
    entry: int | None = None
    """The step at which the run of twins has to begin, if this one mixes in images as they entered that run."""
    cached: bool = False
    """Whether it takes partners from a cache, where the original loads them."""


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every config with a type in ``value``, at any depth."""
    if isinstance(value, dict) and 'type' in value:
        yield value
    if isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from dicts_in(item)


def twins_in(value: Any) -> set[type[Transform]]:
    """The twins that the configs in ``value`` name."""
    names = {label(config).rpartition('.')[2] for config in dicts_in(value)}
    return {twin for twin in TWINS.values() if twin.__name__ in names}


def can_reject(twins: Any) -> bool:
    """Whether one of the configs in ``twins`` drops a sample that has no object left."""
    return any(
        (twin['type'] == 'mmbatch.RandomCrop' and not twin.get('allow_negative_crop'))
        or (str(twin['type']).endswith('FilterAnnotations') and twin.get('keep_empty', True))
        for twin in dicts_in(twins)
    )


def _meta_keys(packer: dict[str, Any], kind: Any) -> Sequence[str]:
    return packer.get('meta_keys', inspect.signature(kind).parameters['meta_keys'].default)


def packer_twin(pipeline: Pipeline, moved: Any, options: Options) -> dict[str, Any] | None:
    """The step that ends ``pipeline`` once the twins in ``moved`` have left it, or None if its own has to stay."""
    packer = pipeline.steps[-1] if pipeline.steps else None
    name = origin(resolve(TRANSFORMS, packer, pipeline.scope))
    if not isinstance(packer, dict) or name not in _PACKERS or options.keeps(packer, pipeline.scope):
        return None
    twin = {'type': 'mmbatch.PackDetInputs', **{k: v for k, v in packer.items() if k not in ('type', '_scope_')}}
    if name == 'mmyolo.PackDetInputs':
        twin['packer'] = name
    if twin.get('packer', 'mmdet.PackDetInputs') != 'mmdet.PackDetInputs':
        # mmyolo's insists on every key, and the twins write these only after it.
        keys = _meta_keys(twin, resolve(TRANSFORMS, twin['packer'], None))
        if late := {key for each in twins_in(moved) if each.twin for key in each.twin.writes} & set(keys):
            twin['meta_keys'] = tuple(key for key in keys if key not in late)
    return twin


def _packed_keys(pipeline: Pipeline) -> list[str]:
    return [key for step in dicts_in([pipeline.steps, pipeline.after]) for key in step.get('meta_keys', ())]


def _special_data(pipeline: Pipeline, index: int) -> Iterator[tuple[Data, str]]:
    """What reaches a step, or is packed, that some twins treat otherwise than their originals, and how."""
    own = pipeline.steps[index]
    within = list(own.values()) if isinstance(own, dict) else None
    for step in dicts_in([pipeline.wrapped, pipeline.before, pipeline.steps[:index], within]):
        name = label(step).rpartition('.')[2]
        if step.get('with_seg', name == 'LoadPanopticAnnotations'):
            yield Data.SEMANTIC_MAPS, 'it leaves the semantic map as it is, and its twin would not'
        if step.get('with_keypoints') or name == 'LoadProposals':
            data = Data.PROPOSALS if name == 'LoadProposals' else Data.KEYPOINTS
            yield data, 'its twin treats keypoints and proposals otherwise'
        if step.get('box_type') not in (None, 'hbox') or name in ('ConvertBoxType', 'Polygon2Mask'):
            yield Data.OTHER_TARGET_TYPES, f'{label(step)} gives targets that its twin treats otherwise'
        floats = step.get('to_float32') or name in ('PhotoMetricDistortion', 'PPYOLOERandomDistort', 'Normalize')
        if floats or not str(step.get('color_type', 'color')).startswith('color'):
            yield Data.OTHER_PIXELS, f'its twin needs colour images of uint8, which {label(step)} does not give'
    for key in _packed_keys(pipeline):
        if key in ('text', 'texts', 'tokens_positive'):
            yield Data.PROMPTS, f"images may differ in '{key}', which it ignores, and its twin would merge or refuse"


def _ruled_out(pipeline: Pipeline, index: int, options: Options) -> Barred:
    declared = {cls: cls.twin for cls in TWINS.values() if cls.twin}
    special = _special_data(pipeline, index)
    barred = {cls: reason for data, reason in special for cls in declared if data & declared[cls].differs_with}
    if pipeline.wrapped is None:
        barred.update(dict.fromkeys(FROM_DATASET, 'it is not in the pipeline of a MultiImageMixDataset'))
    if options.to == 'workers':
        return {**barred, **{cls: 'its twin needs the whole batch' for cls in declared if cls.needs_batch}}
    for key, (cls, twin) in itertools.product(_packed_keys(pipeline), declared.items()):
        if key == 'img' or key.startswith('gt_'):
            barred[cls] = f"meta_keys has '{key}', which its twin would not update"
        elif key in twin.omits:
            barred[cls] = f"meta_keys has '{key}', which its twin does not write"
    return barred


def _literal(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_literal, value))
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise NoTwin(f'its argument {value!r} is not plain data')


@dataclass
class _Judge:
    """Finds the twin of a step, and of the steps within it."""

    pipeline: Pipeline
    index: int
    barred: Barred
    options: Options
    scope: str | None
    registry: Registry = TRANSFORMS
    inside: bool = False
    entries: list[int | None] = field(default_factory=list)
    """For each twin that was given a cache in place of the dataset, where the run has to begin, if that matters."""

    def origin(self, config: Any) -> str:
        return origin(resolve(self.registry, config, self.scope)) or label(config)

    def twin(self, config: Any) -> dict[str, Any]:
        barred: Barred = {**self.barred, **dict.fromkeys(FROM_DATASET, 'a dataset gives it no partners there')}
        try:
            return replace(self, barred=barred, inside=True).find(config)
        except NoTwin as stays:
            raise NoTwin(f'{label(config)} inside it stays: {stays}') from None

    def find(self, step: Any) -> dict[str, Any]:
        kind = resolve(self.registry, step, self.scope)
        if kind is None:
            raise NoTwin('it is not registered here')
        if self.options.keeps(step, self.scope):
            raise NoTwin('you asked to keep it')
        cls = TWINS.get(origin(kind)) if isinstance(step, dict) else None
        if cls is None:
            namesake = f'mmdet.{getattr(kind, "__name__", "")}' in TWINS
            raise NoTwin(f"it is {origin(kind)}, and only mmdet's has a twin" if namesake else 'it has no twin')
        if self.options.to is None and origin(kind) not in _IN_FIRST_RELEASE:
            raise NoTwin(f'it is {origin(kind)}, whose twin is used only with --to')
        if cls in self.barred:
            raise NoTwin(self.barred[cls])
        arguments = {key: value for key, value in step.items() if key not in ('type', '_scope_')}
        arguments = cls.twin_arguments(arguments, replace(self, scope=scope_of(step, self.scope)))
        twin = {'type': f'mmbatch.{cls.__name__}', **_literal(arguments)}
        try:
            (built,) = Compose([twin]).transforms
        except (TypeError, ValueError) as error:
            raise NoTwin(f'its twin refuses the arguments ({error})') from None
        return {**twin, **self._partners(step, kind, built)} if isinstance(built, Mixing) else twin

    def _partners(self, step: dict[str, Any], kind: Any, twin: Mixing) -> dict[str, str]:
        """The arguments with which ``twin`` mixes in the same kind of image as ``step``."""
        if twin.from_dataset:
            shared = 0
        elif loads_partners(kind) and (step.get('pre_transform') or not step.get('use_cached')):
            shared = shared_steps(step, self.scope, self.pipeline.steps[: self.index], self.pipeline.scope)
        else:
            return {}
        if self.options.partners == 'dataset':
            return {'partners': 'dataset'}
        as_it_arrives = shared == self.index and not self.inside and not twin.as_loaded
        self.entries.append(None if as_it_arrives else shared)
        return {} if as_it_arrives or twin.as_loaded else {'partners': 'input'}


def judge_step(
    pipeline: Pipeline, index: int, barred: Barred, options: Options, registry: Registry = TRANSFORMS
) -> Verdict:
    """Judge a step on its own. ``barred`` maps twins that are ruled out to the reason."""
    judge = _Judge(
        pipeline, index, {**_ruled_out(pipeline, index, options), **barred}, options, pipeline.scope, registry
    )
    try:
        twin = judge.find(pipeline.steps[index])
    except NoTwin as stays:
        return Verdict(None, str(stays))
    entries = set(judge.entries) - {None}
    return Verdict(twin, '', NOWHERE if len(entries) > 1 else next(iter(entries), None), bool(judge.entries))
