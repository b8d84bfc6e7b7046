"""An object's ``segmentation``, from the forms in which labelling tools write it to those that mmdet loads."""

from __future__ import annotations

import math
from typing import Any, Dict, List, Union

import cv2
import numpy as np

from ..._utils import zip_strict
from ...structures import run_lengths

Outline = Union[List[List[float]], Dict[str, Any]]
"""Polygons as x, y, x, y, ..., or a run-length code."""

_ROUNDING = 0.51  # Some exporters round the corners of a box to whole pixels.
_LEAST_TILT = 1  # in pixels along a side
_MALFORMED = 'is neither polygons of finite numbers, [[x, y, x, y, ...]], nor a run-length code'


class BadOutline(Exception):
    """What is wrong with a segmentation."""


def corners(box: list[float], degrees: float = 0) -> list[float]:
    """The polygon of an ``x1, y1, x2, y2`` box, rotated clockwise about its centre."""
    left, top, right, bottom = box
    centre = complex(left + right, top + bottom) / 2
    angle = math.radians(degrees)
    rotation = complex(math.cos(angle), math.sin(angle))
    polygon = []
    for x, y in ((left, top), (right, top), (right, bottom), (left, bottom)):
        point = centre + (complex(x, y) - centre) * rotation
        polygon += [round(point.real, 6), round(point.imag, 6)]
    return polygon


def is_rotated_rectangle(polygon: list[float]) -> bool:
    """Whether a polygon is a rectangle that is not upright, allowing for corners that were rounded to pixels."""
    if len(polygon) != 8:
        return False
    a, b, c, d = map(complex, polygon[::2], polygon[1::2])
    slack = 4 * _ROUNDING
    is_rectangle = abs(a + c - b - d) <= slack and abs(abs(a - c) - abs(b - d)) <= slack
    return is_rectangle and any(min(abs(side.real), abs(side.imag)) > _LEAST_TILT for side in (b - a, c - b))


def bounds(polygon: list[float]) -> list[float]:
    xs = polygon[::2]
    ys = polygon[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def area_of(polygon: list[float]) -> float:
    return cv2.contourArea(np.array(polygon, np.float32).reshape(-1, 2))


def scaled(coordinates: list[float], factors: tuple[float, float]) -> list[float]:
    """Multiply ``coordinates``, which are x, y, x, y, ..., by the ``factors`` for x and y."""
    return (np.reshape(coordinates, (-1, 2)) * factors).ravel().tolist()


def is_outline_of(box: list[float], segmentation: Any) -> bool:
    """Whether ``segmentation`` is only the box again, as some exporters write it."""
    try:
        polygons = read_polygons(segmentation)
    except BadOutline:
        return False
    if len(polygons) != 1:
        return False
    points = np.reshape(polygons[0], (-1, 1, 2))
    distances = np.abs(points - np.reshape(corners(box), (4, 2))).max(axis=2)  # (points, corners)
    each_corner_has_a_point = distances.min(axis=0).max() < _ROUNDING
    each_point_is_a_corner = distances.min(axis=1).max() < _ROUNDING
    return bool(each_corner_has_a_point and each_point_is_a_corner)


def read_outline(segmentation: Any, box: list[float], size: tuple[int, int]) -> Outline | None:
    """The outline of an object, or None if it encloses nothing. ``size`` is the image's (h, w) as it was labelled."""
    if isinstance(segmentation, list) and len(segmentation) == 1 and isinstance(segmentation[0], dict):
        (segmentation,) = segmentation
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return _code(segmentation, size)
    polygons = read_polygons(segmentation)
    if not polygons:
        return None
    # Looking at the first number alone settles nearly every case, and COCO has a million polygons.
    if polygons[0][0] <= 1 and max(map(max, polygons)) <= 1 and max(box[2:]) > 2:
        raise BadOutline('is in fractions of the image, and COCO counts pixels')
    return polygons


def read_polygons(parts: Any) -> list[list[float]]:
    if not isinstance(parts, list):
        raise BadOutline(_MALFORMED)
    for part in parts:
        if isinstance(part, list) and len(part) != 2:
            break
    else:
        parts = [parts]  # They are the numbers or the points of one polygon.

    polygons = []
    is_incomplete = False
    for part in parts:
        polygon = _coordinates(part)
        if len(polygon) >= 6:  # Fewer is a stray click, which encloses nothing.
            polygons.append(polygon)
            is_incomplete = is_incomplete or len(polygon) % 2 == 1
    # With a number missing, a real part of the object is unknown.
    return [] if is_incomplete else polygons


def _coordinates(part: Any) -> list[float]:
    """Read a flat list of numbers, or a list of points, as x, y, x, y, ..."""
    if not isinstance(part, list):
        part = [part]
    if part and isinstance(part[0], list):
        if not all(isinstance(point, list) and len(point) == 2 for point in part):
            raise BadOutline(_MALFORMED)
        part = [value for point in part for value in point]
    try:
        coordinates = list(map(float, part))
    except (TypeError, ValueError):
        raise BadOutline(_MALFORMED) from None
    if not math.isfinite(sum(coordinates)):
        raise BadOutline(_MALFORMED)
    return coordinates


def _code(code: dict, size: tuple[int, int]) -> Outline | None:
    try:
        stated_size = tuple(int(side) for side in code['size'])
        runs = run_lengths(code['counts'])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise BadOutline("is no run-length code, which has 'size' and 'counts'") from None
    if stated_size != size:
        raise BadOutline(f'has the size {list(stated_size)}, but its image has the [height, width] {list(size)}')
    if runs.ndim != 1 or runs.min(initial=0) < 0 or runs.sum() != math.prod(size):
        raise BadOutline(f'has counts that do not add up to the {math.prod(size)} pixels of its image')
    runs_of_the_object = runs[1::2]
    if not runs_of_the_object.any():
        return None
    counts = code['counts'] if isinstance(code['counts'], str) else runs.tolist()
    return dict(size=list(size), counts=counts)


def pixels_of(code: dict) -> np.ndarray:
    """Decode a run-length code to an ``(H, W)`` uint8 mask."""
    height, width = code['size']
    runs = run_lengths(code['counts'])
    values = (np.arange(len(runs)) % 2).astype(np.uint8)
    return values.repeat(runs).reshape(width, height).T


def traced(code: dict) -> list[list[float]]:
    """Polygons along the edges of a code's pixels. Each hole hangs on its polygon by a cut without width."""
    columns = pixels_of(code).T  # That is how they lie in memory. OpenCV's x is then the image's y.
    top, left, height, width = cv2.boundingRect(columns)
    crop = columns[left : left + width, top : top + height]
    # A contour runs through pixel centres. At twice the size, each of those is nearest to one corner.
    doubled = crop.repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0, ::-1] + 1) // 2 + (left, top) for contour in contours]
    parents = hierarchy[0, :, 3].tolist()  # Only a hole has one.

    polygons = {number: ring for number, ring in enumerate(rings) if parents[number] < 0}
    for hole, parent in zip_strict(rings, parents):
        if parent >= 0:
            polygon = polygons[parent]
            nearest = np.abs(polygon - hole[0]).sum(axis=1).argmin()
            polygons[parent] = np.concatenate([polygon[: nearest + 1], hole, hole[:1], polygon[nearest:]])
    return [polygon.ravel().astype(float).tolist() for polygon in polygons.values()]
