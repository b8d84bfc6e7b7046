"""A change of colours that treats each channel on its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEVELS = np.arange(256)


class ColourTable(NamedTuple):
    """What each level of each channel becomes, as uint8 ``(3, 256)``.

    The channels are blue, green and red or, with ``hsv``, OpenCV's 8-bit hue (below 180), saturation and value.
    """

    values: np.ndarray
    hsv: bool = False
    line: tuple[float, ...] | None = None
    """The three gains and then the three offsets, if the table is a line. Computing is faster than looking up."""

    @classmethod
    def of(cls, channels: Sequence[np.ndarray] | np.ndarray, hsv: bool = False) -> ColourTable:
        """Build from three functions of ``LEVELS``. Hue wraps around, the others are clipped, and fractions go."""
        values = np.array(channels)
        if hsv:
            values[0] %= 180
        return cls(np.minimum(np.maximum(values, 0), 255).astype(np.uint8), hsv)

    @classmethod
    def hsv_line(cls, gains: Sequence[float] = (1, 1, 1), offsets: Sequence[int] = (0, 0, 0)) -> ColourTable:
        values = np.multiply.outer(gains, LEVELS) + np.array(offsets)[:, None]
        return cls.of(values, hsv=True)._replace(line=(*gains, *offsets))

    @classmethod
    def hsv_shift(cls, shift: Sequence[int]) -> ColourTable:
        return cls.hsv_line(offsets=shift)
