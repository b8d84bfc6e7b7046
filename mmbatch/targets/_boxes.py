"""Move boxes: ``(N, 4)`` upright, ``(N, 5)`` rotated as ``cx, cy, w, h, radians``, or ``(N, 8)`` corners."""

from __future__ import annotations

import functools

import cv2
import numpy as np

from ..plan import Move
from ..structures import Size

_OUTLINE = np.array(
    [(x, y) for x in np.linspace(-0.5, 0.5, 5) for y in np.linspace(-0.5, 0.5, 5) if 0.5 in (abs(x), abs(y))]
)
_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
_NEAR_AND_FAR = np.array([1.0, 1.0, -1.0, -1.0])


def move_boxes(boxes: np.ndarray, move: Move) -> np.ndarray:
    if boxes.shape[1] == 4:
        return move.boxes(boxes)
    if boxes.shape[1] == 8:
        return move.points(boxes.reshape(-1, 4, 2)).reshape(-1, 8)
    # A sheared box is no rectangle. The smallest one around it lies along its longer side, be that width or height.
    own = np.concatenate([[(-0.5, 0), (0, -0.5), (0.5, 0), (0, 0.5)], _OUTLINE]) * boxes[:, None, 2:4]
    points = move.points(own @ _axes(boxes[:, 4]) + boxes[:, None, :2])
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


def clip_boxes(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Clip upright boxes. The others would lose their shape, and stay whole, as in mmrotate."""
    return np.minimum(np.maximum(boxes, 0), _limits(size, boxes.dtype)) if boxes.shape[1] == 4 else boxes


def seen(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Tell which boxes overlap the image or, unless they are upright, have their centre in it."""
    if boxes.shape[1] == 4:
        return np.logical_and.reduce(boxes * _NEAR_AND_FAR < (size[1], size[0], 0, 0), axis=1)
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
