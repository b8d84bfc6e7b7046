"""Which twins can't stand in at some place in a pipeline, because of what is loaded before it or packed after it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Dict, Type

from mmengine.registry import TRANSFORMS

from ..config import ancestry, dicts_in, label, resolve, short_label
from ..transforms import Data, Transform
from ._declarations import DECLARED, FROM_DATASET
from ._options import Options
from ._pipelines import Pipeline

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


def _given_by(step: dict[str, Any], scope: str | None) -> Data:
    """Go by the step's class, by its bases, and by the arguments that mmdet's loading steps take."""
    data = Data.NOTHING
    for name in (short_label(step), *ancestry(resolve(TRANSFORMS, step, scope))):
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
    return [key for step in dicts_in([pipeline.steps, pipeline.after]) for key in step.get('meta_keys', ())]


def _unusual_data(pipeline: Pipeline, index: int) -> Iterator[tuple[Data, str]]:
    """What reaches a step, or is packed, that some twins treat otherwise than their originals, and how."""
    own = pipeline.steps[index]
    within = list(own.values()) if isinstance(own, dict) else None
    for step in dicts_in([pipeline.wrapped, pipeline.before, pipeline.steps[:index], within]):
        given = _given_by(step, pipeline.scope)
        for data, reason in _REASONS.items():
            if data & given:
                yield data, reason.format(step=label(step))
    for key in _packed_keys(pipeline):
        if key in _PROMPT_KEYS:
            yield Data.PROMPTS, f"images may differ in '{key}', which it ignores, and its twin would merge or refuse"


def barred_at(pipeline: Pipeline, index: int, options: Options) -> Barred:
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
