"""A change of colours that treats each channel on its own, in BGR or in HSV."""

from __future__ import annotations

import array
import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_LEVELS = np.arange(256)
_LARGEST_GAIN = 100  # Times 255, it still fits 16 bits.


@dataclass(eq=False)
class ColourTable:
    """What each level of each channel becomes.

    The channels are blue, green and red or, with ``hsv``, OpenCV's 8-bit hue (below 180), saturation and value.
    """

    channels: Sequence[np.ndarray] | np.ndarray | None
    """For each channel, what the levels 0 to 255 become. Hue wraps, the rest is clipped, and fractions go."""
    hsv: bool = False
    hsv_gain_offset: tuple[float, ...] | None = None
    """Instead of ``channels``, three gains and then three offsets. Computing is faster than looking up."""

    @classmethod
    def hsv_gains(cls, gains: Sequence[float] = (1, 1, 1), offsets: Sequence[int] = (0, 0, 0)) -> ColourTable:
        return cls(None, True, tuple(map(float, (*gains, *offsets))))

    @classmethod
    def hsv_shift(cls, shift: Sequence[int]) -> ColourTable:
        return cls.hsv_gains(offsets=shift)

    @functools.cached_property
    def values(self) -> np.ndarray:
        """The table, as uint8 ``(3, 256)``."""
        if self.hsv_gain_offset:
            values = np.multiply.outer(self.hsv_gain_offset[:3], _LEVELS) + np.array(self.hsv_gain_offset[3:])[:, None]
        else:
            values = np.array(self.channels)
        if self.hsv:
            values[0] %= 180
        return np.minimum(np.maximum(values, 0), 255).astype(np.uint8)

    @functools.cached_property
    def fixed_point(self) -> np.ndarray | None:
        """The gains and offsets as uint16 ``(3, 3)``, which give the very levels of the table. None if they can't.

        The row of a channel has the whole part of its gain, the fraction in 65536ths, and its offset.
        """
        if self.hsv_gain_offset is None:
            return None
        gains = self.hsv_gain_offset[:3]
        hue, saturation, value = map(int, self.hsv_gain_offset[3:])
        offsets = hue % 180, min(max(saturation, -255), 255), min(max(value, -255), 255)
        if min(gains) < 0 or max(gains) > _LARGEST_GAIN or offsets[1:] != self.hsv_gain_offset[4:]:
            return None
        rows = [(int(gain), _fraction(gain % 1), offset % 65536) for gain, offset in zip(gains, offsets)]
        return np.array(rows, np.uint16)


def _fraction(gain: float) -> int:
    """Return the least ``n`` with which ``level * n >> 16`` is ``int(level * gain)`` for every level.

    That is the largest ``int(level * gain) / level`` in 65536ths: the last of the ratios of levels up to ``gain``.
    """
    ratios = _ratios_of_levels()
    return math.ceil(ratios[bisect.bisect(ratios, gain) - 1] * 65536)


@functools.lru_cache(maxsize=None)
def _ratios_of_levels() -> Sequence[float]:
    """Return the ratios from 0 to 1 of any two levels, in order."""
    ratios = np.unique(_LEVELS[:, None] / _LEVELS[1:])
    return array.array('d', ratios[ratios <= 1].tolist())
