"""Warp, clip and compare boxes: ``(N, 4)`` upright, ``(N, 5)`` as ``cx, cy, w, h, radians``, or ``(N, 8)`` corners."""

from __future__ import annotations

import functools
from typing import Literal

import cv2
import numpy as np

from ...structures import Size
from ..plan import Warp

_OUTLINE = np.array(
    [(x, y) for x in np.linspace(-0.5, 0.5, 5) for y in np.linspace(-0.5, 0.5, 5) if 0.5 in (abs(x), abs(y))]
)
_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
_NEAR_AND_FAR = np.array([1.0, 1.0, -1.0, -1.0])


def warp_boxes(boxes: np.ndarray, warp: Warp) -> np.ndarray:
    if boxes.shape[1] == 4:
        return warp.boxes(boxes)
    if boxes.shape[1] == 8:
        return warp.points(boxes.reshape(-1, 4, 2)).reshape(-1, 8)
    # A sheared box is no rectangle. The smallest one around it lies along its longer side, be that width or height.
    own = np.concatenate([[(-0.5, 0), (0, -0.5), (0.5, 0), (0, 0.5)], _OUTLINE]) * boxes[:, None, 2:4]
    points = warp.points(own @ _axes(boxes[:, 4]) + boxes[:, None, :2])
    x, y = (points[:, 2:4] - points[:, :2]).T
    # Between equal sides, their direction in the image decides, which is the same however the box is written.
    width, height = np.hypot(x, y) * (1 + 1e-4 * np.cos(2 * np.arctan2(y, x) - 1))
    angles = np.where(height > width, np.arctan2(-x[1], y[1]), np.arctan2(y[0], x[0]))
    angles = (angles + np.pi / 2) % np.pi - np.pi / 2
    axes = _axes(angles)
    own = points @ axes.transpose(0, 2, 1)
    low = own.min(axis=1)
    high = own.max(axis=1)
    return np.column_stack([(((low + high) / 2)[:, None] @ axes)[:, 0], high - low, angles])


def _axes(angles: np.ndarray) -> np.ndarray:
    cos = np.cos(angles)
    sin = np.sin(angles)
    return np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2)


@functools.lru_cache(maxsize=64)
def _limits(size: Size, dtype: np.dtype) -> np.ndarray:
    return np.array(size[::-1] * 2, dtype)


@functools.lru_cache(maxsize=64)
def _far_sides(size: Size) -> np.ndarray:
    """Return, for each side of a box, the side of the image that it must not have passed."""
    height, width = size
    return np.array((width, height, 0, 0), np.float64)


def clip_boxes(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Clip upright boxes. The others would lose their shape, and stay whole, as in mmrotate."""
    return np.minimum(np.maximum(boxes, 0), _limits(size, boxes.dtype)) if boxes.shape[1] == 4 else boxes


def seen(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Tell which boxes overlap the image or, unless they are upright, have their centre in it."""
    if boxes.shape[1] == 4:
        return np.logical_and.reduce(boxes * _NEAR_AND_FAR < _far_sides(size), axis=1)
    centres = boxes[:, :2] if boxes.shape[1] == 5 else boxes.reshape(-1, 4, 2).mean(axis=1)
    return np.all((centres >= 0) & (centres < size[::-1]), axis=1)


def visible_shares(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Return how much of each box lies within the image. One without an area counts as whole."""
    if boxes.shape[1] == 4:
        inside = box_sizes(clip_boxes(boxes, size)).prod(axis=1)
        whole = box_sizes(boxes).prod(axis=1)
    else:
        image = ((_SQUARE + 0.5) * size[::-1]).astype(np.float32)
        outlines = box_corners(boxes).astype(np.float32)
        inside = np.array([cv2.intersectConvexConvex(outline, image)[0] for outline in outlines])
        whole = np.array([cv2.contourArea(outline) for outline in outlines])
    return np.divide(inside, whole, out=np.ones(len(boxes)), where=whole > 0)


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """Return ``(N, 4, 2)`` corners, in their order around each box."""
    if boxes.shape[1] == 5:
        return _SQUARE * boxes[:, None, 2:4] @ _axes(boxes[:, 4]) + boxes[:, None, :2]
    return (boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]] if boxes.shape[1] == 4 else boxes).reshape(-1, 4, 2)


def box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return ``(N, 2)`` widths and heights."""
    if boxes.shape[1] == 8:
        return np.linalg.norm(np.diff(boxes[:, :6].reshape(-1, 3, 2), axis=1), axis=2)
    return boxes[:, 2:4] - boxes[:, :2] if boxes.shape[1] == 4 else boxes[:, 2:4]


def shared_areas(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the areas that ``(..., 4)`` boxes share with others, whose shapes broadcast."""
    sides = np.minimum(boxes[..., 2:], others[..., 2:]) - np.maximum(boxes[..., :2], others[..., :2])
    sides = np.maximum(sides, 0)
    return sides[..., 0] * sides[..., 1]


def box_ious(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Take ``(N, 4)`` and ``(M, 4)``, and return ``(N, M)``."""
    shared = shared_areas(boxes[:, None], others)
    either = box_sizes(boxes).prod(axis=1)[:, None] + box_sizes(others).prod(axis=1) - shared
    return shared / np.maximum(either, 1e-6)


def overlapping_pairs(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return ``(K, 2)`` indices of a box and another that overlap, in order, without trying every pair."""
    # If two overlap, one starts within the other's width. Those that start alike are found the first time only.
    rows, other_rows = _starting_within(boxes, others, 'left')
    more_other_rows, more_rows = _starting_within(others, boxes, 'right')
    rows = np.concatenate([rows, more_rows])
    other_rows = np.concatenate([other_rows, more_other_rows])
    (found,) = ((boxes[rows, 1] < others[other_rows, 3]) & (others[other_rows, 1] < boxes[rows, 3])).nonzero()
    found = found[np.lexsort((other_rows[found], rows[found]))]
    return np.column_stack([rows[found], other_rows[found]])


def _starting_within(
    boxes: np.ndarray, others: np.ndarray, side: Literal['left', 'right']
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each box and each other whose left lies between that box's left and right."""
    order = others[:, 0].argsort()
    lefts = others[order, 0]
    firsts = lefts.searchsorted(boxes[:, 0], side)
    counts = np.maximum(lefts.searchsorted(boxes[:, 2]) - firsts, 0)
    earlier_pairs = counts.cumsum() - counts
    places = np.arange(counts.sum()) + (firsts - earlier_pairs).repeat(counts)
    return np.arange(len(boxes)).repeat(counts), order[places]
