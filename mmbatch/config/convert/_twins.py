"""Tell which steps of a pipeline one of mmbatch's transforms can replace, and why the others stay."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Dict, List, NamedTuple, Type

import numpy as np
from mmengine.registry import TRANSFORMS, Registry

from ..._utils import (
    ancestry,
    arguments_of,
    configs_in,
    plain_copy,
    qualified_name,
    resolve,
    scope_of,
    short_type_name,
    type_name,
)
from ...transforms import TWINS, Compose, Data, Mixing, NoTwin, Transform, Twin
from .._build import toolbox_of_steps
from ._pipelines import Pipeline
from ._result import Options

DECLARED: dict[type[Transform], Twin] = {cls: cls.replaces for cls in TWINS.values() if cls.replaces}
MIXING = frozenset(cls for cls in DECLARED if issubclass(cls, Mixing))
FROM_DATASET = frozenset(cls for cls in MIXING if cls.from_dataset)
_BY_NAME = {cls.__name__: cls for cls in DECLARED}
_NO_TWIN = Twin(of=())

Twins = List[Dict[str, Any]]
"""The configs of a run of twins."""
Barred = Dict[Type[Transform], str]
"""Twins that are ruled out, and why."""
# What stock steps hand on, by the name of their class. Those that have a twin are declared there.
_GIVES = {
    'LoadPanopticAnnotations': Data.SEMANTIC_MAPS,
    'LoadProposals': Data.PROPOSALS,
    'ConvertBoxType': Data.OTHER_TARGET_TYPES,
    'Polygon2Mask': Data.OTHER_TARGET_TYPES,
    'Normalize': Data.OTHER_PIXELS,
    **{name.rpartition('.')[2]: twin.gives for twin in DECLARED.values() for name in twin.of if twin.gives},
}
_REASONS = {
    Data.SEMANTIC_MAPS: 'it leaves the semantic map as it is, and its twin would not',
    Data.KEYPOINTS: 'its twin treats keypoints and proposals otherwise',
    Data.PROPOSALS: 'its twin treats keypoints and proposals otherwise',
    Data.OTHER_TARGET_TYPES: '{step} gives targets that its twin treats otherwise',
    Data.OTHER_PIXELS: 'its twin needs colour images of uint8, which {step} does not give',
}
_PROMPT_KEYS = ('text', 'texts', 'tokens_positive')
_WITHOUT_GEOMETRY = ('mmcv.RandomChoice', 'mmdet.YOLOXHSVRandomAug', 'mmdet.PhotoMetricDistortion')
_FOR_MAPS_ALONE = ('mmcv.Pad', 'mmseg.PhotoMetricDistortion', 'mmseg.RandomCrop', 'mmseg.RandomFlip', 'mmseg.Resize')
"""The steps that leave a detector's masks or boxes behind."""
_FOR_MAPS = (*_FOR_MAPS_ALONE, *_WITHOUT_GEOMETRY, 'mmcv.RandomChoiceResize', 'mmcv.RandomResize')
_PLAIN_LOADERS = (
    'mmcv.LoadImageFromFile',
    'mmseg.LoadAnnotations',
    'mmbatch.LoadSegAnnotations',
    'mmbatch.LoadShrunkImage',
)


def declaration(config: Any) -> Twin:
    """Return the declaration of the twin that ``config`` names. Any other step gets one that promises nothing."""
    cls = _BY_NAME.get(short_type_name(config))
    return _NO_TWIN if cls is None else DECLARED[cls]


def twins_in(value: Any) -> set[type[Transform]]:
    """Return the twins that the configs in ``value`` name."""
    names = map(short_type_name, configs_in(value))
    return {_BY_NAME[name] for name in names if name in _BY_NAME}


def any_rejects(twins: Any) -> bool:
    """Tell whether one of the configs in ``twins`` drops a sample that has no object left."""
    for config in configs_in(twins):
        rejects = declaration(config).rejects
        if rejects is not None and rejects(config):
            return True
    return False


def _given_by(step: dict[str, Any], scope: str | None) -> Data:
    """Return the unusual data that a step gives, by its class and by the arguments of mmdet's loading steps."""
    data = Data.NOTHING
    for name in (short_type_name(step), *ancestry(resolve(TRANSFORMS, step, scope))):
        data |= _GIVES.get(name.rpartition('.')[2], Data.NOTHING)
    if step.get('with_seg'):
        data |= Data.SEMANTIC_MAPS
    elif 'with_seg' in step:
        data &= ~Data.SEMANTIC_MAPS
    if step.get('with_keypoints'):
        data |= Data.KEYPOINTS
    if step.get('box_type') not in (None, 'hbox'):
        data |= Data.OTHER_TARGET_TYPES
    if step.get('to_float32') or not str(step.get('color_type', 'color')).startswith('color'):
        data |= Data.OTHER_PIXELS
    return data


def _packed_keys(pipeline: Pipeline) -> list[str]:
    return [key for step in configs_in([pipeline.steps, pipeline.after]) for key in step.get('meta_keys', ())]


def _unusual_data(pipeline: Pipeline, index: int) -> Iterator[tuple[Data, str]]:
    """Yield the data at a step, or at the packer, that some twins treat otherwise than their originals, and how."""
    own = pipeline.steps[index]
    within = list(own.values()) if isinstance(own, dict) else None
    for step in configs_in([pipeline.wrapped, pipeline.before, pipeline.steps[:index], within]):
        given = _given_by(step, pipeline.scope)
        for data, reason in _REASONS.items():
            if data & given:
                yield data, reason.format(step=type_name(step))
    for key in _packed_keys(pipeline):
        if key in _PROMPT_KEYS:
            yield Data.PROMPTS, f"images may differ in '{key}', which it ignores, and its twin would merge or refuse"


def _barred_at(pipeline: Pipeline, index: int, options: Options) -> Barred:
    """Return the twins that would be wrong at ``index`` of the pipeline, with the reasons."""
    barred: Barred = {}
    for data, reason in _unusual_data(pipeline, index):
        barred.update({cls: reason for cls, twin in DECLARED.items() if data & twin.differs_with})
    if pipeline.wrapped is None:
        barred.update(dict.fromkeys(FROM_DATASET, 'it is not in the pipeline of a MultiImageMixDataset'))
    if options.to == 'workers':
        barred.update({cls: 'its twin needs the whole batch' for cls in DECLARED if cls.needs_batch})
        return barred
    for key in _packed_keys(pipeline):
        for cls, twin in DECLARED.items():
            if key == 'img' or key.startswith('gt_'):
                barred[cls] = f"meta_keys has '{key}', which its twin would not update"
            elif key in twin.omits:
                barred[cls] = f"meta_keys has '{key}', which its twin does not write"
    return barred


class LoadedPartners(NamedTuple):
    """What the partners are that a stock step loads from the dataset."""

    own_steps: int | None
    """How many of the pipeline's first steps the partners have been through, or None if through any others."""
    like_the_image: bool
    """Whether the partners have been through all steps before the mixing, so a twin can mix what reaches it."""

    def suit_a_run_from(self, start: int) -> bool:
        """Tell whether a run of twins that begins at the step ``start`` meets images like these partners."""
        return self.like_the_image or self.own_steps == start


def _partners_of(
    twin: Mixing, step: dict[str, Any], scope: str | None, pipeline: Pipeline, index: int, in_a_branch: bool
) -> LoadedPartners | None:
    """Describe the partners that ``step``, the original of ``twin``, loads. Return None if it loads none."""
    if twin.from_dataset:
        return LoadedPartners(0, like_the_image=False)
    takes_steps = 'pre_transform' in inspect.signature(resolve(TRANSFORMS, step, scope)).parameters
    if not takes_steps or (step.get('use_cached') and not step.get('pre_transform')):
        return None
    theirs = _meaning(step.get('pre_transform') or (), scope_of(step, scope))
    earlier: Sequence[Any] = pipeline.steps[:index]
    if not theirs or theirs != _meaning(earlier[: len(theirs)], pipeline.scope):
        return LoadedPartners(None, like_the_image=False)
    return LoadedPartners(len(theirs), len(theirs) == index and not in_a_branch and not twin.as_loaded)


def _meaning(value: Any, scope: str | None) -> Any:
    """Return a form in which configs are equal if they build the same, however their types are spelt."""
    if isinstance(value, dict):
        kind = (resolve(TRANSFORMS, value, scope) or type_name(value)) if 'type' in value else None
        return kind, {key: _meaning(item, scope_of(value, scope)) for key, item in arguments_of(value).items()}
    return [_meaning(item, scope) for item in value] if isinstance(value, (list, tuple)) else repr(value)


def _toolbox_of_pipeline(pipeline: Pipeline) -> str | None:
    return toolbox_of_steps([pipeline.steps, pipeline.after], pipeline.scope)


def _refuse_for_other_targets(original: str, pipeline: Pipeline, index: int) -> None:
    """Raise ``NoTwin`` unless the twin of ``original``, at or within ``index``, suits what the pipeline packs."""
    toolbox = _toolbox_of_pipeline(pipeline)
    if toolbox is None:
        if original in _FOR_MAPS_ALONE:
            raise NoTwin(f"it is {original}, whose twin is used only in mmseg's pipelines")
    elif original not in (_FOR_MAPS if toolbox == 'mmseg' else _WITHOUT_GEOMETRY):
        raise NoTwin(f"its twin is not known to be exact for {toolbox}'s targets")
    elif toolbox == 'mmseg':
        for step in configs_in([pipeline.before, pipeline.steps[:index]]):
            if _gives_other_data(step, pipeline.scope):
                raise NoTwin(f'{type_name(step)} gives data that its twin treats otherwise')


def _gives_other_data(step: dict[str, Any], scope: str | None) -> bool:
    kind = resolve(TRANSFORMS, step, scope) if short_type_name(step).startswith(('Load', 'Generate')) else None
    if short_type_name(step).startswith('Load'):
        return qualified_name(kind) not in _PLAIN_LOADERS
    return 'mmseg.GenerateEdge' in ancestry(kind)


class Verdict(NamedTuple):
    """The config of a step's twin, or else the reason why it stays."""

    twin: dict[str, Any] | None
    reason: str = ''
    partners: tuple[LoadedPartners, ...] = ()
    """The partners that the original loads, and for which the twin or one within it uses the pipeline's own images."""

    def suits_a_run_from(self, start: int) -> bool:
        return all(each.suit_a_run_from(start) for each in self.partners)


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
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
    partners: list[LoadedPartners] = field(default_factory=list)

    def qualified_name(self, config: Any) -> str:
        return qualified_name(resolve(self.registry, config, self.scope)) or type_name(config)

    def twin(self, config: Any) -> dict[str, Any]:
        barred: Barred = {**self.barred, **dict.fromkeys(FROM_DATASET, 'a dataset gives it no partners there')}
        try:
            return replace(self, barred=barred, inside=True).find(config)
        except NoTwin as stays:
            raise NoTwin(f'{type_name(config)} inside it stays: {stays}') from None

    def find(self, step: Any) -> dict[str, Any]:
        kind = resolve(self.registry, step, self.scope)
        if kind is None:
            raise NoTwin('it is not registered here')
        if self.options.keeps(step, self.scope):
            raise NoTwin('you asked to keep it')
        cls = TWINS.get(qualified_name(kind)) if isinstance(step, dict) else None
        if cls is None:
            namesake = f'mmdet.{getattr(kind, "__name__", "")}' in TWINS and not _toolbox_of_pipeline(self.pipeline)
            raise NoTwin(f"it is {qualified_name(kind)}, and only mmdet's has a twin" if namesake else 'it has no twin')
        _refuse_for_other_targets(qualified_name(kind), self.pipeline, self.index)
        if cls in self.barred:
            raise NoTwin(self.barred[cls])
        arguments = cls.twin_arguments(arguments_of(step), replace(self, scope=scope_of(step, self.scope)))
        twin = {'type': f'mmbatch.{cls.__name__}', **plain_copy(arguments, _plain_value)}
        try:
            (built,) = Compose([twin]).transforms
        except (TypeError, ValueError) as error:
            raise NoTwin(f'its twin refuses the arguments ({error})') from None
        return {**twin, **self._partner_arguments(step, built)} if isinstance(built, Mixing) else twin

    def _partner_arguments(self, step: dict[str, Any], twin: Mixing) -> dict[str, str]:
        """Return the arguments with which ``twin`` mixes in the same kind of image as ``step``."""
        partners = _partners_of(twin, step, self.scope, self.pipeline, self.index, self.inside)
        if partners is None:
            return {}
        if self.options.partners == 'dataset':
            return {'partners': 'dataset'}
        self.partners.append(partners)
        return {} if partners.like_the_image or twin.as_loaded else {'partners': 'input'}


def judge_step(
    pipeline: Pipeline, index: int, barred: Barred, options: Options, registry: Registry = TRANSFORMS
) -> Verdict:
    """Judge a step on its own. ``barred`` maps twins that are ruled out to the reason."""
    barred = {**_barred_at(pipeline, index, options), **barred}
    judge = _Judge(pipeline, index, barred, options, pipeline.scope, registry)
    try:
        twin = judge.find(pipeline.steps[index])
    except NoTwin as stays:
        return Verdict(None, str(stays))
    return Verdict(twin, '', tuple(judge.partners))
