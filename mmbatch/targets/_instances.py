"""One group of instances under a plan: a table whose columns move, and lose and gain rows, together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from ..plan import Grid, Move
from ..structures import Size, as_array, fields, is_box_type, updated
from ._boxes import box_corners, box_sizes, clip_boxes, move_boxes, seen, visible_shares
from ._errors import TargetError
from ._masks import Masks, masks_column
from ._polygons import Polygons

MOVED_COLUMNS = ('bboxes', 'masks', 'keypoints', 'keypoints_visible')


class Border(NamedTuple):
    """What becomes of instances at the edge of the canvas."""

    clip: bool = True
    """Clip boxes to the canvas."""
    drop: bool = True
    """Drop instances outside it, and cut polygons. Off for moves that lose nothing."""
    refit: bool = False
    """Take the boxes from the masks afterwards."""
    min_visible: float = 0.0
    """Drop instances with a smaller share of their box inside."""


LOSSLESS = Border(clip=False, drop=False)


class _Form(NamedTuple):
    """How a column of numbers came, and so how it leaves."""

    container: Any
    dtype: np.dtype

    def restore(self, array: np.ndarray) -> Any:
        array = array.astype(self.dtype)
        if issubclass(self.container, np.ndarray):
            return array
        tensor = torch.from_numpy(array)
        return tensor if issubclass(self.container, Tensor) else self.container(tensor, clone=False)


@dataclass(eq=False)
class Instances:
    """Columns are arrays, lists, :class:`Bitmaps` or :class:`Polygons`.

    A ``loose`` row's box only encloses its object, as after a rotation, and becomes its mask's bounds at the end.
    That takes a ``traced`` row: one whose mask showed its whole object to begin with.
    """

    columns: dict[str, Any]
    loose: np.ndarray
    traced: np.ndarray
    forms: dict[str, _Form]
    shell: InstanceData  # The original without its fields.

    @classmethod
    def of(cls, group: InstanceData, size: Size) -> Instances:
        columns, forms = fields(group), {}
        count = len(next(iter(columns.values()), ()))
        for name, value in columns.items():
            if name == 'masks':
                columns[name] = masks_column(value, size)
            elif isinstance(value, (Tensor, np.ndarray)) or is_box_type(value):
                array = as_array(value)
                if name in ('bboxes', 'keypoints'):
                    forms[name] = _Form(type(value), array.dtype if array.dtype.kind == 'f' else np.dtype(np.float32))
                    columns[name] = array.astype(np.float64) if array.ndim > 1 else np.empty((0, 4))
                else:
                    forms[name], columns[name] = _Form(type(value), array.dtype), array.copy()
            elif isinstance(value, (list, tuple)):
                columns[name] = list(value)
            else:
                raise TargetError(
                    f"has the instance field '{name}', a {type(value).__name__}, whose rows transforms can't pick. "
                    'Make it a tensor, an array or a list.'
                )
        loose = np.zeros(count, bool)
        instances = cls(columns, loose, loose, forms, updated(type(group)(), meta=group.metainfo))
        return instances.with_masks(columns['masks']) if count and 'masks' in columns else instances

    def with_masks(self, masks: Masks) -> Instances:
        """Add masks that haven't moved yet."""
        traced = masks.whole(self.columns.get('bboxes'))
        return Instances({**self.columns, 'masks': masks}, self.loose, traced, self.forms, self.shell)

    def __len__(self) -> int:
        return len(self.loose)

    def replaced(self, loose: np.ndarray | None = None, **columns: Any) -> Instances:
        loose = self.loose if loose is None else loose
        return Instances({**self.columns, **columns}, loose, self.traced, self.forms, self.shell)

    def select(self, kept: np.ndarray) -> Instances:
        """Keep the rows where ``kept`` is true, in every column."""
        rows = kept.nonzero()[0]
        if len(rows) == len(self):
            return self
        columns = {name: select_rows(column, rows) for name, column in self.columns.items()}
        return Instances(columns, self.loose[rows], self.traced[rows], self.forms, self.shell)

    @staticmethod
    def cat(parts: Sequence[Instances]) -> Instances:
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return (filled or parts)[0]
        first = filled[0]
        for name in {name for part in filled for name in part.columns}:
            kinds = {(type(c), getattr(c, 'shape', ())[1:]) for c in (part.columns.get(name) for part in filled)}
            if len(kinds) > 1:
                raise TargetError(
                    f"can't be mixed: the instance field '{name}' is missing from one of the images, or has another "
                    'type or shape there. Load the same fields in the same way for all datasets.'
                )
        columns = {name: cat_columns([part.columns[name] for part in filled]) for name in first.columns}
        loose, traced = cat_columns([part.loose for part in filled]), cat_columns([part.traced for part in filled])
        return Instances(columns, loose, traced, first.forms, first.shell)

    def moved(self, move: Move, border: Border, flip_indices: Sequence[int] | None) -> Instances:
        if not self.loose.size:
            return self
        moved = self
        if 'bboxes' in self.columns:
            boxes = move_boxes(self.columns['bboxes'], move)
            moved = self.replaced(bboxes=clip_boxes(boxes, move.size) if border.clip else boxes)
            if border.drop:
                kept = seen(boxes, move.size)
                if border.min_visible:
                    kept[kept] = visible_shares(boxes[kept], move.size) >= border.min_visible - 1e-6
                moved = moved.select(kept)
        if 'masks' in self.columns:
            if isinstance(move, Grid) and isinstance(self.columns['masks'], Polygons) and move.folds:
                raise TargetError(
                    "has polygon masks, which can't follow a grid that folds the image over itself. Use a smoother "
                    'grid, or load bitmaps with LoadAnnotations(poly2mask=True).'
                )
            if border.refit:  # As in stock, an object that came without a mask has no box afterwards.
                moved = replace(moved, traced=moved.traced | moved.columns['masks'].blank())
            loose = np.ones(len(moved), bool) if border.refit or not move.upright else None
            moved = moved.replaced(loose, masks=moved.columns['masks'].moved(move, border.drop))
        if 'keypoints' in self.columns and len(moved):
            moved = moved.replaced(**_move_keypoints(moved.columns, move, flip_indices))
        return moved

    def upright_boxes(self) -> np.ndarray:
        """Return ``(N, 4)`` boxes around the boxes of any kind, or around the masks if there are none."""
        boxes = self.columns.get('bboxes')
        if boxes is None:
            return self.columns['masks'].measure()[0] if 'masks' in self.columns else np.zeros((len(self), 4))
        if boxes.shape[1] == 4:
            return boxes
        corners = box_corners(boxes)
        return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)

    def with_rendered_masks(self) -> Instances:
        """Render bitmap masks now, so that they are the very pixels that a paste goes through."""
        masks = self.columns.get('masks')
        return self if masks is None else self.replaced(masks=masks.rendered())

    def covered(self, cover: Masks) -> Instances:
        """Take ``cover`` out of the masks. The boxes of those that lose something follow when they are tightened."""
        masks: Any = self.columns['masks']
        if not isinstance(cover, type(masks)):
            return self  # Joining the two refuses them.
        masks, touched = masks.without(cover)
        return self.replaced(self.loose | touched, masks=masks)

    def tightened(self) -> Instances:
        """Give loose rows the bounds of their masks, and drop those of which nothing is left."""
        boxes = self.columns.get('bboxes')
        if boxes is None or boxes.shape[1] != 4 or 'masks' not in self.columns:
            return self
        fitted = self.loose & self.traced
        if not fitted.any():
            return self
        rows, masks = fitted.nonzero()[0], self.columns['masks'].fitted(fitted)
        bounds = (masks if len(rows) == len(self) else masks.select(rows)).bounds()
        if masks.stride > 1:  # A coarse mask overshoots.
            bounds = np.clip(bounds, np.tile(boxes[rows, :2], 2), np.tile(boxes[rows, 2:], 2))
        boxes = boxes.copy()
        boxes[rows] = bounds
        return self.replaced(bboxes=boxes, masks=masks).select(~fitted | (box_sizes(boxes) > 0).all(axis=1))

    def detached(self) -> Instances:
        masks = self.columns.get('masks')
        return self if masks is None else self.replaced(masks=masks.detached())

    def restore(self, size: Size) -> InstanceData:
        """Return the instances as they came, for an image of ``size``. Bitmap masks stay cropped."""
        columns = {name: self.forms[name].restore(c) if name in self.forms else c for name, c in self.columns.items()}
        if 'masks' in columns:
            columns['masks'] = columns['masks'].restore(size)
        return updated(self.shell, columns)


def select_rows(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column.take(rows, axis=0) if isinstance(column, np.ndarray) else column.select(rows)


def cat_columns(columns: list[Any]) -> Any:
    if isinstance(columns[0], list):
        return list(itertools.chain(*columns))
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else columns[0].cat(columns)


def _move_keypoints(columns: dict[str, Any], move: Move, flip_indices: Sequence[int] | None) -> dict[str, np.ndarray]:
    """Keypoints are ``(N, K, 2)`` beside ``keypoints_visible``, or ``(N, K, 3)`` with the visibility last."""
    keypoints = columns['keypoints'].copy()
    keypoints[..., :2] = points = move.points(keypoints[..., :2])
    outside = ((points < -1e-3) | (points > np.add(move.size[::-1], 1e-3))).any(axis=-1)
    keypoints[outside, 2:3] = 0
    moved = {'keypoints': keypoints}
    if 'keypoints_visible' in columns:
        moved['keypoints_visible'] = visible = columns['keypoints_visible'].copy()
        visible[outside] = 0
    count = keypoints.shape[1]
    if not move.mirrors or count == 1:
        return moved
    if flip_indices is None or sorted(flip_indices) != list(range(count)):
        raise TargetError(
            f'has {count} keypoints, and mirroring them needs flip_indices: the index of the mirror image of each, not '
            f"{flip_indices}. Add 'flip_indices' to the meta_keys of PackDetInputs, or give it to BatchPreprocessor."
        )
    return {name: column[:, list(flip_indices)] for name, column in moved.items()}
