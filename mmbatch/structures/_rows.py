"""Tell which values in a sample's dict of targets have a row for each instance, where their types don't say."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from .._versions import zip_strict
from ._layouts import Piece, has_layout, layout_of, lineage

_INSTANCE_TYPES = {
    'torchvision.BoundingBoxes',
    'torchvision.Mask',
    'mmdet.BaseBoxes',
    'mmdet.BitmapMasks',
    'mmdet.PolygonMasks',
}
# The names that torchvision's datasets and the DETRs use.
_OF_INSTANCES = ('labels', 'area', 'iscrowd', 'category_id')
_OF_THE_IMAGE = ('image_id', 'orig_size', 'size')
_GEOMETRY = ('boxes', 'bboxes', 'masks', 'keypoints')  # These need a type that says how they move.


def instance_count(targets: Mapping[Any, Any]) -> int | None:
    """Count the boxes or instance masks in one sample's targets. Return None if it has no such field."""
    for value in targets.values():
        if not _INSTANCE_TYPES.isdisjoint(lineage(type(value))) and not _is_semantic(value):
            return len(value) if getattr(value, 'shape', None) != (1, 0) else 0  # See `_Coordinates`.
    return None


def _is_semantic(value: Any) -> bool:
    return 'torchvision.Mask' in lineage(type(value)) and value.ndim == 2


def names_instances(name: Any) -> bool:
    """Whether the name alone says that a field has a row for each instance."""
    return name in _OF_INSTANCES or str(name).endswith('_labels')


def is_per_instance(name: Any, values: Sequence[Any], counts: Sequence[int]) -> bool:
    """Whether ``values`` are plain numbers with as many rows as each sample has instances."""
    return name not in (*_OF_THE_IMAGE, *_GEOMETRY) and all(
        _is_plain_rows(value) and len(value) == count for value, count in zip_strict(values, counts)
    )


def _is_plain_rows(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(isinstance(row, Real) for row in value)
    numbers = type(value) is Tensor or (isinstance(value, np.ndarray) and value.dtype.kind in 'biuf')
    return numbers and value.ndim > 0


def empty_like(value: Any) -> Any:
    """Return a sample like ``value`` without instances, or None if its type has no row for each."""
    if not has_layout(type(value)):
        return None
    layout = layout_of(type(value))
    rows, attributes, bare = layout.split(value)
    return None if bare else layout.join(type(value), Piece(rows.new_empty(0, *rows.shape[1:]), attributes))
