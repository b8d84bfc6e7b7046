"""Scaling, warping and a change of hue, saturation and value, compiled. Importing this imports numba.

A source is contiguous uint8 ``(H, W, 3)`` in BGR. The output is uint8 planes, ``(3, H, W)``, of which a kernel writes
the ``box``: left, top, right and bottom. A ``line`` is a ``ColourTable``'s, or empty to leave the colours as they are.

A kernel makes one row at a time, as three rows of floats that are called its ``levels``. Each loop does one thing to
that row, in 32 bits or fewer, since only then does it vectorise.
"""

from __future__ import annotations

from typing import Any, Tuple

import numba
import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint16 as u16
from numpy import uint32 as u32
from numpy import uint64 as u64
from numpy.lib.stride_tricks import as_strided

Box = Tuple[int, int, int, int]
Axis = Tuple[float, float]
"""The gain and the offset that lead from a pixel of the box to one of the source."""

_OPTIONS: dict[str, Any] = dict(nogil=True, error_model='numpy', fastmath={'contract', 'nnan', 'ninf', 'nsz'})
_SOURCE = numba.types.Array(numba.uint8, 3, 'C', readonly=True)
_PLANES = numba.uint8[:, :, ::1]
_BOX = numba.types.UniTuple(numba.int64, 4)
_AXIS = numba.types.UniTuple(numba.float64, 2)
_LINE = numba.float32[::1]
_TABLE = numba.float64[:, ::1]

_ZERO = f32(0)
_HALF = f32(0.5)
_ONE = f32(1)
_CIRCLE = f32(180)
_FULL = f32(255)
_SLACK = f32(1e-4)
_LANES = 32  # A loop runs over a multiple of this. Left-over pixels would be done one by one, ten times slower.


@numba.njit(**_OPTIONS)
def _padded(count: int) -> int:
    return (count + _LANES - 1) // _LANES * _LANES


@numba.njit(**_OPTIONS)
def _words(data: np.ndarray) -> np.ndarray:
    """Return a view of flat bytes in which item ``i`` is the eight from ``i`` on. One read then gets two pixels."""
    return as_strided(data[:8].view(u64), (len(data) - 7,), (1,))


@numba.njit(**_OPTIONS)
def _byte(word: Any, place: int) -> Any:
    return f32(i32(word >> u32(8 * place) & u32(255)))


@numba.njit(**_OPTIONS)
def _between(start: Any, end: Any, share: Any) -> Any:
    return start + (end - start) * share


@numba.njit(**_OPTIONS)
def _clipped(value: Any, most: Any) -> Any:
    return min(max(value, _ZERO), most)


@numba.njit(**_OPTIONS)
def _change_colours(first: np.ndarray, second: np.ndarray, third: np.ndarray, count: int, line: np.ndarray) -> None:
    """Take the levels through OpenCV's 8-bit HSV and back, in place, to within one level.

    Short loops keep the processor busier than one long one. Each says what it leaves in the three rows.
    """
    # The hue in sixths of the circle times the spread, the spread, and the value.
    for x in range(count):
        blue = first[x]
        green = second[x]
        red = third[x]
        value = max(blue, max(green, red))
        spread = value - min(blue, min(green, red))
        unless_red = blue - red + f32(2) * spread if value == green else red - green + f32(4) * spread
        first[x] = green - blue if value == red else unless_red
        second[x] = spread
        third[x] = value

    # First: the new hue, in sixths. OpenCV divides by way of reciprocals with 12 bits after the point.
    gain = line[0]
    offset = line[3] + _SLACK
    for x in range(count):
        hue = np.floor(first[x] * np.rint(f32(30 * 4096) / max(second[x], _ONE)) * f32(1 / 4096) + _HALF)
        first[x] = hue + _CIRCLE if hue < _ZERO else hue
    for x in range(count):
        hue = np.floor(first[x] * gain + offset)
        first[x] = (hue - _CIRCLE * np.floor(hue * f32(1 / 180) + _SLACK)) * f32(1 / 30)

    # Second: the new saturation.
    gain = line[1]
    offset = line[4] + _SLACK
    for x in range(count):
        saturation = np.floor(second[x] * np.rint(f32(255 * 4096) / max(third[x], _ONE)) * f32(1 / 4096) + _HALF)
        second[x] = saturation * gain + offset

    # Second and third: the new spread and value.
    gain = line[2]
    offset = line[5] + _SLACK
    for x in range(count):
        value = _clipped(np.floor(third[x] * gain + offset), _FULL)
        second[x] = value * _clipped(np.floor(second[x]), _FULL) * f32(1 / 255)
        third[x] = value + f32(1e-3)

    # Blue, green and red again.
    for x in range(count):
        sixths = first[x]
        spread = second[x]
        value = third[x]
        first[x] = value - spread * _clipped(abs(sixths - f32(4)) - _ONE, _ONE)
        second[x] = value - spread * _clipped(abs(sixths - f32(2)) - _ONE, _ONE)
        third[x] = value - spread * _clipped(f32(2) - abs(sixths - f32(3)), _ONE)


@numba.njit(**_OPTIONS)
def _finish(levels: np.ndarray, line: np.ndarray, out: np.ndarray, y: int, left: int, right: int) -> None:
    """Change the colours of a row's levels, and write them to the output."""
    width = right - left
    if len(line):
        _change_colours(levels[0], levels[1], levels[2], _padded(width), line)
    for channel in range(3):
        floats = levels[channel]
        row = out[channel, y, left:right]
        for x in range(width):
            row[x] = i32(floats[x])


@numba.njit([(_PLANES, _BOX, _LINE)], cache=True, **_OPTIONS)
def recolour(out: np.ndarray, box: Box, line: np.ndarray) -> None:
    """Change the colours in place."""
    left, top, right, bottom = box
    levels = np.zeros((3, _padded(right - left)), f32)
    for y in range(top, bottom):
        for channel in range(3):
            floats = levels[channel]
            row = out[channel, y, left:right]
            for x in range(len(row)):
                floats[x] = row[x]
        _finish(levels, line, out, y, left, right)


@numba.njit(**_OPTIONS)
def _place(axis: Axis, index: int, extent: int) -> tuple[int, float]:
    """Return the source pixel before the one at ``index``, and the share of the next."""
    gain, offset = axis
    position = min(max(gain * index + offset, 0.0), extent - 1.0)
    before = min(max(int(position), 0), extent - 1)
    return before, position - before


@numba.njit(**_OPTIONS)
def _mix_rows(upper: np.ndarray, lower: np.ndarray, share: float, out: np.ndarray) -> None:
    lower_weight = u16(share * 256 + 0.5)
    upper_weight = u16(256 - lower_weight)
    for index in range(len(upper)):
        total = u16(upper[index] * upper_weight) + u16(lower[index] * lower_weight)
        out[index] = u16(total + u16(128)) >> u16(8)


@numba.njit([(_SOURCE, _PLANES, _BOX, _AXIS, _AXIS, _LINE)], cache=True, **_OPTIONS)
def scale(source: np.ndarray, out: np.ndarray, box: Box, across: Axis, down: Axis, line: np.ndarray) -> None:
    """Sample bilinearly, to within one level. The outermost pixels of the source repeat."""
    left, top, right, bottom = box
    height, width, _ = source.shape
    rows = source.reshape(height, 3 * width)
    count = _padded(right - left)

    # Only the bytes from `start` to `stop` of each source row are read.
    start = 3 * min(_place(across, 0, width)[0], _place(across, right - left - 1, width)[0])
    offsets = np.zeros(count, u32)
    shares = np.zeros(count, f32)
    for x in range(right - left):
        column, shares[x] = _place(across, x, width)
        offsets[x] = 3 * column - start
    stop = min(start + _padded(offsets.max() + 6), 3 * width)

    mixed = np.zeros(stop - start + 16, np.uint8)
    words = _words(mixed)
    pairs = np.empty(count, u64)
    halves = pairs.view(u32)
    levels = np.empty((3, count), f32)
    blues = levels[0]
    greens = levels[1]
    reds = levels[2]
    for y in range(top, bottom):
        upper, share = _place(down, y - top, height)
        lower = min(upper + 1, height - 1)
        _mix_rows(rows[upper, start:stop], rows[lower, start:stop], share, mixed)
        for x in range(count):
            pairs[x] = words[offsets[x]]
        for x in range(count):
            bgrb = halves[2 * x]  # Named for the channels of its four bytes.
            grxx = halves[2 * x + 1]
            blues[x] = np.rint(_between(_byte(bgrb, 0), _byte(bgrb, 3), shares[x]))
            greens[x] = np.rint(_between(_byte(bgrb, 1), _byte(grxx, 0), shares[x]))
            reds[x] = np.rint(_between(_byte(bgrb, 2), _byte(grxx, 1), shares[x]))
        _finish(levels, line, out, y, left, right)


@numba.njit(**_OPTIONS)
def _span(edges: np.ndarray, y: int, left: int, right: int) -> tuple[int, int]:
    """Return the part of a row, from ``left`` to ``right``, whose centres lie within a region's ``edges``."""
    start = float(left)
    stop = float(right)
    for index in range(len(edges)):
        across, down, offset = edges[index]
        crossing = np.ceil(-(down * (y + 0.5) + offset) / across - 0.5)
        if across > 0:
            start = max(start, crossing)
        else:
            stop = min(stop, crossing)
    return int(min(start, right)), int(max(stop, left))


@numba.njit(**_OPTIONS)
def _bilinear(upper_left: Any, upper_right: Any, lower_left: Any, lower_right: Any, x_share: Any, y_share: Any) -> Any:
    upper = _between(upper_left, upper_right, x_share)
    lower = _between(lower_left, lower_right, x_share)
    return np.rint(_between(upper, lower, y_share))


@numba.njit([(_SOURCE, _PLANES, _BOX, _TABLE, _TABLE, _LINE)], cache=True, **_OPTIONS)
def warp(
    source: np.ndarray, out: np.ndarray, box: Box, edges: np.ndarray, matrix: np.ndarray, line: np.ndarray
) -> None:
    """Sample bilinearly at ``matrix @ (x, y, 1)``, within a region's ``(N, 3)`` ``edges``.

    The matrix is affine, and as a ``Paint`` has it. The source has 2 to 32,000 pixels a side, and its outermost repeat.
    """
    height, width, _ = source.shape
    words = _words(source.reshape(-1))
    # The lower two pixels are read from two bytes earlier, so that no read passes the end of the source.
    to_lower = u32(3 * width - 2)

    most = _padded(box[2] - box[0])
    places = np.arange(most).astype(f32)
    offsets = np.empty(most, u32)
    x_shares = np.empty(most, f32)
    y_shares = np.empty(most, f32)
    uppers = np.empty(most, u64)
    lowers = np.empty(most, u64)
    upper_halves = uppers.view(u32)
    lower_halves = lowers.view(u32)
    levels = np.empty((3, most), f32)
    blues = levels[0]
    greens = levels[1]
    reds = levels[2]
    for y in range(box[1], box[3]):
        left, right = _span(edges, y, box[0], box[2])
        if left >= right:
            continue
        count = _padded(right - left)
        x_start = f32(matrix[0, 0] * (left + 0.5) + matrix[0, 1] * (y + 0.5) + matrix[0, 2] - 0.5)
        y_start = f32(matrix[1, 0] * (left + 0.5) + matrix[1, 1] * (y + 0.5) + matrix[1, 2] - 0.5)
        x_gain = f32(matrix[0, 0])
        y_gain = f32(matrix[1, 0])
        for x in range(count):
            across = _clipped(x_start + x_gain * places[x], f32(width - 1))
            down = _clipped(y_start + y_gain * places[x], f32(height - 1))
            column = min(np.floor(across), f32(width - 2))
            row = min(np.floor(down), f32(height - 2))
            x_shares[x] = across - column
            y_shares[x] = down - row
            offsets[x] = u32(u32(i32(row)) * u32(3 * width)) + u32(u32(i32(column)) * u32(3))
        for x in range(count):
            uppers[x] = words[offsets[x]]
            lowers[x] = words[offsets[x] + to_lower]
        for x in range(count):
            bgrb = upper_halves[2 * x]  # Each is named for the channels of its four bytes. An x is not used.
            grxx = upper_halves[2 * x + 1]
            xxbg = lower_halves[2 * x]
            rbgr = lower_halves[2 * x + 1]
            x_share = x_shares[x]
            y_share = y_shares[x]
            blues[x] = _bilinear(_byte(bgrb, 0), _byte(bgrb, 3), _byte(xxbg, 2), _byte(rbgr, 1), x_share, y_share)
            greens[x] = _bilinear(_byte(bgrb, 1), _byte(grxx, 0), _byte(xxbg, 3), _byte(rbgr, 2), x_share, y_share)
            reds[x] = _bilinear(_byte(bgrb, 2), _byte(grxx, 1), _byte(rbgr, 0), _byte(rbgr, 3), x_share, y_share)
        _finish(levels, line, out, y, left, right)


@numba.njit(**_OPTIONS)
def _mix_into(row: np.ndarray, other: np.ndarray, share: float) -> None:
    other_weight = u16(share * 256 + 0.5)
    own_weight = u16(256 - other_weight)
    for x in range(len(row)):
        total = u16(u16(row[x] * own_weight) + u16(other[x] * other_weight))
        # Half of all plain means lie between two levels. Those go to the even one, so that none is favoured.
        row[x] = u16(total + u16(127) + u16(total >> u16(8) & u16(1))) >> u16(8)


@numba.njit([(_PLANES, _PLANES, _BOX, numba.float64)], cache=True, **_OPTIONS)
def mix(out: np.ndarray, other: np.ndarray, box: Box, share: float) -> None:
    """Blend in ``share`` of other planes, to within one level."""
    left, top, right, bottom = box
    for channel in range(3):
        for y in range(top, bottom):
            _mix_into(out[channel, y, left:right], other[channel, y, left:right], share)
