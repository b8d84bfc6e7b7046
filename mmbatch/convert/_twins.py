"""Which steps of a pipeline a batch transform can stand in for, and why the others stay."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from mmengine.registry import TRANSFORMS, Registry

from ..config import arguments_of, label, origin, plain_copy, resolve, scope_of
from ..transforms import TWINS, Compose, Mixing, NoTwin
from ._barred import Barred, barred_at
from ._declarations import FROM_DATASET
from ._options import Options
from ._partners import LoadedPartners, partners_of
from ._pipelines import Pipeline
from ._toolbox_twins import refuse_for_other_targets, toolbox_of_pipeline


class Verdict(NamedTuple):
    """The config of a step's twin, or else the reason why it stays."""

    twin: dict[str, Any] | None
    reason: str = ''
    partners: tuple[LoadedPartners, ...] = ()
    """Those that the original loads, and for which the twin or one within it uses the pipeline's own images."""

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
            namesake = f'mmdet.{getattr(kind, "__name__", "")}' in TWINS and not toolbox_of_pipeline(self.pipeline)
            raise NoTwin(f"it is {origin(kind)}, and only mmdet's has a twin" if namesake else 'it has no twin')
        refuse_for_other_targets(origin(kind), self.pipeline, self.index)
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
        """The arguments with which ``twin`` mixes in the same kind of image as ``step``."""
        partners = partners_of(twin, step, self.scope, self.pipeline, self.index, self.inside)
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
    barred = {**barred_at(pipeline, index, options), **barred}
    judge = _Judge(pipeline, index, barred, options, pipeline.scope, registry)
    try:
        twin = judge.find(pipeline.steps[index])
    except NoTwin as stays:
        return Verdict(None, str(stays))
    return Verdict(twin, '', tuple(judge.partners))
