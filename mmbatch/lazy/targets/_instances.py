"""One group of instances: a table of boxes, masks, keypoints and labels, whose rows are warped, dropped and joined."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._utils import TargetError
from ...structures import Size, as_array, boxes_of, is_box_type
from ..plan import Grid, Projection, Warp
from ._boxes import box_corners, box_sizes, clip_boxes, seen, visible_shares, warp_boxes
from ._masks import Masks, masks_column
from ._polygons import Polygons

_SLACK = 1e-3  # Pixels. A point on the edge stays visible.
WARPED_COLUMNS = ('bboxes', 'masks', 'keypoints', 'keypoints_visible')


class Border(NamedTuple):
    """What becomes of instances at the edge of the canvas."""

    clip: bool = True
    """Clip boxes to the canvas."""
    drop: bool = True
    """Drop instances outside it, and cut polygons. Off for warps that lose nothing."""
    refit: bool = False
    """Take the boxes from the masks afterwards."""
    min_visible: float = 0.0
    """Drop instances with a smaller share of their box inside."""


LOSSLESS = Border(clip=False, drop=False)


class Form(NamedTuple):
    """How numbers came, and so how they leave."""

    container: Any
    dtype: np.dtype

    def restore(self, array: np.ndarray) -> Any:
        array = array.astype(self.dtype, order='C')
        if issubclass(self.container, np.ndarray):
            return array
        tensor = torch.from_numpy(array)
        return tensor if issubclass(self.container, Tensor) else boxes_of(self.container, tensor)


class BoxFit(NamedTuple):
    """How each box stands to its mask. A box that is both loose and outlined can be tightened to the mask's bounds."""

    loose: np.ndarray
    """Whether the box only encloses its object, as it does after a rotation."""
    outlined: np.ndarray
    """Whether the mask showed the whole object to begin with."""

    def select(self, rows: np.ndarray) -> BoxFit:
        return BoxFit(self.loose.take(rows), self.outlined.take(rows))

    @staticmethod
    def cat(parts: Sequence[BoxFit]) -> BoxFit:
        loose = np.concatenate([part.loose for part in parts])
        outlined = np.concatenate([part.outlined for part in parts])
        return BoxFit(loose, outlined)


_NO_MASKS = BoxFit(np.zeros(0, bool), np.zeros(0, bool))


@dataclass(eq=False)
class Instances:
    """Columns are arrays, lists or :data:`Masks`, each with ``count`` rows. No method changes its object."""

    count: int
    columns: dict[str, Any]
    forms: dict[str, Form]
    fit: BoxFit = _NO_MASKS
    """How each box stands to its mask. It has rows only in a group with masks."""

    @classmethod
    def of(cls, fields: Mapping[str, Any], size: Size) -> Instances:
        """Copy the fields of a group whose image has ``size``."""
        columns: dict[str, Any] = {}
        forms = {}
        for name, value in fields.items():
            if name == 'masks':
                columns[name] = masks_column(value, size)
            elif isinstance(value, (np.ndarray, Tensor)) or is_box_type(value):
                columns[name], forms[name] = _numbers(name, value)
            elif isinstance(value, (list, tuple)):
                columns[name] = list(value)
            else:
                raise TargetError(
                    f"has the instance field '{name}', a {type(value).__name__}, whose rows transforms can't pick. "
                    'Make it a tensor, an array or a list.'
                )
        count = len(next(iter(columns.values()), ()))
        instances = cls(count, columns, forms)
        return instances.with_masks(columns['masks']) if 'masks' in columns else instances

    def restore(self, size: Size) -> dict[str, Any]:
        """Return the fields as they came, for an image of ``size``. Bitmap masks stay cropped."""
        fields = {}
        for name, column in self.columns.items():
            if name in self.forms:
                fields[name] = self.forms[name].restore(column)
            elif name == 'masks':
                fields[name] = column.restore(size)
            else:
                fields[name] = column
        return fields

    def __len__(self) -> int:
        return self.count

    def with_columns(self, columns: Mapping[str, Any], fit: BoxFit | None = None) -> Instances:
        return Instances(self.count, {**self.columns, **columns}, self.forms, fit or self.fit)

    def without_column(self, name: str) -> Instances:
        columns = {key: column for key, column in self.columns.items() if key != name}
        return Instances(self.count, columns, self.forms, self.fit)

    def with_masks(self, masks: Masks) -> Instances:
        """Add masks that haven't been warped yet."""
        none = np.zeros(self.count, bool)
        outlined = masks.whole(self.columns.get('bboxes')) if self.count else none
        return self.with_columns({'masks': masks}, BoxFit(loose=none, outlined=outlined))

    def select(self, kept: np.ndarray) -> Instances:
        """Keep the rows where ``kept`` is true, in every column."""
        rows = kept.nonzero()[0]
        if len(rows) == self.count:
            return self
        columns = {name: select_rows(each, rows) for name, each in self.columns.items()}
        fit = self.fit.select(rows) if 'masks' in columns else _NO_MASKS
        return Instances(len(rows), columns, self.forms, fit)

    @staticmethod
    def cat(parts: Sequence[Instances]) -> Instances:
        filled = [part for part in parts if part.count]
        if len(filled) < 2:
            return (filled or parts)[0]
        names = dict.fromkeys(name for part in filled for name in part.columns)
        columns = {name: _joined(name, [part.columns.get(name) for part in filled]) for name in names}
        fit = BoxFit.cat([part.fit for part in filled]) if 'masks' in columns else _NO_MASKS
        return Instances(sum([part.count for part in filled]), columns, filled[0].forms, fit)

    def warped(self, warp: Warp, border: Border, flip_indices: Sequence[int] | None) -> Instances:
        if not self.count:
            return self
        warped = self
        if 'bboxes' in self.columns:
            warped = self._with_boxes(warp_boxes(self.columns['bboxes'], warp), warp.size, border)
        if 'masks' in self.columns:
            warped = warped._with_warped_masks(warp, border)
        if 'keypoints' in self.columns and warped.count:
            warped = warped.with_columns(_warp_keypoints(warped.columns, warp, flip_indices))
        return warped

    def trimmed(self, size: Size, border: Border) -> Instances:
        """Apply a border that earlier warps have left out."""
        trimmed = self
        if self.count and 'bboxes' in self.columns:
            trimmed = self._with_boxes(self.columns['bboxes'], size, border)
        if self.count and 'masks' in self.columns:
            trimmed = trimmed._with_warped_masks(Projection.scaling(size), border)
        return trimmed

    def _with_boxes(self, boxes: np.ndarray, size: Size, border: Border) -> Instances:
        group = self.with_columns({'bboxes': clip_boxes(boxes, size) if border.clip else boxes})
        if not border.drop:
            return group
        kept = seen(boxes, size)
        if border.min_visible:
            kept[kept] = visible_shares(boxes[kept], size) >= border.min_visible - 1e-6
        return group.select(kept)

    def _with_warped_masks(self, warp: Warp, border: Border) -> Instances:
        masks = self.columns['masks']
        if isinstance(warp, Grid) and isinstance(masks, Polygons) and warp.folds:
            raise TargetError(
                "has polygon masks, which can't follow a grid that folds the image over itself. Use a smoother "
                'grid, or load bitmaps with LoadAnnotations(poly2mask=True).'
            )
        loose, outlined = self.fit
        if border.refit or not warp.upright:
            loose = np.ones(self.count, bool)
        if border.refit:  # As in stock, an object that came without a mask has no box afterwards.
            outlined = outlined | masks.blank()
        return self.with_columns({'masks': masks.warped(warp, border.drop)}, BoxFit(loose, outlined))

    def upright_boxes(self) -> np.ndarray:
        """Return ``(N, 4)`` boxes around the boxes of any kind, or around the masks if there are none."""
        boxes = self.columns.get('bboxes')
        if boxes is None:
            return self.columns['masks'].measure()[0] if 'masks' in self.columns else np.zeros((self.count, 4))
        if boxes.shape[1] == 4:
            return boxes
        corners = box_corners(boxes)
        return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)

    def with_rendered_masks(self) -> Instances:
        """Render bitmap masks now, so that they are the very pixels that a paste goes through."""
        masks = self.columns.get('masks')
        return self if masks is None else self.with_columns({'masks': masks.rendered()})

    def covered(self, cover: Masks) -> Instances:
        """Take ``cover`` out of the masks. The boxes of those that lose something become loose."""
        masks = self.columns['masks']
        if not isinstance(cover, type(masks)):
            return self  # Joining the two refuses them.
        masks, touched = masks.without(cover)
        return self.with_columns({'masks': masks}).loosened(touched)

    def loosened(self, rows: np.ndarray | bool = True) -> Instances:
        """Mark boxes as loose, in a group with masks."""
        return self.with_columns({}, BoxFit(self.fit.loose | rows, self.fit.outlined))

    def tightened(self) -> Instances:
        """Give loose boxes the bounds of their masks, and drop the rows of which nothing is left."""
        boxes = self.columns.get('bboxes')
        if 'masks' not in self.columns or boxes is None or boxes.shape[1] != 4:
            return self
        chosen = self.fit.loose & self.fit.outlined
        rows = chosen.nonzero()[0]
        if not len(rows):
            return self
        masks = self.columns['masks'].fitted(chosen)
        bounds = (masks if len(rows) == self.count else masks.select(rows)).bounds()
        if masks.stride > 1:  # A coarse mask overshoots.
            bounds = np.clip(bounds, np.tile(boxes[rows, :2], 2), np.tile(boxes[rows, 2:], 2))
        boxes = boxes.copy()
        boxes[rows] = bounds
        has_area = (box_sizes(boxes) > 0).all(axis=1)
        return self.with_columns({'bboxes': boxes, 'masks': masks}).select(~chosen | has_area)

    def detached(self) -> Instances:
        """Return the group with masks that keep no more pixels than show, for a cache."""
        masks = self.columns.get('masks')
        return self if masks is None else self.with_columns({'masks': masks.detached()})


def _warp_keypoints(
    columns: Mapping[str, Any], warp: Warp, flip_indices: Sequence[int] | None
) -> dict[str, np.ndarray]:
    """Return the new columns. A point that leaves the canvas becomes invisible, and a mirror swaps left and right."""
    height, width = warp.size
    keypoints = columns['keypoints'].copy()
    points = warp.points(keypoints[..., :2])
    outside = ((points < -_SLACK) | (points > (width + _SLACK, height + _SLACK))).any(axis=-1)
    keypoints[..., :2] = points
    keypoints[outside, 2:3] = 0
    warped = {'keypoints': keypoints}
    if 'keypoints_visible' in columns:
        warped['keypoints_visible'] = columns['keypoints_visible'].copy()
        warped['keypoints_visible'][outside] = 0

    count = keypoints.shape[1]
    if not warp.mirrors or count == 1:
        return warped
    if flip_indices is None or sorted(flip_indices) != list(range(count)):
        raise TargetError(
            f'has {count} keypoints, and mirroring them needs flip_indices: the index of the mirror image of each, not '
            f"{flip_indices}. Add 'flip_indices' to the meta_keys of PackDetInputs, or give it to BatchPreprocessor."
        )
    return {name: column[:, list(flip_indices)] for name, column in warped.items()}


def _numbers(name: str, value: Any) -> tuple[np.ndarray, Form]:
    """Return a copy of a column of numbers. Coordinates are warped in float64, and leave as floats."""
    array = as_array(value)
    if name not in ('bboxes', 'keypoints'):
        return array.copy(), Form(type(value), array.dtype)
    form = Form(type(value), array.dtype if array.dtype.kind == 'f' else np.dtype(np.float32))
    return array.astype(np.float64) if array.ndim > 1 else np.empty((0, 4)), form


def _joined(name: str, columns: list[Any]) -> Any:
    try:
        if len(set(map(type, columns))) == 1:
            return cat_columns(columns)
    except ValueError:  # The rows of arrays differ in shape.
        pass
    raise TargetError(
        f"can't be mixed: the instance field '{name}' is missing from one of the images, or has another type or shape "
        'there. Load the same fields in the same way for all datasets.'
    )


def select_rows(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return column.take(rows, 0)
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column.select(rows)


def cat_columns(columns: list[Any]) -> Any:
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    return list(itertools.chain(*columns)) if isinstance(columns[0], list) else columns[0].cat(columns)
