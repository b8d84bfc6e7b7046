"""A change of colours that treats each channel on its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

LEVELS = np.arange(256)


@dataclass(eq=False)
class ColourTable:
    """What each level of each channel becomes.

    The channels are blue, green and red or, with ``hsv``, OpenCV's 8-bit hue (below 180), saturation and value.
    """

    channels: Sequence[np.ndarray] | np.ndarray | None
    """Three functions of ``LEVELS``. Hue wraps around, the others are clipped, and fractions go."""
    hsv: bool = False
    line: tuple[float, ...] | None = None
    """Instead of those, three gains and then three offsets. Computing is faster than looking up."""

    @classmethod
    def hsv_line(cls, gains: Sequence[float] = (1, 1, 1), offsets: Sequence[int] = (0, 0, 0)) -> ColourTable:
        return cls(None, True, tuple(map(float, (*gains, *offsets))))

    @classmethod
    def hsv_shift(cls, shift: Sequence[int]) -> ColourTable:
        return cls.hsv_line(offsets=shift)

    @cached_property
    def values(self) -> np.ndarray:
        """The table, as uint8 ``(3, 256)``."""
        if self.line:
            values = np.multiply.outer(self.line[:3], LEVELS) + np.array(self.line[3:])[:, None]
        else:
            values = np.array(self.channels)
        if self.hsv:
            values[0] %= 180
        return np.minimum(np.maximum(values, 0), 255).astype(np.uint8)
