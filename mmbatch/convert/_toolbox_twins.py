"""Which twins are exact for the targets of mmseg, mmpose and mmpretrain."""

from __future__ import annotations

from typing import Any

from mmengine.registry import TRANSFORMS

from ..config import ancestry, dicts_in, label, origin, resolve, short_label, toolbox_of_steps
from ..transforms import NoTwin
from ._pipelines import Pipeline

_MOVE_NOTHING = ('mmcv.RandomChoice', 'mmdet.YOLOXHSVRandomAug', 'mmdet.PhotoMetricDistortion')
_FOR_MAPS_ALONE = ('mmcv.Pad', 'mmseg.PhotoMetricDistortion', 'mmseg.RandomCrop', 'mmseg.RandomFlip', 'mmseg.Resize')
"""These leave a detector's masks or boxes behind."""
_FOR_MAPS = (*_FOR_MAPS_ALONE, *_MOVE_NOTHING, 'mmcv.RandomChoiceResize', 'mmcv.RandomResize')
_PLAIN_LOADERS = (
    'mmcv.LoadImageFromFile',
    'mmseg.LoadAnnotations',
    'mmbatch.LoadSegAnnotations',
    'mmbatch.LoadShrunkImage',
)


def toolbox_of_pipeline(pipeline: Pipeline) -> str | None:
    return toolbox_of_steps([pipeline.steps, pipeline.after], pipeline.scope)


def refuse_for_other_targets(original: str, pipeline: Pipeline, index: int) -> None:
    """Raise ``NoTwin`` unless the twin of ``original``, at or within ``index``, suits what the pipeline packs."""
    toolbox = toolbox_of_pipeline(pipeline)
    if toolbox is None:
        if original in _FOR_MAPS_ALONE:
            raise NoTwin(f"it is {original}, whose twin is used only in mmseg's pipelines")
    elif original not in (_FOR_MAPS if toolbox == 'mmseg' else _MOVE_NOTHING):
        raise NoTwin(f"its twin is not known to be exact for {toolbox}'s targets")
    elif toolbox == 'mmseg':
        for step in dicts_in([pipeline.before, pipeline.steps[:index]]):
            if _gives_other_data(step, pipeline.scope):
                raise NoTwin(f'{label(step)} gives data that its twin treats otherwise')


def _gives_other_data(step: dict[str, Any], scope: str | None) -> bool:
    kind = resolve(TRANSFORMS, step, scope) if short_label(step).startswith(('Load', 'Generate')) else None
    if short_label(step).startswith('Load'):
        return origin(kind) not in _PLAIN_LOADERS
    return 'mmseg.GenerateEdge' in ancestry(kind)
