"""Which images a stock mosaic or mixup mixes in, so that its twin can be given the same."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from mmengine.registry import TRANSFORMS

from ..config import arguments_of, label, resolve, scope_of
from ..transforms import Mixing
from ._pipelines import Pipeline


class LoadedPartners(NamedTuple):
    """What the partners are that a stock step loads from the dataset."""

    own_steps: int | None
    """They have been through so many of the pipeline's own first steps. None if through any others."""
    like_the_image: bool
    """Whether that is all the steps before the mixing, so that its twin can take images as they reach it."""

    def suit_a_run_from(self, start: int) -> bool:
        """Whether a run of twins that begins at the step ``start`` meets such images."""
        return self.like_the_image or self.own_steps == start


def partners_of(
    twin: Mixing, step: dict[str, Any], scope: str | None, pipeline: Pipeline, index: int, in_a_branch: bool
) -> LoadedPartners | None:
    """For the original ``step`` of ``twin``, at or within ``index`` of the pipeline. None if it loads no partners."""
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
    """A form in which configs are equal if they build the same, however their types are spelt."""
    if isinstance(value, dict):
        kind = (resolve(TRANSFORMS, value, scope) or label(value)) if 'type' in value else None
        return kind, {key: _meaning(item, scope_of(value, scope)) for key, item in arguments_of(value).items()}
    return [_meaning(item, scope) for item in value] if isinstance(value, (list, tuple)) else repr(value)
