"""Scaling and a change of hue, saturation and value, compiled. Importing this imports numba.

Images are uint8 ``(H, W, 3)`` in BGR, whose rows are contiguous and any distance apart. Each loop does one thing to one
row, in 32 bits or fewer, since only then does it vectorise. A ``line`` is a ``ColourTable``'s.
"""

from __future__ import annotations

from typing import Any, Tuple

import numba
import numpy as np
from numpy import float32 as f32
from numpy import uint16 as u16
from numpy import uint32 as u32
from numpy.lib.stride_tricks import as_strided

Axis = Tuple[float, float]
"""The gain and the offset that lead from a pixel of the output to the source."""

_OPTIONS: dict[str, Any] = dict(nogil=True, error_model='numpy', fastmath={'contract', 'nnan', 'ninf', 'nsz'})
_IN, _OUT = (numba.types.Array(numba.uint8, 3, 'A', readonly) for readonly in (True, False))
_LINE, _AXIS = numba.float32[::1], numba.types.UniTuple(numba.float64, 2)
_ZERO, _HALF, _ONE, _CIRCLE, _FULL, _SLACK = map(f32, (0, 0.5, 1, 180, 255, 1e-4))


@numba.njit(**_OPTIONS)
def _bytes(image: np.ndarray, y: int) -> np.ndarray:
    return np.ascontiguousarray(image[y]).reshape(-1)  # A view, which the compiler now knows to have no gaps.


@numba.njit(**_OPTIONS)
def _store(blues: np.ndarray, greens: np.ndarray, reds: np.ndarray, row: np.ndarray) -> None:
    for x in range(len(blues)):
        row[3 * x], row[3 * x + 1], row[3 * x + 2] = np.int32(blues[x]), np.int32(greens[x]), np.int32(reds[x])


@numba.njit(**_OPTIONS)
def _change(first: np.ndarray, second: np.ndarray, third: np.ndarray, line: np.ndarray) -> None:
    """Take a row's channels through OpenCV's 8-bit HSV and back, in place, to within one level."""
    hue_gain, saturation_gain, value_gain = line[0], line[1], line[2]
    hue_offset, saturation_offset, value_offset = line[3] + _SLACK, line[4] + _SLACK, line[5] + _SLACK
    for x in range(len(first)):
        blue, green, red = first[x], second[x], third[x]
        value = max(blue, max(green, red))
        spread = value - min(blue, min(green, red))
        others = blue - red + f32(2) * spread if value == green else red - green + f32(4) * spread
        sextants = green - blue if value == red else others
        # OpenCV divides by way of reciprocals with 12 bits after the point.
        hue = np.floor(sextants * np.rint(f32(30 * 4096) / max(spread, _ONE)) * f32(1 / 4096) + _HALF)
        saturation = np.floor(spread * np.rint(f32(255 * 4096) / max(value, _ONE)) * f32(1 / 4096) + _HALF)
        hue = np.floor((hue + _CIRCLE if hue < _ZERO else hue) * hue_gain + hue_offset)
        first[x] = hue - _CIRCLE * np.floor(hue * f32(1 / 180) + _SLACK)
        second[x] = min(max(np.floor(saturation * saturation_gain + saturation_offset), _ZERO), _FULL)
        third[x] = min(max(np.floor(value * value_gain + value_offset), _ZERO), _FULL)
    for x in range(len(first)):
        sextants, chroma, value = first[x] * f32(1 / 30), third[x] * second[x] * f32(1 / 255), third[x] + f32(1e-3)
        first[x] = value - chroma * min(max(abs(sextants - f32(4)) - _ONE, _ZERO), _ONE)
        second[x] = value - chroma * min(max(abs(sextants - f32(2)) - _ONE, _ZERO), _ONE)
        third[x] = value - chroma * min(max(f32(2) - abs(sextants - f32(3)), _ZERO), _ONE)


@numba.njit(**_OPTIONS)
def _place(axis: Axis, index: int, extent: int) -> tuple[int, float]:
    """Return the source pixel before the one at ``index``, and the share of the next."""
    position = min(max(axis[0] * index + axis[1], 0.0), extent - 1.0)
    return min(max(int(position), 0), extent - 1), position - int(position)


@numba.njit(**_OPTIONS)
def _between(left: Any, right: Any, shift: int, share: Any) -> Any:
    low, high = f32(np.int32(left >> u32(shift) & u32(255))), f32(np.int32(right >> u32(shift) & u32(255)))
    return np.rint(low + (high - low) * share)


@numba.njit([(_IN, _OUT, _LINE)], cache=True, **_OPTIONS)
def recolour(source: np.ndarray, out: np.ndarray, line: np.ndarray) -> None:
    """Change the colours. Both images may be the same."""
    height, width, _ = out.shape
    blues, greens, reds = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    for y in range(height):
        row = _bytes(source, y)
        for x in range(width):
            blues[x], greens[x], reds[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
        _change(blues, greens, reds, line)
        _store(blues, greens, reds, _bytes(out, y))


@numba.njit([(_IN, _OUT, _AXIS, _AXIS, _LINE)], cache=True, **_OPTIONS)
def scale(source: np.ndarray, out: np.ndarray, across: Axis, down: Axis, line: np.ndarray) -> None:
    """Sample bilinearly, to within one level, and change the colours unless ``line`` is empty.

    The outermost pixels of the source repeat.
    """
    height, width, _ = out.shape
    start = 3 * min(_place(across, 0, source.shape[1])[0], _place(across, width - 1, source.shape[1])[0])
    offsets, shares = np.empty(width, u32), np.empty(width, f32)
    for x in range(width):
        column, shares[x] = _place(across, x, source.shape[1])
        offsets[x] = 3 * column - start
    length = min(offsets.max() + 6, 3 * source.shape[1] - start)
    mixed = np.zeros(length // 4 * 4 + 12, np.uint8)
    pixels = as_strided(mixed.view(u32), (length + 3,), (1,))  # The four bytes from each offset on.
    lefts, rights = np.empty(width, u32), np.empty(width, u32)
    blues, greens, reds = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    for y in range(height):
        top, share = _place(down, y, len(source))
        upper, lower = _bytes(source, top)[start:], _bytes(source, min(top + 1, len(source) - 1))[start:]
        weight = u16(share * 256 + 0.5)
        for index in range(length):
            total = u16(upper[index] * u16(256 - weight)) + u16(lower[index] * weight)
            mixed[index] = u16(total + u16(128)) >> u16(8)
        for x in range(width):
            lefts[x], rights[x] = pixels[offsets[x]], pixels[offsets[x] + u32(3)]
        for x in range(width):
            blues[x] = _between(lefts[x], rights[x], 0, shares[x])
            greens[x] = _between(lefts[x], rights[x], 8, shares[x])
            reds[x] = _between(lefts[x], rights[x], 16, shares[x])
        if len(line):
            _change(blues, greens, reds, line)
        _store(blues, greens, reds, _bytes(out, y))
