"""Which steps of a pipeline a batch transform can stand in for, and why the others stay."""

import inspect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from mmengine.registry import TRANSFORMS

from ..config import label, origin, resolve, scope_of
from ..transforms import TWINS, Compose, Data, Mixing, NoTwin, Transform
from ._schedule import Pipeline

MIXING = frozenset(twin for twin in TWINS.values() if issubclass(twin, Mixing))
FROM_DATASET = frozenset(twin for twin in MIXING if twin.from_dataset)

Barred = dict[type[Transform], str]
"""Twins that are ruled out, and why."""


class Verdict(NamedTuple):
    """The config of a step's twin, or else the reason why it stays."""

    twin: dict[str, Any] | None
    reason: str = ''


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every config with a type in ``value``, at any depth."""
    if isinstance(value, dict) and 'type' in value:
        yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from dicts_in(item)


def twins_in(value: Any) -> set[type[Transform]]:
    """The twins that the configs in ``value`` name."""
    names = {label(config).rpartition('.')[2] for config in dicts_in(value)}
    return {twin for twin in TWINS.values() if twin.__name__ in names}


def _meta_keys(packer: dict[str, Any], kind: Any) -> Sequence[str]:
    return packer.get('meta_keys', inspect.signature(kind).parameters['meta_keys'].default)


def packer_twin(pipeline: Pipeline, moved: Any) -> dict[str, Any] | None:
    """The step that ends ``pipeline`` once the twins in ``moved`` have left it, or None if its own is unknown."""
    packer = pipeline.steps[-1] if pipeline.steps else None
    kind = resolve(TRANSFORMS, packer, pipeline.scope)
    name = origin(kind)
    if not isinstance(packer, dict) or name not in (
        'mmdet.PackDetInputs',
        'mmyolo.PackDetInputs',
        'mmbatch.PackDetInputs',
    ):
        return None
    twin = {'type': 'mmbatch.PackDetInputs'} | {k: v for k, v in packer.items() if k not in ('type', '_scope_')}
    if name == 'mmyolo.PackDetInputs':
        twin['packer'] = name
    if twin.get('packer', 'mmdet.PackDetInputs') != 'mmdet.PackDetInputs':
        # mmyolo's insists on every key, and the twins write these only after it.
        keys = _meta_keys(twin, resolve(TRANSFORMS, twin['packer'], None))
        if late := {key for each in twins_in(moved) if each.twin for key in each.twin.writes} & set(keys):
            twin['meta_keys'] = tuple(key for key in keys if key not in late)
    return twin


def _special_data(pipeline: Pipeline) -> Iterator[tuple[Data, str]]:
    """What the pipeline loads or packs that some twins treat otherwise than their originals, and how."""
    for step in dicts_in([pipeline.wrapped, pipeline.steps]):
        name = label(step).rpartition('.')[2]
        if step.get('with_seg', name == 'LoadPanopticAnnotations'):
            yield Data.SEMANTIC_MAPS, 'it leaves the semantic map as it is, and its twin would not'
        if step.get('with_keypoints') or name == 'LoadProposals':
            data = Data.PROPOSALS if name == 'LoadProposals' else Data.KEYPOINTS
            yield data, 'its twin treats keypoints and proposals otherwise'
        if step.get('box_type') not in (None, 'hbox') or name in ('ConvertBoxType', 'Polygon2Mask'):
            yield Data.OTHER_TARGET_TYPES, f'{label(step)} gives targets that its twin treats otherwise'
        floats = step.get('to_float32') or name in ('PhotoMetricDistortion', 'Normalize')
        if floats or not str(step.get('color_type', 'color')).startswith('color'):
            yield Data.OTHER_PIXELS, f'its twin needs colour images of uint8, which {label(step)} does not give'
    for key in pipeline.steps[-1].get('meta_keys', ()):
        if key in ('text', 'texts', 'tokens_positive'):
            yield Data.PROMPTS, f"images may differ in '{key}', which it ignores, and its twin would merge or refuse"


def _ruled_out(pipeline: Pipeline) -> Barred:
    declared = {cls: cls.twin for cls in TWINS.values() if cls.twin}
    barred = {
        cls: reason for data, reason in _special_data(pipeline) for cls in declared if data & declared[cls].differs_with
    }
    for key, (cls, twin) in itertools.product(pipeline.steps[-1].get('meta_keys', ()), declared.items()):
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


class _Nested(NamedTuple):
    """Judges the steps within a step."""

    scope: str | None
    barred: Barred

    def origin(self, config: Any) -> str:
        return origin(resolve(TRANSFORMS, config, self.scope)) or label(config)

    def twin(self, config: Any) -> dict[str, Any]:
        barred = self.barred | dict.fromkeys(FROM_DATASET, 'a dataset gives it no partners there')
        try:
            return _twin(config, self.scope, barred)
        except NoTwin as stays:
            raise NoTwin(f'{label(config)} inside it stays: {stays}') from None


def _twin(step: Any, scope: str | None, barred: Barred) -> dict[str, Any]:
    kind = resolve(TRANSFORMS, step, scope)
    if kind is None:
        raise NoTwin('it is not registered here')
    cls = TWINS.get(origin(kind)) if isinstance(step, dict) else None
    if cls is None:
        namesake = f'mmdet.{getattr(kind, "__name__", "")}' in TWINS
        raise NoTwin(f"it is {origin(kind)}, and only mmdet's has a twin" if namesake else 'it has no twin')
    if cls in barred:
        raise NoTwin(barred[cls])
    arguments = {key: value for key, value in step.items() if key not in ('type', '_scope_')}
    arguments = cls.twin_arguments(arguments, _Nested(scope_of(step, scope), barred))
    twin = {'type': f'mmbatch.{cls.__name__}', **_literal(arguments)}
    try:
        Compose([twin])
    except (TypeError, ValueError) as error:
        raise NoTwin(f'its twin refuses the arguments ({error})') from None
    return twin


def judge(pipeline: Pipeline, barred: Barred) -> list[Verdict]:
    """Judge each step before the packing one, on its own. ``barred`` maps twins that are ruled out to the reason."""
    if packer_twin(pipeline, ()) is None:
        return [Verdict(None, 'the pipeline does not end in PackDetInputs')] * (len(pipeline.steps) - 1)
    barred = _ruled_out(pipeline) | barred
    if pipeline.wrapped is None:
        barred |= dict.fromkeys(FROM_DATASET, 'it is not in the pipeline of a MultiImageMixDataset')
    verdicts = []
    for step in pipeline.steps[:-1]:
        try:
            verdicts.append(Verdict(_twin(step, pipeline.scope, barred)))
        except NoTwin as stays:
            verdicts.append(Verdict(None, str(stays)))
    return verdicts
