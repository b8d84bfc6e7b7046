"""How each type that a typed batch holds comes apart into rows and attributes, and goes back together."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._versions import zip_strict


class Piece(NamedTuple):
    """One sample, taken apart."""

    rows: Tensor
    attributes: dict[str, Any]
    bare: bool = False  # The sample had no axis of rows, like a semantic map or one class.


class Layout:
    """A tensor subclass whose first axis counts instances. Its attributes are kept, whatever they are.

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


class _Stacked(Layout):
    stacked = True


class _Coordinates(Layout):
    def split(self, sample: Any) -> Piece:
        piece = super().split(sample)
        if piece.rows.shape != (1, 0):
            return piece
        # torchvision makes one row of no numbers from an empty list, which would count as an instance.
        box_format = piece.attributes.get('format')
        width = 2 if box_format is None else {'XYWHR': 5, 'CXCYWHR': 5, 'XYXYXYXY': 8}.get(box_format.name, 4)
        return piece._replace(rows=piece.rows.new_empty(0, width))


class _MMBoxes(Layout):
    def split(self, sample: Any) -> Piece:
        return Piece(sample.tensor, {})

    def join(self, kind: Any, piece: Piece) -> Any:
        return kind(piece.rows, clone=False)


class _Bitmaps(Layout):
    def split(self, sample: Any) -> Piece:
        rows = torch.from_numpy(np.require(sample.masks, requirements=('C', 'W')))
        return Piece(rows, {'canvas_size': (sample.height, sample.width)})

    def join(self, kind: Any, piece: Piece) -> Any:
        return kind(piece.rows.numpy(force=True), *piece.attributes['canvas_size'])


class _Polygons(Layout):
    """A row is an instance's ``(x, y)`` points. A point of NaN ends each part, and more of them fill the row."""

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
    'torchvision.Mask': Layout(bare_ndim=2, ragged=True),
    'mmbatch.Labels': Layout(),
    'mmdet.BaseBoxes': _MMBoxes(),
    'mmdet.BitmapMasks': _Bitmaps(ragged=True),
    'mmdet.PolygonMasks': _Polygons(ragged=True),
}


def _lineage(kind: type) -> tuple[str, ...]:
    """Return ``'package.Class'`` for ``kind`` and for each of its bases."""
    return tuple(f'{base.__module__.partition(".")[0]}.{base.__name__}' for base in kind.__mro__)


lineage: Callable[[type], tuple[str, ...]] = functools.lru_cache(maxsize=1024)(_lineage)


def has_layout(kind: type) -> bool:
    return any(name in _LAYOUTS for name in lineage(kind))


def layout_of(kind: type) -> Layout:
    for name in lineage(kind):
        if name in _LAYOUTS:
            return _LAYOUTS[name]
    raise TypeError(f'a typed batch holds one of {", ".join(_LAYOUTS)}, but not {lineage(kind)[0]}.')
