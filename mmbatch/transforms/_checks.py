"""Refuse samples that transforms would get wrong: unknown targets, and texts that were picked before mixing."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from PIL.Image import Image
from torch import Tensor

from .._utils import InputError, TargetError
from ..lazy.targets import PROMPT_KEYS, WARPED_COLUMNS
from ..structures import Size, fields, is_bitmaps, is_box_type, is_polygons, lineage

_COORDINATES = (2, 3, 4, 5, 8)  # How many numbers a point or a box has.
_MAPS = {'gt_sem_seg': 'sem_seg', 'gt_panoptic_seg': 'pan_seg'}
_OTHER_NAMES = {
    'gt_bboxes': ('bbox', 'bboxes', 'box', 'boxes', 'gt_bbox', 'gt_boxes', 'target', 'targets', 'gt_instances'),
    'gt_masks': ('gt_mask', 'gt_polygons', 'mask', 'masks', 'polygons', 'segmentation', 'segments'),
    'gt_keypoints': ('gt_kpts', 'keypoints', 'kpts'),
    'gt_seg_map': ('gt_sem_seg', 'gt_semantic_seg', 'seg_map', 'sem_seg', 'semantic_mask'),
}
_MEANT = {name: key for key, names in _OTHER_NAMES.items() for name in names}
_GEOMETRY = ('bbox', 'bboxes', 'bndbox', 'box', 'boxes', 'keypoints', 'mask', 'masks', 'polygons', 'segmentation')
_TARGET_TYPES = {
    *(f'mmdet.{name}' for name in ('BaseBoxes', 'BaseInstanceMasks')),
    *(f'torchvision.{name}' for name in ('BoundingBoxes', 'KeyPoints', 'Mask')),
}
HOW_TO_GIVE_BOXES = (
    "Give boxes in pixels, as torchvision.tv_tensors.BoundingBoxes(boxes, format='XYXY', canvas_size=(height, width)), "
    "or with format='XYWH' or 'CXCYWH'."
)


def refuse_unknown_keys(results: dict[str, Any], warped: Collection[str]) -> None:
    """Check the keys of ``results`` other than the ``warped`` ones.

    A key of the user's own passes, unless it stands in for one of mmdet's that is missing, or its type or name says
    that it is a target.
    """
    for name in results.get('seg_fields', ()):
        if name != 'gt_seg_map':
            raise TargetError(
                f"has the map '{name}' in seg_fields, which mmbatch.Fused would leave behind when it moves the image. "
                'Make it after the Fused, or keep the stock steps with --keep-pipeline.'
            )
    others = {name: value for name, value in dict.items(results) if name not in warped}
    suspects = {name: _MEANT[name] for name in _MEANT.keys() & others.keys()}
    if 'gt_bboxes' not in results:
        suspects.update({name: 'gt_bboxes' for name, value in others.items() if _looks_like_boxes(value)})
    elif 'raw_ann_info' in results:  # mmpose's datasets leave the file's annotation beside what was loaded from it.
        suspects = {name: key for name, key in suspects.items() if name not in ('segmentation', 'keypoints')}
    for name, key in sorted(suspects.items()):
        if key not in results and results[name] is not None and not isinstance(results[name], str):
            raise TargetError(
                f"has the key '{name}', which mmbatch.Fused would leave behind when it moves the image. It moves "
                f"mmdet's keys: call this one '{key}'. If it needn't move, add it after the Fused."
            )
    for name, value in others.items():
        kind: Any = type(value)
        if _is_target_type(kind) or ('box' in str(name) and name[:3] == 'gt_' and _looks_like_boxes(value)):
            raise TargetError(
                f"has the key '{name}', which mmbatch.Fused would leave behind when it moves the image. Give its rows "
                "to mmdet's keys, such as 'gt_bboxes', 'gt_bboxes_ignore' or 'proposals'. If it needn't move, add it "
                'after the Fused, or keep the stock steps with --keep-pipeline.'
            )


@functools.lru_cache(maxsize=256)
def _is_target_type(kind: type) -> bool:
    return not _TARGET_TYPES.isdisjoint(lineage(kind))


def _looks_like_boxes(value: Any) -> bool:
    return is_box_type(value) or (isinstance(value, (Tensor, np.ndarray)) and value.ndim == 2 and value.shape[1] == 4)


def refuse_unknown_fields(data: Mapping[str, Any], size: Size, fixed: Collection[str], prefix: str = '') -> None:
    """Refuse a data field that looks spatial for an image of ``size``, unless it is warped or is in ``fixed``."""
    for name, value in data.items():
        if name in PROMPT_KEYS or name in fixed or prefix + name in fixed:
            continue
        if not isinstance(value, BaseDataElement):
            if _looks_spatial(value, size):
                raise _unmovable(prefix + name)
            continue
        if isinstance(value, PixelData) and name not in _MAPS:
            raise _unmovable(prefix + name)
        warped: Collection[str | None] = ()
        if not prefix:
            warped = WARPED_COLUMNS if isinstance(value, InstanceData) else [_MAPS.get(name)]
        others = {key: field for key, field in fields(value).items() if key not in warped}
        refuse_unknown_fields(others, size, fixed, f'{prefix}{name}.')


def refuse_untyped_geometry(values: Mapping[str, Any], size: Size) -> None:
    """Refuse a value of a plain loop's target that looks spatial for an image of ``size``, but has no type."""
    for name, value in values.items():
        if _is_named_as_geometry(name, value) or _looks_spatial(value, size):
            raise TargetError(
                f"has the field '{name}', which looks like coordinates or a map, but its type doesn't say how it "
                f'moves. {HOW_TO_GIVE_BOXES} Give masks as a Mask and points as KeyPoints, each at the top level of '
                f"the target. If it needn't move, add '{name}' to fixed_fields."
            )


def _is_named_as_geometry(name: Any, value: Any) -> bool:
    if name in _GEOMETRY and value is not None and not isinstance(value, (str, Real)):
        return True
    if isinstance(value, Mapping):
        return any(_is_named_as_geometry(*item) for item in value.items())
    return isinstance(value, (list, tuple)) and any(_is_named_as_geometry(None, each) for each in value)


def _looks_spatial(value: Any, size: Size, depth: int = 0) -> bool:
    """Go by the shape alone: coordinates come as integers too, and in lists. ``value`` is inside ``depth`` of those."""
    if isinstance(value, Mapping):
        return any(_looks_spatial(each, size, depth) for each in value.values())
    if isinstance(value, (list, tuple)):
        if not all(isinstance(each, Real) and not isinstance(each, bool) for each in value):
            return any(_looks_spatial(each, size, depth + 1) for each in value)
        return depth > 0 and len(value) in _COORDINATES
    if isinstance(value, (Tensor, np.ndarray)):
        is_numbers = value.dtype != torch.bool if isinstance(value, Tensor) else value.dtype.kind in 'iuf'
        is_points = is_numbers and value.ndim > 0 and value.ndim + depth > 1 and value.shape[-1] in _COORDINATES
        return is_points or size in (tuple(value.shape[-2:]), tuple(value.shape[:2]))
    if isinstance(value, Image):
        return (value.height, value.width) == size
    return is_box_type(value) or is_bitmaps(value) or is_polygons(value)


def _unmovable(field: str) -> TargetError:
    return TargetError(
        f"has the field '{field}', which looks like coordinates or a map, and transforms don't know how to move it. If "
        f"it needn't move, add '{field}' to the fixed_fields of BatchPreprocessor. If it must, keep the geometric "
        'transforms in the dataset pipeline.'
    )


def _steps(dataset: Any) -> dict[str, Any]:
    pipeline = getattr(dataset, 'pipeline', ())
    return {type(step).__name__: step for step in getattr(pipeline, 'transforms', pipeline)}


def _refuse_synonyms(*owners: Any) -> None:
    """Two images may have got different names for one class, and each would then be taught as the other's negative."""
    lists = [owner.class_texts for owner in owners if getattr(owner, 'class_texts', None)]
    for names in lists[0] if lists else ():
        if not isinstance(names, str) and len(set(names)) > 1:
            raise InputError(
                f"Images can't be mixed after RandomLoadText, because the class {names[0]!r} has the synonyms "
                f'{list(names[1:])}, and would appear under several prompts. Put the mosaic and mixup in an '
                'mmbatch.Fused in the pipeline, before RandomLoadText.'
            )


def refuse_picked_synonyms(texts: Any, dataset: Any) -> None:
    """Raise an error if ``texts`` are single names, picked from the synonyms that YOLO-World's ``dataset`` holds."""
    if texts and isinstance(texts[0], str):
        steps = _steps(dataset)
        if 'RandomLoadText' in steps or 'LoadText' not in steps:  # LoadText always takes the first name.
            _refuse_synonyms(dataset, steps.get('RandomLoadText'))


def refuse_picking_dataset(dataset: Any) -> None:
    """Raise an error if ``dataset``, or one that it wraps, picks among synonyms."""
    if picker := _steps(dataset).get('RandomLoadText'):
        _refuse_synonyms(dataset, picker)
    if getattr(dataset, 'datasets', None):
        for inner in dataset.datasets:
            refuse_picking_dataset(inner)
    elif hasattr(dataset, 'dataset'):
        refuse_picking_dataset(dataset.dataset)
