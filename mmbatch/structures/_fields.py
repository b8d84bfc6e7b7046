"""The types of field that a typed batch holds: how each comes apart into rows, and which have one for each instance."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._utils import ancestry, zip_strict

ROTATED_BOX_WIDTHS = {'XYWHR': 5, 'CXCYWHR': 5, 'XYXYXYXY': 8}
"""How many numbers a box has in each of torchvision's rotated formats."""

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

_KEEP_TYPE = {Tensor.__getitem__, Tensor.clone, Tensor.cpu, Tensor.cuda, Tensor.detach, Tensor.pin_memory, Tensor.to}


class Labels(Tensor):
    """Classes, areas, flags or any ``(N, ...)`` values, which ``typed_collate`` concatenates where it would stack.

    It takes the arguments of ``torch.as_tensor``. Indexing, copying and moving keep the type. Any other operation
    gives a plain tensor, so that a loss doesn't turn into ``Labels``.
    """

    def __new__(cls, data: Any, dtype: torch.dtype | None = None, device: torch.device | str | None = None) -> Labels:
        if dtype is None and isinstance(data, (list, tuple)) and not data:
            dtype = torch.int64  # A background image's classes, which torch would make float.
        return torch.as_tensor(data, dtype=dtype, device=device).as_subclass(cls)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            output = func(*args, **kwargs or {})
        if func in _KEEP_TYPE and isinstance(args[0], cls):
            output = output.as_subclass(cls)
            vars(output).update(vars(args[0]))
        return output

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)


class Piece(NamedTuple):
    """One sample of a field, taken apart into a plain tensor of rows and the attributes of its type."""

    rows: Tensor
    attributes: dict[str, Any]
    bare: bool = False  # The sample had no axis of rows, like a semantic map or one class.


class _Layout:
    """How a type of field splits into a ``Piece``, and is joined again.

    This base serves a tensor subclass whose first axis counts instances. Its attributes are kept, whatever they are.

    Args:
        bare_ndim: A sample with this many axes is a single row.
        ragged: Whether the shape of a row may differ between samples.
    """

    stacked = False

    def __init__(self, bare_ndim: int = 0, ragged: bool = False) -> None:
        self.bare_ndim = bare_ndim
        self.ragged = ragged

    def split(self, sample: Any) -> Piece:
        rows = sample.as_subclass(Tensor)
        bare = self.stacked or rows.ndim == self.bare_ndim
        return Piece(rows[None] if bare else rows, dict(vars(sample)), bare)

    def join(self, kind: Any, piece: Piece) -> Any:
        sample = (piece.rows[0] if piece.bare and len(piece.rows) else piece.rows).as_subclass(kind)
        vars(sample).update(piece.attributes)
        return sample


class _Stacked(_Layout):
    """The layout of an image or a video, which is a single row."""

    stacked = True


class _Coordinates(_Layout):
    """The layout of torchvision's boxes and keypoints."""

    def split(self, sample: Any) -> Piece:
        piece = super().split(sample)
        if piece.rows.shape != (1, 0):
            return piece
        # torchvision makes one row of no numbers from an empty list, which would count as an instance.
        box_format = piece.attributes.get('format')
        width = 2 if box_format is None else ROTATED_BOX_WIDTHS.get(box_format.name, 4)
        return piece._replace(rows=piece.rows.new_empty(0, width))


class _MMBoxes(_Layout):
    def split(self, sample: Any) -> Piece:
        return Piece(sample.tensor, {})

    def join(self, kind: Any, piece: Piece) -> Any:
        return kind(piece.rows, clone=False)


class _Bitmaps(_Layout):
    def split(self, sample: Any) -> Piece:
        rows = torch.from_numpy(np.require(sample.masks, requirements=('C', 'W')))
        return Piece(rows, {'canvas_size': (sample.height, sample.width)})

    def join(self, kind: Any, piece: Piece) -> Any:
        return kind(piece.rows.numpy(force=True), *piece.attributes['canvas_size'])


class _Polygons(_Layout):
    """The layout of mmdet's polygons. A row has an instance's ``(x, y)`` points, with NaN after each part."""

    def split(self, sample: Any) -> Piece:
        parts = [part for instance in sample.masks for part in instance]
        if any(len(part) % 2 or np.isnan(part).any() for part in parts):
            raise ValueError('a polygon has an odd number of coordinates, or NaN. Mend or drop its annotation.')
        length = max((sum(len(part) + 2 for part in instance) for instance in sample.masks), default=0)
        rows = np.full((len(sample.masks), length), np.nan)
        for row, instance in zip_strict(rows, sample.masks):
            start = 0
            for part in instance:
                row[start : start + len(part)] = part
                start += len(part) + 2
        attributes = {
            'canvas_size': (sample.height, sample.width),
            'dtype': np.result_type(np.float32, *{part.dtype for part in parts}),
        }
        return Piece(torch.from_numpy(rows).view(len(rows), length // 2, 2), attributes)

    def join(self, kind: Any, piece: Piece) -> Any:
        rows = piece.rows.flatten(1).numpy(force=True).astype(piece.attributes['dtype'])
        masks = kind([], *piece.attributes['canvas_size'])  # The constructor refuses a first instance with no parts.
        masks.masks = [[row[run] for run in np.ma.clump_unmasked(np.ma.array(row, mask=np.isnan(row)))] for row in rows]
        return masks


# By name, so that neither torchvision nor mmdet is imported for a batch that doesn't use it.
_LAYOUTS = {
    'torchvision.Image': _Stacked(),
    'torchvision.Video': _Stacked(),
    'torchvision.BoundingBoxes': _Coordinates(),
    'torchvision.KeyPoints': _Coordinates(ragged=True),
    'torchvision.Mask': _Layout(bare_ndim=2, ragged=True),
    'mmbatch.Labels': _Layout(),
    'mmdet.BaseBoxes': _MMBoxes(),
    'mmdet.BitmapMasks': _Bitmaps(ragged=True),
    'mmdet.PolygonMasks': _Polygons(ragged=True),
}


lineage: Callable[[type], Sequence[str]] = functools.lru_cache(maxsize=1024)(ancestry)
"""Returns ``'package.Class'`` for a class and each of its bases. It is cached, as each field of each sample asks."""


def has_layout(kind: type) -> bool:
    return any(name in _LAYOUTS for name in lineage(kind))


def layout_of(kind: type) -> _Layout:
    for name in lineage(kind):
        if name in _LAYOUTS:
            return _LAYOUTS[name]
    raise TypeError(f'a typed batch holds one of {", ".join(_LAYOUTS)}, but not {lineage(kind)[0]}.')


def instance_count(targets: Mapping[Any, Any]) -> int | None:
    """Count one sample's boxes or instance masks, or else its ``(N, K, 2)`` keypoints. None if it has no such field."""
    for value in targets.values():
        if not _INSTANCE_TYPES.isdisjoint(lineage(type(value))) and not _is_semantic(value):
            return len(value) if getattr(value, 'shape', None) != (1, 0) else 0  # See `_Coordinates`.
    for value in targets.values():
        if 'torchvision.KeyPoints' in lineage(type(value)) and value.ndim == 3:
            return len(value)
    return None


def _is_semantic(value: Any) -> bool:
    return 'torchvision.Mask' in lineage(type(value)) and value.ndim == 2


def names_instances(name: Any) -> bool:
    """Whether the name alone says that a field has a row for each instance."""
    return name in _OF_INSTANCES or str(name).endswith('_labels')


def is_per_instance(name: Any, values: Sequence[Any], counts: Sequence[int]) -> bool:
    """Whether ``values`` are plain numbers with as many rows as each sample has instances."""
    return name not in (*_OF_THE_IMAGE, *_GEOMETRY) and all(
        is_plain_rows(value) and len(value) == count for value, count in zip_strict(values, counts)
    )


def is_plain_rows(value: Any) -> bool:
    """Whether ``value`` is a list of numbers, or a tensor or an array of them with at least one axis."""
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
