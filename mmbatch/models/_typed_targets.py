"""Read the typed targets of a plain PyTorch loop into a lazy sample, and write them back."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._utils import TargetError, zip_strict
from ..lazy.plan import Projection, SourceImage
from ..lazy.targets import LOSSLESS, UNIT_RANGE, WARPED_COLUMNS, Annotations, LazySample, SampleInput
from ..structures import (
    ROTATED_BOX_WIDTHS,
    CroppedMasks,
    Size,
    are_sound_boxes,
    as_array,
    empty_like,
    instance_count,
    is_per_instance,
    is_plain_rows,
    is_polygons,
    lineage,
    mask_size,
    name_sample,
    names_instances,
)
from ..transforms import HOW_TO_GIVE_BOXES, refuse_untyped_geometry

_SEMANTIC = 'gt_sem_seg'
_COLUMNS = {
    'torchvision.BoundingBoxes': 'bboxes',
    'mmdet.BaseBoxes': 'bboxes',
    'torchvision.Mask': 'masks',
    'mmdet.BitmapMasks': 'masks',
    'mmdet.PolygonMasks': 'masks',
    'torchvision.KeyPoints': 'keypoints',
}


def is_typed(value: Any) -> bool:
    """Whether its type says what a value is: a target, an image or a video."""
    return any(base in _COLUMNS or base in ('mmbatch.Labels', 'torchvision.TVTensor') for base in lineage(type(value)))


def _typed_columns(target: Mapping[str, Any]) -> dict[str, str]:
    """Return the column that each typed value of ``target`` becomes. A single label is the image's, and has none."""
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
    return _SEMANTIC if column == 'masks' and getattr(value, 'ndim', None) == 2 else column


def _read_field(name: str, column: str, value: Any, size: Size) -> Any:
    """Return a field as the rows of ``column``, for an image of ``size``. They may share memory with ``value``."""
    if isinstance(value, Tensor):
        rows: Any = value.as_subclass(Tensor)
    elif is_plain_rows(value):
        rows = torch.from_numpy(np.array(value))
    elif isinstance(value, (list, tuple, np.ndarray)):
        rows = list(value)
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
            rows = rows.new_empty(0, ROTATED_BOX_WIDTHS.get(like.format.name, 4))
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


def _restore_field(column: str, rows: Any, like: Any, canvas: Size) -> Any:
    """Return a column in the type and the format of ``like``."""
    if isinstance(rows, CroppedMasks):
        rows = rows.restore()
    if isinstance(rows, list):
        return np.array(rows) if isinstance(like, np.ndarray) else rows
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
    if old in ROTATED_BOX_WIDTHS:
        return _converted(rows, old, 'CXCYWHR') * _mmdets_units(rows)
    return _converted(rows, old, 'XYXY')


def _from_mmdets_format(rows: Tensor, new: str) -> Tensor:
    if new in ROTATED_BOX_WIDTHS:
        return _converted(rows / _mmdets_units(rows), 'CXCYWHR', new)
    return _converted(rows, 'XYXY', new)


def _mmdets_units(rows: Tensor) -> Tensor:
    """Return the factors from torchvision's rotated boxes, in anticlockwise degrees, to mmdet's clockwise radians."""
    return rows.new_tensor([1, 1, 1, 1, -math.pi / 180])


def _converted(rows: Tensor, old: str, new: str) -> Tensor:
    from torchvision.transforms.v2.functional import convert_bounding_box_format
    from torchvision.tv_tensors import BoundingBoxFormat

    # torchvision 0.16 takes the formats' names too, and then converts nothing.
    return convert_bounding_box_format(rows, BoundingBoxFormat[old], BoundingBoxFormat[new])


class TargetReader:
    """Tells which fields of a plain loop's targets follow the image. It remembers what earlier samples have shown.

    Args:
        fixed_fields: The fields that never follow the image.
    """

    def __init__(self, fixed_fields: Collection[str]) -> None:
        self._fixed_fields = tuple(fixed_fields)
        self._has_rows: dict[str, bool] = {}
        """For each plain field so far, whether it has a row for each instance."""
        self._empty_fields: dict[str, Any] = {}
        """The fields of instances so far, each without a row."""

    def read(self, fields: Mapping[str, Sequence[Any]], count: int) -> tuple[list[dict[str, Any]], dict[str, str]]:
        """Take ``count`` values of each field. Return each sample's target, and the column of each field that follows.

        Samples without objects may lack the fields of instances. They gain them, since a mosaic may bring objects.
        """
        fields = {name: values for name, values in fields.items() if name not in self._fixed_fields}
        targets = [{name: values[index] for name, values in fields.items()} for index in range(count)]
        if not any(map(instance_count, targets)):
            fields.update({name: [empty] * count for name, empty in self._empty_fields.items() if name not in fields})
            targets = [{**self._empty_fields, **target} for target in targets]

        typed = [name for name, values in fields.items() if all(map(is_typed, values))]
        # An empty sample may have fewer axes than the others.
        columns = _typed_columns({name: max(fields[name], key=_axes) for name in typed})
        counts = [instance_count({name: target[name] for name in columns}) for target in targets]
        if all(each is None for each in counts):
            return targets, columns
        rows = [each or 0 for each in counts]
        columns.update({name: name for name in fields if name not in typed and self._follows(name, fields[name], rows)})
        if any(rows):
            self._note_empty_fields(targets[rows.index(max(rows))], columns)
        return targets, columns

    def _follows(self, name: str, values: Sequence[Any], counts: Sequence[int]) -> bool:
        """Whether a plain field has a row for each instance. It is decided once, so a wrong length is an error."""
        if name in self._has_rows:
            return self._has_rows[name]
        have_rows = [isinstance(value, (list, tuple)) or _axes(value) > 0 for value in values]
        lengths = [len(value) if has_rows else 0 for value, has_rows in zip_strict(values, have_rows)]
        # Where the name decides, the rows needn't be numbers: labels may be the classes' names.
        follows = all(have_rows) if names_instances(name) else is_per_instance(name, values, counts)
        if any(counts) or any(lengths):  # An empty list tells nothing yet.
            self._has_rows[name] = follows
        return follows

    def _note_empty_fields(self, target: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        for name, column in columns.items():
            if column != _SEMANTIC and name not in self._empty_fields:
                value = target[name]
                self._empty_fields[name] = empty_like(value) if is_typed(value) else _without_rows(value)


def _axes(value: Any) -> int:
    return getattr(value, 'ndim', 0)


def _without_rows(value: Any) -> Any:
    return value[:0].clone() if isinstance(value, Tensor) else value[:0]  # A view would keep its batch's buffer.


class TypedSample:
    """One image with its dict of targets, as the ``LazySample`` ``lazy``, and the way back to the targets' own types.

    Neither the image nor the target is edited, now or later.

    Args:
        columns: For each field of ``target`` that follows the image, the name by which transforms know it.
        unit_range: Whether the pixels are floats of about 0 to 1.
        index: The image's place in its batch.
    """

    def __init__(
        self,
        source: SourceImage,
        dtype: torch.dtype,
        target: Mapping[str, Any],
        columns: Mapping[str, str],
        flip_indices: Sequence[int] | None,
        unit_range: bool,
        index: int = 0,
    ) -> None:
        self._target = target
        self._columns = columns
        self._name = name_sample(index, target.get('image_id'))
        meta = {'flip_indices': flip_indices, 'img_id': target.get('image_id'), UNIT_RANGE: unit_range}
        sample_input = SampleInput(source.size, meta, self._annotations(source.size))
        sample_input.index = index
        self.lazy = LazySample(source, source.channels, dtype, sample_input, {})

    def _annotations(self, size: Size) -> Annotations:
        rows = {column: self._read(name, column, size) for name, column in self._columns.items()}
        semantic = rows.pop(_SEMANTIC, None)
        counts = {name: len(rows[column]) for name, column in self._columns.items() if column in rows}
        if len(set(counts.values())) > 1:
            raise ValueError(
                f'{self._name} has {counts} rows, but each field needs one for each instance. Give a semantic map as '
                'an (H, W) Mask, and a label of the whole image as a single number, or name it in fixed_fields.'
            )
        return Annotations({'gt_instances': rows}, {}, None if semantic is None else semantic[None])

    def _read(self, name: str, column: str, size: Size) -> Any:
        try:
            rows = _read_field(name, column, self._target[name], size)
        except TargetError as error:
            raise ValueError(f'{self._name} {error}') from None
        canvas = tuple(getattr(self._target[name], 'canvas_size', size))
        if canvas != size and len(rows):
            raise ValueError(
                f'targets[{name!r}] of {self._name} has canvas_size {canvas}, but its image is {size}. Give the '
                "image's (height, width)."
            )
        return rows

    def _refuse_untyped_geometry(self) -> None:
        """Raise an error for a field that looks as if it should have moved."""
        moved = [name for name, column in self._columns.items() if column in (*WARPED_COLUMNS, _SEMANTIC)]
        others = {name: value for name, value in self._target.items() if name not in moved}
        try:
            refuse_untyped_geometry(others, self.lazy.size)
        except TargetError as error:
            raise ValueError(f'{self._name} {error}') from None

    def fields_of(self, sample: LazySample, canvas: Size) -> dict[str, Any]:
        """Return the fields that have followed the image into ``sample``, with masks and maps padded to ``canvas``."""
        if sample.new_targets is not None:
            self._refuse_untyped_geometry()
        sample = sample.with_padding(block=(1, 1))
        if sample.size != canvas:
            sample = sample.warped(Projection.scaling(canvas), border=LOSSLESS)
        annotations = sample.input.annotations() if sample.new_targets is None else sample.targets.restore(canvas)
        rows = dict(annotations.groups['gt_instances'])
        if annotations.semantic is not None:
            rows[_SEMANTIC] = annotations.semantic[0]
        return {
            name: _restore_field(column, rows[column], self._target[name], canvas)
            for name, column in self._columns.items()
        }
