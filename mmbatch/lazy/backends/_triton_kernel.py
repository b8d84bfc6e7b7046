"""The Triton kernel. Each program runs one image's ops on one tile, for three channels, in registers.

``_triton.py`` describes what it reads, and ``_torch.py`` is the reference for its arithmetic.
"""

from __future__ import annotations

import triton
import triton.language as tl

from . import _triton as table

TILE_HEIGHT = tl.constexpr(16)  # Eight warps write two rows each.
TILE_WIDTH = tl.constexpr(32)
_FILL = tl.constexpr(table.FILL)
_PAINT = tl.constexpr(table.PAINT)
_LOOK_UP = tl.constexpr(table.LOOK_UP)
_SAVE = tl.constexpr(table.SAVE)
_MIX = tl.constexpr(table.MIX)
_REMAP = tl.constexpr(table.REMAP)

# The columns of the table's arrays, and last how many each has.
_FIRST_OP, _END_OP, _OUTPUT_HEIGHT, _OUTPUT_WIDTH, _OUTPUT_COLUMNS = map(tl.constexpr, range(5))
_KIND, _LEFT, _TOP, _RIGHT, _BOTTOM, _FIRST_NUMBER, _EDGE_COUNT, _IMAGE, _OP_COLUMNS = map(tl.constexpr, range(9))
_ADDRESS, _CHANNELS, _HEIGHT, _WIDTH, _PLANE_STEP, _ROW_STEP, _PIXEL_STEP, _IMAGE_COLUMNS = map(tl.constexpr, range(8))

# Places among the table's numbers.
_OUTPUT_CHANNEL, _MEAN, _STD, _PER_CHANNEL = map(tl.constexpr, range(4))
_X_FROM, _Y_FROM, _X_TO, _Y_TO, _FIRST_EDGE = map(tl.constexpr, range(5))  # In a region.
_PER_LINE = tl.constexpr(3)  # An edge, or a row of a matrix: a, b and c of a * x + b * y + c.
_X_CELLS, _Y_CELLS, _X_SCALE, _Y_SCALE = map(tl.constexpr, range(9, 13))  # In a remap's arguments, after its matrix.
_FIRST_LEVEL = tl.constexpr(1)  # In a look-up's arguments, after the flag for HSV.
_LEVELS = tl.constexpr(256)


@triton.jit(do_not_specialize=range(14))  # Triton would compile anew for sizes of 1, and for each alignment.
def render(
    out: tl.tensor,
    like: tl.tensor,
    lazy_images: tl.tensor,
    ops: tl.tensor,
    images: tl.tensor,
    numbers: tl.tensor,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    image_stride: tl.int64,
    channel_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    pad_value: tl.float32,
) -> None:
    """The grid is (tiles, images, triples of channels). ``like`` has the dtype of the sources."""
    across = (width + TILE_WIDTH - 1) // TILE_WIDTH
    left = tl.program_id(0) % across * TILE_WIDTH
    top = tl.program_id(0) // across * TILE_HEIGHT
    pixel = tl.arange(0, TILE_HEIGHT * TILE_WIDTH)
    column = left + pixel % TILE_WIDTH
    row = top + pixel // TILE_WIDTH
    first = tl.program_id(2) * 3
    triple = (first, tl.minimum(first + 1, channels - 1), tl.minimum(first + 2, channels - 1))
    lazy_image = lazy_images + tl.program_id(1) * _OUTPUT_COLUMNS

    x, y = column.to(tl.float32) + 0.5, row.to(tl.float32) + 0.5
    zero = tl.full(x.shape, 0, tl.float32)
    colour = (zero, zero, zero)
    upper, middle, lower = colour, colour, colour  # The stack, of table.DEPTH entries.
    for index in range(tl.load(lazy_image + _FIRST_OP), tl.load(lazy_image + _END_OP)):
        op = ops + index * _OP_COLUMNS
        meets_columns = (tl.load(op + _LEFT) < left + TILE_WIDTH) & (tl.load(op + _RIGHT) > left)
        if meets_columns & (tl.load(op + _TOP) < top + TILE_HEIGHT) & (tl.load(op + _BOTTOM) > top):
            kind = tl.load(op + _KIND)
            image = images + tl.load(op + _IMAGE) * _IMAGE_COLUMNS
            inside, arguments = _inside(numbers + tl.load(op + _FIRST_NUMBER), tl.load(op + _EDGE_COUNT), x, y)
            if kind == _PAINT:
                u, v = _project(arguments, x, y)
                colour = _choose(inside, _sample(image, like, triple, u, v, inside), colour)
            elif kind == _FILL:
                fill = (tl.load(arguments + triple[0]), tl.load(arguments + triple[1]), tl.load(arguments + triple[2]))
                colour = _choose(inside, fill, colour)
            elif kind == _LOOK_UP:
                colour = _choose(inside, _look_up(colour, arguments), colour)
            elif kind == _SAVE:
                upper, middle, lower = colour, upper, middle
            elif kind == _MIX:
                weight = tl.load(arguments)
                rest = 1 - weight
                mean = (
                    upper[0] * rest + colour[0] * weight,
                    upper[1] * rest + colour[1] * weight,
                    upper[2] * rest + colour[2] * weight,
                )
                colour = _choose(inside, mean, upper)
                upper, middle = middle, lower
            elif kind == _REMAP:
                upper, middle, lower = (x, y, zero), upper, middle
                x, y = _remap(image, arguments, x, y, inside)
            else:
                x, y = upper[0], upper[1]
                upper, middle = middle, lower

    shown = (row < tl.load(lazy_image + _OUTPUT_HEIGHT)) & (column < tl.load(lazy_image + _OUTPUT_WIDTH))
    out += tl.program_id(1).to(tl.int64) * image_stride
    places = out + row.to(tl.int64) * row_stride + column.to(tl.int64) * column_stride
    for k in tl.static_range(3):
        normalization = numbers + triple[k] * _PER_CHANNEL
        value = tl.where(
            shown, tl.div_rn(colour[k] - tl.load(normalization + _MEAN), tl.load(normalization + _STD)), pad_value
        )
        mask = (row < height) & (column < width) & (first + k < channels)
        tl.store(places + tl.load(normalization + _OUTPUT_CHANNEL).to(tl.int64) * channel_stride, value, mask)


@triton.jit
def _choose(condition: tl.tensor, new: tl.tuple, old: tl.tuple) -> tl.tuple:
    return tl.where(condition, new[0], old[0]), tl.where(condition, new[1], old[1]), tl.where(condition, new[2], old[2])


@triton.jit
def _clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def _line(factors: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.load(factors) * x + tl.load(factors + 1) * y + tl.load(factors + 2)


@triton.jit
def _inside(region: tl.tensor, edges: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """Return which points lie in a region, and the address of the numbers after it."""
    inside = (x >= tl.load(region + _X_FROM)) & (y >= tl.load(region + _Y_FROM))
    inside = inside & (x < tl.load(region + _X_TO)) & (y < tl.load(region + _Y_TO))
    for edge in range(edges):
        inside &= _line(region + _FIRST_EDGE + edge * _PER_LINE, x, y) >= 0
    return inside, region + _FIRST_EDGE + edges * _PER_LINE


@triton.jit
def _project(matrix: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    depth = tl.maximum(_line(matrix + 2 * _PER_LINE, x, y), 1e-9)
    return _line(matrix, x, y) / depth, _line(matrix + _PER_LINE, x, y) / depth


@triton.jit
def _sample(
    image: tl.tensor, like: tl.tensor, triple: tl.tuple, x: tl.tensor, y: tl.tensor, inside: tl.tensor
) -> tl.tuple:
    """Sample three channels at positions in pixels, repeating the outermost pixels."""
    x = _clamp(x - 0.5, 0.0, (tl.load(image + _WIDTH) - 1).to(tl.float32))
    y = _clamp(y - 0.5, 0.0, (tl.load(image + _HEIGHT) - 1).to(tl.float32))
    column, row = tl.floor(x), tl.floor(y)
    plane = tl.load(image + _PLANE_STEP)
    down = tl.load(image + _ROW_STEP)
    across = tl.load(image + _PIXEL_STEP)
    corner = tl.load(image + _ADDRESS).to(like.dtype) + row.to(tl.int64) * down + column.to(tl.int64) * across
    taps = (across, down, x - column, y - row, inside)
    return (
        _bilinear(corner + triple[0] * plane, taps),
        _bilinear(corner + triple[1] * plane, taps),
        _bilinear(corner + triple[2] * plane, taps),
    )


@triton.jit
def _bilinear(corner: tl.tensor, taps: tl.tuple) -> tl.tensor:
    across, down, x, y, inside = taps
    # A neighbour without weight isn't read. That keeps reads within the image, and makes a plain copy exact.
    right = inside & (x > 0)
    below = inside & (y > 0)
    upper = _read(corner, inside) * (1 - x) + _read(corner + across, right) * x
    lower = _read(corner + down, below) * (1 - x) + _read(corner + down + across, below & right) * x
    return upper * (1 - y) + lower * y


@triton.jit
def _read(places: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(places, mask, 0.0).to(tl.float32)


@triton.jit
def _remap(field: tl.tensor, arguments: tl.tensor, x: tl.tensor, y: tl.tensor, inside: tl.tensor) -> tl.tuple:
    x, y = _project(arguments, x, y)
    cell_x = x * tl.load(arguments + _X_CELLS)
    cell_y = y * tl.load(arguments + _Y_CELLS)
    shift = _sample(field, arguments, (0, 1, 1), cell_x, cell_y, inside)
    x = x * tl.load(arguments + _X_SCALE) + shift[0]
    y = y * tl.load(arguments + _Y_SCALE) + shift[1]
    return tl.where(inside, x, -1.0), y  # -1 is outside every region.


@triton.jit
def _round(value: tl.tensor) -> tl.tensor:
    return (value + 12582912.0) - 12582912.0  # At 1.5 * 2**23 a float32 has no fraction. Ties go to even.


@triton.jit
def _look_up(colour: tl.tuple, table: tl.tensor) -> tl.tuple:
    """``table`` holds whether it is in HSV, and then the 256 levels of each channel."""
    colour = (_level(colour[0]), _level(colour[1]), _level(colour[2]))
    in_hsv = tl.load(table) > 0
    if in_hsv:
        colour = _to_hsv(colour)
    colour = (
        tl.load(table + _FIRST_LEVEL + colour[0].to(tl.int32)),
        tl.load(table + _FIRST_LEVEL + _LEVELS + colour[1].to(tl.int32)),
        tl.load(table + _FIRST_LEVEL + 2 * _LEVELS + colour[2].to(tl.int32)),
    )
    if in_hsv:
        colour = _from_hsv(colour)
    return colour


@triton.jit
def _level(value: tl.tensor) -> tl.tensor:
    return _clamp(_round(value), 0.0, 255.0)


@triton.jit
def _to_hsv(colour: tl.tuple) -> tl.tuple:
    blue, green, red = colour
    value = tl.maximum(tl.maximum(blue, green), red)
    spread = value - tl.minimum(tl.minimum(blue, green), red)
    sextants = tl.where(
        value == red, green - blue, tl.where(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    )
    # Triton's `/` is approximate, and would round some halves down.
    hue = tl.floor(tl.div_rn(30 * sextants, tl.maximum(spread, 1.0)) + 0.5)
    saturation = tl.floor(tl.div_rn(255 * spread, tl.maximum(value, 1.0)) + 0.5)
    return tl.where(hue < 0, hue + 180, hue), saturation, value


@triton.jit
def _from_hsv(colour: tl.tuple) -> tl.tuple:
    hue = colour[0] / 30
    value = colour[2]
    chroma = value * colour[1] / 255
    return value - chroma * _ramp(hue + 1), value - chroma * _ramp(hue + 3), value - chroma * _ramp(hue + 5)


@triton.jit
def _ramp(turn: tl.tensor) -> tl.tensor:
    turn -= 6 * tl.floor(turn / 6)
    return _clamp(tl.minimum(turn, 4 - turn), 0.0, 1.0)
