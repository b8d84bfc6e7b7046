"""One field of a target in torchvision's or mmdet's types, to the column that transforms move and back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..structures import CroppedMasks, Size, are_sound_boxes, as_array, is_polygons, lineage, mask_size
from ..targets import TargetError
from ._unknown_targets import HOW_TO_GIVE_BOXES

SEMANTIC = 'gt_sem_seg'
_COLUMNS = {
    'torchvision.BoundingBoxes': 'bboxes',
    'mmdet.BaseBoxes': 'bboxes',
    'torchvision.Mask': 'masks',
    'mmdet.BitmapMasks': 'masks',
    'mmdet.PolygonMasks': 'masks',
    'torchvision.KeyPoints': 'keypoints',
}
_ROTATED_WIDTHS = {'XYWHR': 5, 'CXCYWHR': 5, 'XYXYXYXY': 8}


def is_typed(value: Any) -> bool:
    """Whether its type says what a value is: a target, an image or a video."""
    return any(base in _COLUMNS or base in ('mmbatch.Labels', 'torchvision.TVTensor') for base in lineage(type(value)))


def typed_columns(target: Mapping[str, Any]) -> dict[str, str]:
    """Return the column that each of these typed values becomes. A single label describes the image, and has none."""
    names: dict[str, str] = {}
    for name, value in target.items():
        column = _column(name, value)
        if column in names:
            raise ValueError(
                f'targets[{names[column]!r}] and targets[{name!r}] are both {column}, and transforms move one such '
                'field. Concatenate them, with Labels that tell them apart.'
            )
        if getattr(value, 'ndim', 1):
            names[column] = name
    return {name: column for column, name in names.items()}


def _column(name: str, value: Any) -> str:
    bases = lineage(type(value))
    column = next((_COLUMNS[base] for base in bases if base in _COLUMNS), None)
    if column is None and 'mmbatch.Labels' not in bases and name not in _COLUMNS.values():
        raise TypeError(f"targets[{name!r}] holds {type(value).__name__}, which transforms can't move as a target.")
    column = column or name
    return SEMANTIC if column == 'masks' and getattr(value, 'ndim', None) == 2 else column


def read_field(name: str, column: str, value: Any, size: Size) -> Any:
    """Return the column for an image of ``size``. It may share memory with ``value``."""
    if isinstance(value, Tensor):
        rows = value.as_subclass(Tensor)
    elif isinstance(value, (list, tuple, np.ndarray)):
        rows = torch.from_numpy(np.array(value))
    else:
        rows = value
    if column == 'bboxes':
        return _read_boxes(name, rows, value)
    if column == 'masks':
        return _read_masks(rows, size)
    if column == 'keypoints' and not rows.numel():
        return rows.new_empty(0, *(rows.shape[1:] if rows.ndim == 3 else (1, 2)))
    if column == 'keypoints' and rows.ndim == 2:
        return rows[:, None]
    return rows


def _read_boxes(name: str, rows: Any, like: Any) -> Any:
    if isinstance(rows, Tensor):
        if not hasattr(like, 'format'):
            raise TargetError(f"has boxes in '{name}' whose format can't be told. {HOW_TO_GIVE_BOXES}")
        if not rows.numel():  # torchvision gives an empty list the shape (1, 0).
            rows = rows.new_empty(0, _ROTATED_WIDTHS.get(like.format.name, 4))
        rows = _to_mmdets_format(rows if rows.is_floating_point() else rows.float(), like.format.name)
    if len(rows) and not are_sound_boxes(as_array(rows)):
        raise TargetError(
            f"has a box in '{name}' that is inverted or not finite: {as_array(like).tolist()}. Check the format of "
            'the boxes, and the annotation.'
        )
    return rows


def _read_masks(masks: Any, size: Size) -> Any:
    if not len(masks):
        return masks.new_empty(0, *size) if isinstance(masks, Tensor) else masks
    if not is_polygons(masks) and size[0] != size[1] and mask_size(masks) == size[::-1]:
        raise TargetError(
            f'has masks of {size[1]}x{size[0]} but an image of {size[0]}x{size[1]} (height x width). Check the width '
            'and height in the annotation file.'
        )
    return masks


def restore_field(column: str, rows: Any, like: Any, canvas: Size) -> Any:
    """Return a column in the type and the format of ``like``."""
    if isinstance(rows, CroppedMasks):
        rows = rows.restore()
    if isinstance(like, (list, tuple)):
        return rows.tolist()
    if isinstance(like, np.ndarray):
        return rows.numpy()
    if not isinstance(like, Tensor):
        return rows
    if column == 'bboxes':
        rows = _from_mmdets_format(rows, vars(like)['format'].name)
    elif column == 'keypoints' and like.ndim == 2 and rows.shape[1] == 1:
        rows = rows[:, 0]
    restored = rows.as_subclass(type(like))
    vars(restored).update(vars(like))
    if 'canvas_size' in vars(like):
        restored.canvas_size = canvas
    return restored


def _to_mmdets_format(rows: Tensor, old: str) -> Tensor:
    if old in _ROTATED_WIDTHS:
        return _converted(rows, old, 'CXCYWHR') * _mmdets_units(rows)
    return _converted(rows, old, 'XYXY')


def _from_mmdets_format(rows: Tensor, new: str) -> Tensor:
    if new in _ROTATED_WIDTHS:
        return _converted(rows / _mmdets_units(rows), 'CXCYWHR', new)
    return _converted(rows, 'XYXY', new)


def _mmdets_units(rows: Tensor) -> Tensor:
    """Its angles are clockwise radians, and torchvision's are anticlockwise degrees."""
    return rows.new_tensor([1, 1, 1, 1, -math.pi / 180])


def _converted(rows: Tensor, old: str, new: str) -> Tensor:
    from torchvision.transforms.v2.functional import convert_bounding_box_format
    from torchvision.tv_tensors import BoundingBoxFormat

    # torchvision 0.16 takes the formats' names too, and then converts nothing.
    return convert_bounding_box_format(rows, BoundingBoxFormat[old], BoundingBoxFormat[new])
