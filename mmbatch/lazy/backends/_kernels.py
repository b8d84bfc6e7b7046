"""The kernels: scale, warp, recolour, blend, fill and convert to float. ``_vectors.py`` is their language.

An image is three planes of bytes, blue, green and red, unless it is said to be interleaved. A kernel makes one row at a
time, as 16-bit *levels* in scratch memory, so that the row stays in the processor's first cache between the stages.
Loops over scratch memory run on to a whole vector. Loops over the caller's memory stop at the last pixel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ._vectors import (
    F32,
    F64,
    I16,
    I32,
    I64,
    LANE,
    U8,
    U16,
    U32,
    Array,
    Code,
    Float,
    Type,
    Value,
    clip,
    concatenate,
    maximum,
    minimum,
    multiply_high,
    pick_in_lanes,
    select,
    shuffle_bytes,
)

MAX_SIDE = 32_000
MAX_STEP = 1.99
"""The most source pixels between two output pixels of ``scale``. Eight output pixels then read from one lane."""

_CHANNELS = range(3)
_ROW_BYTES = 4 * MAX_SIDE + 704  # With room to run on. No multiple of a page, or all rows would share a cache line.
SCRATCH_BYTES = 20 * _ROW_BYTES
_ROWS_AHEAD = 4  # A kernel asks for memory so long before it needs it.
_CACHE_LINE = 64  # Bytes.


class _Scratch:
    """Hands out rows that hold ``MAX_SIDE`` numbers each."""

    def __init__(self, address: Value) -> None:
        self._address = address
        self._used = 0

    def row(self, dtype: Type) -> Array:
        self._used += _ROW_BYTES
        assert self._used <= SCRATCH_BYTES, 'raise SCRATCH_BYTES'
        return Array(self._address + (self._used - _ROW_BYTES), dtype)

    def rows(self, dtype: Type) -> list[Array]:
        return [self.row(dtype) for _ in _CHANNELS]


class _Image(NamedTuple):
    address: Value
    plane_bytes: Value
    row_bytes: Value

    def row(self, channel: Value | int, y: Value) -> Array:
        return Array(self.address + channel * self.plane_bytes + y * self.row_bytes, U8)


def _counting(code: Code, start: Value, count: int, dtype: Type) -> Value:
    """Return ``start``, ``start + 1``, and so on."""
    return start.astype(dtype) + code.constant(range(count), dtype)


def _blend_pairs(pairs: Value, weight: Value) -> Value:
    """Return 256 times the point between the two bytes of each 16-bit pair. ``weight``, up to 256, is the second's."""
    return (pairs & 255) * (256 - weight) + (pairs >> 8) * weight


def _blend_rows(upper: Value, lower: Value, weight: Value) -> Value:
    """Return the level between two results of ``_blend_pairs``. ``weight``, up to 65535, is the lower one's."""
    rounding = 128 + 2  # Each product has lost up to 1.
    return (multiply_high(upper, 65535 - weight) + multiply_high(lower, weight) + rounding) >> 8


# Colours.


def _divided(numerator: Value, factor: int, denominator: Value) -> Value:
    """Return ``numerator * factor / denominator`` as OpenCV rounds it: by a reciprocal with 12 bits after the point."""
    # This takes 32 bits. Splitting into even and odd pixels keeps each in its place, which is faster than widening.
    numerators = numerator.view(I32)
    denominators = maximum(denominator, 1).view(I32)
    quotients = []
    for above, below in ((numerators << 16 >> 16, denominators & 65535), (numerators >> 16, denominators >> 16)):
        reciprocal = (factor * 4096 / below.astype(F32) + 0.5).astype(I32)
        quotients.append((above * reciprocal + 2048) >> 12)
    even, odd = quotients
    return (even & 65535 | odd << 16).view(I16)


def _to_hsv(blue: Value, green: Value, red: Value) -> list[Value]:
    """Return OpenCV's 8-bit hue, saturation and value, exactly."""
    value = maximum(blue, maximum(green, red))
    spread = value - minimum(blue, minimum(green, red))
    unless_red = select(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    hue = _divided(select(value == red, green - blue, unless_red), 30, spread)
    return [select(hue < 0, hue + 180, hue), _divided(spread, 255, value), value]


def _to_bgr(hue: Value, saturation: Value, value: Value) -> list[Value]:
    """Return OpenCV's blue, green and red, to within one level. Each falls below the value along a ramp of the hue."""
    fall = multiply_high((value * saturation).astype(U16), 35089)  # 16 * 256 * value * saturation / (255 * 30)
    ramps = abs(hue - 120) - 30, abs(hue - 60) - 30, 60 - abs(hue - 90)
    sixteenths = (value * 16).astype(U16)
    return [(sixteenths - multiply_high(fall, (clip(ramp, 0, 30) << 8).astype(U16))) >> 4 for ramp in ramps]


def _change_colours(code: Code, levels: Sequence[Array], width: Value, hsv: Value) -> None:
    """Multiply and shift hue, saturation and value, in place.

    ``hsv`` is the address of nine 16-bit numbers: for each of the three the whole part of its gain, the fraction in
    65536ths, and its offset. Short loops keep the processor busier than one long one.
    """
    count = code.count_of(U16)
    levels = [row.view(I16) for row in levels]
    for x in code.range(0, width, count):
        for row, result in zip(levels, _to_hsv(*(row.load(x, count) for row in levels))):
            row.store(x, result)

    settings = [code.repeated(Array(hsv, U16).load(index), count) for index in range(9)]
    for x in code.range(0, width, count):
        changed = []
        for channel, row in enumerate(levels):
            whole, fraction, offset = settings[3 * channel : 3 * channel + 3]
            old = row.load(x, count).astype(U16)
            changed.append(old * whole + multiply_high(old, fraction) + offset)
        hue = (changed[0] % 180).astype(I16)
        saturation, value = (clip(each.astype(I16), 0, 255) for each in changed[1:])
        for row, result in zip(levels, _to_bgr(hue, saturation, value)):
            row.store(x, result)


def _finish_row(code: Code, levels: Sequence[Array], width: Value, hsv: Value, out: Sequence[Array]) -> None:
    """Change the colours unless ``hsv`` is 0, and write the row."""
    with code.when(hsv != 0):
        _change_colours(code, levels, width, hsv)
    for x, count in code.blocks(0, width, code.count_of(U16)):
        for row, plane in zip(levels, out):
            plane.store(x, row.load(x, count))


def recolour(
    code: Code,
    scratch: Value,
    out: Value,
    plane_bytes: Value,
    row_bytes: Value,
    width: Value,
    height: Value,
    hsv: Value,
) -> None:
    """Change the colours of ``out`` in place."""
    image = _Image(out, plane_bytes, row_bytes)
    levels = _Scratch(scratch).rows(U16)
    for y in code.range(0, height):
        planes = [image.row(channel, y) for channel in _CHANNELS]
        for x, count in code.blocks(0, width, code.count_of(U16)):
            for row, plane in zip(levels, planes):
                row.store(x, plane.load(x, count))
        _finish_row(code, levels, width, hsv, planes)


# Scaling.


class _Columns(NamedTuple):
    """Where each pixel of an output row lies in a source row. The eight pixels of a lane share one load of 16 bytes."""

    lane_starts: Array
    """At every eighth pixel, the first source column of its lane."""
    pair_indices: Array
    """The places of the pixel's left and right neighbour within that lane, as two bytes."""
    weights: Array


def _source_column(x: Value, step: Value, offset: Value, source_width: Value) -> Value:
    """Return the position in 256ths of a pixel."""
    return (clip(x * step + offset, 0, (source_width - 1).astype(F64)) * 256 + 0.5).astype(I32)


def _split_channels(code: Code, interleaved: Array, width: Value, planes: Sequence[Array], later: Array) -> None:
    """Copy an interleaved row to ``planes``.

    Each lane takes 16 pixels, which lie in three loads. The same pixels of a ``later`` row are fetched meanwhile.
    """
    count = code.count_of(U8)
    for x in code.range(0, width, count):
        pixels = interleaved.at(3 * x)
        for line in range(0, 3 * count, _CACHE_LINE):
            later.prefetch(3 * x + line)
        first, second, third = (
            concatenate([pixels.load(3 * lane + part, LANE) for lane in range(0, count, LANE)])
            for part in range(0, 3 * LANE, LANE)
        )
        for channel, plane in enumerate(planes):
            places = range(channel, 3 * LANE, 3)
            of_two = pick_in_lanes([first, second], [min(place, 2 * LANE - 1) for place in places])
            rest = [index if place < 2 * LANE else place - LANE for index, place in enumerate(places)]
            plane.store(x, pick_in_lanes([of_two, third], rest))


def _scale_across(code: Code, planes: Sequence[Array], columns: _Columns, width: Value, out: Sequence[Array]) -> None:
    count = code.count_of(U16)
    for x in code.range(0, width, count):
        starts = [columns.lane_starts.at(x).load(lane).astype(I64) for lane in range(0, count, LANE // 2)]
        indices = columns.pair_indices.load(x, count).view(U8)
        weights = columns.weights.load(x, count)
        for plane, row in zip(planes, out):
            near = concatenate([plane.load(start, LANE) for start in starts])
            row.store(x, _blend_pairs(shuffle_bytes(near, indices).view(U16), weights))


def scale(
    code: Code,
    scratch: Value,
    out: Value,
    plane_bytes: Value,
    row_bytes: Value,
    width: Value,
    height: Value,
    hsv: Value,
    source: Value,
    source_plane_bytes: Value,
    source_width: Value,
    source_height: Value,
    x_step: Float,
    x_offset: Float,
    y_step: Float,
    y_offset: Float,
) -> None:
    """Sample bilinearly at ``x * x_step + x_offset`` and ``y * y_step + y_offset``. The outermost pixels repeat.

    ``source_plane_bytes`` is 0 for an interleaved source. Each source row is scaled across once. The last two are kept,
    and an output row is a blend of those.
    """
    memory = _Scratch(scratch)
    columns = _Columns(memory.row(U16), memory.row(U16), memory.row(U16))
    interleaved = memory.row(U8)
    planes = memory.rows(U8)
    levels = memory.rows(U16)
    kept = memory.rows(U16)  # Even source rows. The odd ones follow.
    memory.rows(U16)
    kept_numbers = memory.row(I64)

    def kept_row(number: Value) -> list[Array]:
        return [row.at((number & 1) * (3 * _ROW_BYTES // 2)) for row in kept]

    # Only the columns from `first` on, `span` of them, are read.
    ends = [_source_column(x.astype(F64), x_step, x_offset, source_width) >> 8 for x in (0 * width, width - 1)]
    first = minimum(*ends)
    span = minimum(maximum(*ends).astype(I64) + 2, source_width) - first.astype(I64)
    count = code.count_of(U16)
    for x in code.range(0, width + count, LANE // 2):
        within = minimum(_counting(code, x, LANE // 2, F64), (width - 1).astype(F64))
        positions = _source_column(within, x_step, x_offset, source_width)
        lefts = (positions >> 8) - first
        start = minimum(lefts[0], lefts[LANE // 2 - 1])
        places = lefts - start
        columns.lane_starts.store(x, start)
        columns.pair_indices.store(x, places | (places + 1) << 8)
        columns.weights.store(x, positions & 255)

    image = _Image(out, plane_bytes, row_bytes)
    pixels_ahead = select(y_step < 0, -_ROWS_AHEAD, _ROWS_AHEAD) * source_width
    kept_numbers.store(0, code.constant([-1, -1], I64))
    for y in code.range(0, height):
        position = (clip(y.astype(F64) * y_step + y_offset, 0, (source_height - 1).astype(F64)) * 65536).astype(I64)
        upper = position >> 16
        lower = (position + 65535) >> 16
        for number in code.range(upper, lower + 1):
            with code.when(kept_numbers.load(number & 1) != number):
                kept_numbers.store(number & 1, number)
                start = number * source_width + first.astype(I64)
                with code.when(source_plane_bytes == 0):
                    interleaved.copy_from(Array(source, U8).at(3 * start), 3 * span)
                    _split_channels(code, interleaved, span, planes, Array(source, U8).at(3 * (start + pixels_ahead)))
                with code.when(source_plane_bytes != 0):
                    for channel, plane in enumerate(planes):
                        pixels = Array(source, U8).at(channel * source_plane_bytes + start)
                        plane.copy_from(pixels, span)
                        for x in code.range(0, span, _CACHE_LINE):
                            pixels.prefetch(pixels_ahead + x)
                _scale_across(code, planes, columns, width, kept_row(number))

        weight = code.repeated(position.astype(U16), count)
        rows = list(zip(levels, kept_row(upper), kept_row(lower)))
        for x in code.range(0, width, count):
            for channel in _CHANNELS:
                image.row(channel, y + _ROWS_AHEAD).prefetch(x)
            for row, above, below in rows:
                row.store(x, _blend_rows(above.load(x, count), below.load(x, count), weight))
        _finish_row(code, levels, width, hsv, [image.row(channel, y) for channel in _CHANNELS])


# Warping.


def _gather_pairs(source: Array, offsets: Sequence[Value], skipped: int) -> list[Value]:
    """Return, for each channel, its bytes in two neighbouring pixels at each offset of an interleaved image.

    One load of eight bytes has both pixels, after ``skipped`` bytes. A lane takes eight loads, two in each of four
    vectors, and a transpose within the lanes sorts their bytes by channel.
    """
    words = [source.at(offset).view(I64).load() for offset in offsets]
    by_channel = [skipped + word + channel + pixel for channel in (0, 1, 2, 2) for word in (0, 8) for pixel in (0, 3)]
    parts = []
    for part in range(0, 8, 2):
        loaded = concatenate([words[lane + part + word] for lane in range(0, len(words), 8) for word in (0, 1)]).view(
            U8
        )
        parts.append(pick_in_lanes([loaded, loaded], by_channel).view(U32))
    halves = parts[:2], parts[2:]
    blue_green = [pick_in_lanes(half, [0, 4, 1, 5]).view(I64) for half in halves]
    red = [pick_in_lanes(half, [2, 6, 3, 7]).view(I64) for half in halves]
    channels = pick_in_lanes(blue_green, [0, 2]), pick_in_lanes(blue_green, [1, 3]), pick_in_lanes(red, [0, 2])
    return [channel.view(U16) for channel in channels]


def _before_and_fraction(position: Value, extent: Value) -> tuple[Value, Value]:
    """Return the pixel before a position, which is never the last, and how far it is from there to the next."""
    position = clip(position, 0, (extent - 1).astype(F32))
    before = minimum(position.astype(I32), (extent - 2).astype(I32))
    return before, position - before.astype(F32)


def warp(
    code: Code,
    scratch: Value,
    out: Value,
    plane_bytes: Value,
    row_bytes: Value,
    width: Value,
    height: Value,
    hsv: Value,
    source: Value,
    source_width: Value,
    source_height: Value,
    numbers: Value,
    edge_count: Value,
) -> None:
    """Sample an interleaved source of at least 2 x 2 pixels bilinearly. Its outermost pixels repeat.

    ``numbers`` is the address of rows of three doubles ``a, b, c``, each of which stands for ``a * x + b * y + c``. The
    first two give the position in the source. The others are edges: a pixel is written only where none is negative.
    """
    memory = _Scratch(scratch)
    offsets = memory.row(U32)
    x_weights = memory.row(U16)
    y_weights = memory.row(U16)
    levels = memory.rows(U16)
    span = memory.row(F64)
    table = Array(numbers, F64)
    pixels = Array(source, U8)
    source_row_bytes = 3 * source_width
    count = code.count_of(U16)

    def linear(row: Value | int, y: Value) -> tuple[Value, Value]:
        """Return the step along an output row, and the value at its start."""
        a, b, c = (table.load(3 * row + index) for index in range(3))
        return a, b * y.astype(F64) + c

    rows_down = (clip(table.load(4) * _ROWS_AHEAD, -MAX_SIDE, MAX_SIDE)).astype(I64)
    ahead = pixels.at((rows_down + select(rows_down < 0, 0, 1)) * source_row_bytes)

    for y in code.range(0, height):
        span.store(0, code.constant([0], F64))
        span.store(1, width)
        for edge in code.range(2, 2 + edge_count):
            step, at_start = linear(edge, y)
            crossing = clip((0 - at_start) / step, 0, width.astype(F64))
            with code.when(step > 0):
                span.store(0, maximum(span.load(0), crossing))
            with code.when(step < 0):
                span.store(1, minimum(span.load(1), crossing))
        left, right = (width - (width.astype(F64) - span.load(end)).astype(I64) for end in (0, 1))  # Rounded up.
        length = maximum(right - left, 0)

        axes = []
        for row in (0, 1):
            step, at_start = linear(row, y)
            axes.append((step.astype(F32), (step * left.astype(F64) + at_start).astype(F32)))
        for x in code.range(0, length, count):
            places = _counting(code, x, count, F32)
            across, down = (places * step + at_start for step, at_start in axes)
            column, x_fraction = _before_and_fraction(across, source_width)
            row_above, y_fraction = _before_and_fraction(down, source_height)
            offsets.store(x, row_above * source_row_bytes.astype(I32) + column * 3)
            x_weights.store(x, (x_fraction * 256 + 0.5).astype(I32))
            y_weights.store(x, (y_fraction * 65535).astype(I32))

        below = pixels.at(source_row_bytes - 2)  # From two bytes earlier, so that no load passes the source's end.
        for x in code.range(0, length, count):
            starts = [offsets.at(x).load(index).astype(I64) for index in range(count)]
            for start in starts[::8]:
                ahead.prefetch(start)
            x_weight = x_weights.load(x, count)
            y_weight = y_weights.load(x, count)
            for level, upper, lower in zip(levels, _gather_pairs(pixels, starts, 0), _gather_pairs(below, starts, 2)):
                level.store(x, _blend_rows(_blend_pairs(upper, x_weight), _blend_pairs(lower, x_weight), y_weight))
        image = _Image(out + left, plane_bytes, row_bytes)
        _finish_row(code, levels, length, hsv, [image.row(channel, y) for channel in _CHANNELS])


# Whole planes.


def fill(
    code: Code, out: Value, plane_bytes: Value, row_bytes: Value, width: Value, height: Value, colour: Value
) -> None:
    """Fill ``out`` with one colour. ``colour`` has a byte for each channel, blue in the lowest."""
    image = _Image(out, plane_bytes, row_bytes)
    for channel in code.range(0, 3):
        for y in code.range(0, height):
            image.row(channel, y).fill_bytes(colour >> 8 * channel & 255, width)


def blend(
    code: Code,
    out: Value,
    plane_bytes: Value,
    row_bytes: Value,
    width: Value,
    height: Value,
    other: Value,
    weight: Value,
) -> None:
    """Blend ``weight`` 256ths of ``other``, whose layout is the same, into ``out``."""
    images = _Image(out, plane_bytes, row_bytes), _Image(other, plane_bytes, row_bytes)
    share = weight.astype(U16)
    for channel in code.range(0, 3):
        for y in code.range(0, height):
            own, others = (image.row(channel, y) for image in images)
            for x, count in code.blocks(0, width, code.count_of(U16)):
                total = own.load(x, count).astype(U16) * (256 - share) + others.load(x, count).astype(U16) * share
                # Half of all plain means lie between two levels. Those go to the even one, so that none is favoured.
                own.store(x, (total + 127 + (total >> 8 & 1)) >> 8)


def to_float(
    code: Code,
    scratch: Value,
    out: Value,
    out_width: Value,
    out_height: Value,
    plane: Value,
    row_bytes: Value,
    width: Value,
    height: Value,
    gain: Float,
    offset: Float,
    padding: Float,
) -> None:
    """Write ``plane * gain + offset`` into the top left of a contiguous plane of floats, and ``padding`` around it.

    A batch of floats is larger than the processor's caches, so it is streamed past them.
    """
    copied = _Scratch(scratch).row(U8)
    vector = code.count_of(F32)
    gain, offset, padding = (each.astype(F32) for each in (gain, offset, padding))
    for y in code.range(0, out_height):
        filled = select(y < height, width, 0)
        copied.copy_from(Array(plane + y * row_bytes, U8), filled)
        row = Array(out, F32).at(y * out_width)
        unaligned = minimum((0 - (row.address >> 2)) & (vector - 1), out_width)
        for start, stop, most in ((0, unaligned, 1), (unaligned, out_width, vector)):
            for x, count in code.blocks(start, stop, most):
                values = copied.load(x, count).astype(I32).astype(F32) * gain + offset
                is_pixel = _counting(code, x, count, I32) < filled.astype(I32)
                row.store(x, select(is_pixel, values, padding), streaming=count == vector)
    code.finish_streaming()
