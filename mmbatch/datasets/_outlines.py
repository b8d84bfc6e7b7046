"""An object's ``segmentation``, from the forms in which labelling tools write it to those that mmdet loads."""

from __future__ import annotations

import math
from typing import Any, Dict, List, Union

import cv2
import numpy as np

from .._versions import zip_strict
from ..loading import run_lengths

Outline = Union[List[List[float]], Dict[str, Any]]
"""Polygons as x, y, x, y, ..., or a run-length code."""


class BadOutline(Exception):
    """What is wrong with a segmentation."""


def corners(box: list[float], degrees: float = 0) -> list[float]:
    """The polygon of an ``x1, y1, x2, y2`` box, turned clockwise about its centre."""
    centre = complex(box[0] + box[2], box[1] + box[3]) / 2
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    points = (centre + (complex(box[x], box[y]) - centre) * turn for x, y in ((0, 1), (2, 1), (2, 3), (0, 3)))
    return [round(value, 6) for point in points for value in (point.real, point.imag)]


def bounds(polygon: list[float]) -> list[float]:
    return [min(polygon[::2]), min(polygon[1::2]), max(polygon[::2]), max(polygon[1::2])]


def is_outline_of(box: list[float], segmentation: Any) -> bool:
    """Whether ``segmentation`` is only the box again, as some exporters write it."""
    try:
        (polygon,) = _polygons(segmentation)
    except (BadOutline, ValueError):
        return False
    distances = np.abs(np.reshape(polygon, (-1, 1, 2)) - np.reshape(corners(box), (4, 2))).max(axis=2)
    return bool(max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 0.51)


def read_outline(segmentation: Any, box: list[float], size: tuple[int, int]) -> Outline | None:
    """None if it encloses nothing. ``size`` is the (h, w) of the image as it was labelled."""
    if isinstance(segmentation, list) and len(segmentation) == 1 and isinstance(segmentation[0], dict):
        (segmentation,) = segmentation
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return _code(segmentation, size)
    polygons = _polygons(segmentation)
    if polygons and max(map(max, polygons)) <= 1 and max(box[2:]) > 2:
        raise BadOutline('is in fractions of the image, and COCO counts pixels')
    return polygons or None


def _polygons(parts: Any) -> list[list[float]]:
    malformed = BadOutline('is neither polygons of finite numbers, [[x, y, x, y, ...]], nor a run-length code')
    if not isinstance(parts, list):
        raise malformed
    if all(not isinstance(part, list) or len(part) == 2 for part in parts):  # One polygon: flat, or point by point.
        parts = [parts]
    try:
        arrays = [np.array(part, float) for part in parts]
    except (TypeError, ValueError):
        raise malformed from None
    if not all(array.shape[1:] in ((), (2,)) and np.isfinite(array).all() for array in arrays):
        raise malformed
    # A stray click encloses nothing. But with a number missing, a real part of the object is unknown.
    arrays = [array for array in arrays if array.size >= 6]
    return [] if any(array.size % 2 for array in arrays) else [array.ravel().tolist() for array in arrays]


def _code(code: dict, size: tuple[int, int]) -> Outline | None:
    try:
        stated, runs = tuple(int(side) for side in code['size']), run_lengths(code['counts'])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise BadOutline("is no run-length code, which has 'size' and 'counts'") from None
    if stated != size:
        raise BadOutline(f'has the size {list(stated)}, but its image has the [height, width] {list(size)}')
    if runs.ndim != 1 or runs.min(initial=0) < 0 or runs.sum() != math.prod(size):
        raise BadOutline(f'has counts that do not add up to the {math.prod(size)} pixels of its image')
    counts = code['counts'] if isinstance(code['counts'], str) else runs.tolist()
    return dict(size=list(size), counts=counts) if runs[1::2].any() else None


def pixels_of(code: dict) -> np.ndarray:
    """The ``(H, W)`` uint8 mask."""
    runs = run_lengths(code['counts'])
    return (np.arange(len(runs)) % 2).astype(np.uint8).repeat(runs).reshape(code['size'][::-1]).T


def traced(code: dict) -> list[list[float]]:
    """Polygons along the edges of a code's pixels. Each hole hangs on its polygon by a cut without width."""
    columns = pixels_of(code).T  # That is how they lie in memory.
    top, left, height, width = cv2.boundingRect(columns)
    # A contour runs through pixel centres. At twice the size, each of those is nearest to one corner.
    doubled = columns[left : left + width, top : top + height].repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0, ::-1] + 1) // 2 + (left, top) for contour in contours]
    polygons = {index: ring for index, ring in enumerate(rings) if hierarchy[0, index, 3] < 0}
    for hole, parent in zip_strict(rings, hierarchy[0, :, 3].tolist()):
        if parent >= 0:
            ring = polygons[parent]
            near = np.abs(ring - hole[0]).sum(axis=1).argmin()
            polygons[parent] = np.concatenate([ring[: near + 1], hole, hole[:1], ring[near:]])
    return [polygon.ravel().astype(float).tolist() for polygon in polygons.values()]
