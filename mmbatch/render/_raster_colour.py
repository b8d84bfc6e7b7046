"""Colour tables with OpenCV, on uint8 ``(H, W, 3)`` arrays."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ..plan import Colour, ColourTable

_BAND = 1 << 16  # Pixels. So many stay in the processor's cache from one pass to the next.
_BLOCK = 64  # OpenCV rounds the last few pixels of a row otherwise than those in whole blocks.


def look_up(image: np.ndarray, table: ColourTable, out: np.ndarray) -> None:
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


def looked_up(colour: Colour, table: ColourTable) -> Colour:
    row = np.empty((1, _BLOCK, 3), np.uint8)
    row[:] = as_levels(colour)
    look_up(row, table, row)
    return tuple(row[0, 0].tolist())


def as_levels(colour: Colour) -> list[int]:
    return [min(max(round(level), 0), 255) for level in colour]
