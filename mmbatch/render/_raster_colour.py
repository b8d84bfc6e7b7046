"""Colour tables with OpenCV, on uint8 ``(H, W, 3)`` arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from ..plan import ColourTable, Fill, LookUp, Paint, Stroke

_BAND = 1 << 16  # Pixels. So many stay in the processor's cache from one pass to the next.
_BLOCK = 64  # OpenCV rounds the last few pixels of a row otherwise than those in whole blocks.


def look_up(image: np.ndarray, table: ColourTable, out: np.ndarray, kernels: Any) -> None:
    if table.line and kernels:
        kernels.recolour(image, out, np.array(table.line, np.float32))
        return
    height, width, _ = image.shape
    if not table.hsv:
        cv2.LUT(image, table.values.T[None].copy(), dst=out)
        return
    shift = [int(offset) for offset in table.line[3:]] if table.line and table.line[:3] == (1, 1, 1) else None
    rows = max(_BAND // width, 1)
    for top in range(0, height, rows):
        # As one long row: the last few pixels of each take OpenCV many times longer than the others.
        row = cv2.cvtColor(np.ascontiguousarray(image[top : top + rows]).reshape(1, -1, 3), cv2.COLOR_BGR2HSV)
        row = _shifted(row, shift) if shift else cv2.LUT(row, table.values.T[None].copy(), dst=row)
        out[top : top + rows] = cv2.cvtColor(row, cv2.COLOR_HSV2BGR).reshape(-1, width, 3)


def _shifted(image: np.ndarray, shift: Sequence[int]) -> np.ndarray:
    hue, saturation, value = planes = cv2.split(image)
    if turn := shift[0] % 180:
        wrapped = (hue >= 180 - turn).view(np.uint8)
        hue += turn
        hue -= wrapped * np.uint8(180)
    for plane, amount in ((saturation, shift[1]), (value, shift[2])):
        if amount:  # Much faster than adding a scalar.
            (cv2.add if amount > 0 else cv2.subtract)(plane, np.full_like(plane, min(abs(amount), 255)), dst=plane)
    return cv2.merge(planes, image)


def sparing_fills(strokes: Sequence[Stroke], kernels: Any) -> list[Stroke]:
    """Return the same picture with a fill's colour looked up once, and not at each of its pixels.

    About a quarter of a mosaic is fill. Each image on it is then looked up on its own, while it is still in the cache.
    """
    result: list[Stroke] = []
    for stroke in strokes:
        start = len(result) - 1
        while isinstance(stroke, LookUp) and start >= 0 and _is_upright_part(result[start], stroke):
            if result[start].region == stroke.region:  # What lies beneath doesn't show.
                result[start:] = [new for part in result[start:] for new in _looked_up(part, stroke.table, kernels)]
                break
            start -= 1
        else:
            result.append(stroke)
    return result


def _is_upright_part(part: Stroke, whole: LookUp) -> bool:
    (left, top, right, bottom, edges), outer = part.region, whole.region
    inside = outer.left <= left and outer.top <= top and right <= outer.right and bottom <= outer.bottom
    return isinstance(part, (Fill, Paint)) and part.layer == whole.layer and inside and not (edges or outer.edges)


def _looked_up(part: Stroke, table: ColourTable, kernels: Any) -> list[Stroke]:
    if not isinstance(part, Fill):
        return [part, LookUp(part.layer, part.region, table)]
    row = np.empty((1, _BLOCK, 3), np.uint8)
    row[:] = [min(max(round(level), 0), 255) for level in part.colour]
    look_up(row, table, row, kernels)
    return [part._replace(colour=tuple(row[0, 0].tolist()))]
