"""A change of hue, saturation and value in one compiled pass. Importing this imports numba."""

import numba
import numpy as np
from numpy import float32 as f32


@numba.njit(cache=True, nogil=True, error_model='numpy', fastmath={'contract', 'nnan', 'ninf', 'nsz'})
def recolour(
    source: np.ndarray, source_step: int, out: np.ndarray, out_step: int, height: int, width: int, line: np.ndarray
) -> None:
    """Give what OpenCV's 8-bit conversions give around a ``ColourTable`` with this ``line``, within one level.

    Both images are BGR bytes with their rows a step apart, and may be the same. All is float32, so that it vectorises.
    """
    zero, one, half, full, circle, slack = f32(0), f32(1), f32(0.5), f32(255), f32(180), f32(1e-4)
    hue_gain, saturation_gain, value_gain = line[0], line[1], line[2]
    hue_offset, saturation_offset, value_offset = line[3] + slack, line[4] + slack, line[5] + slack
    hues, saturations, values = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    for y in range(height):
        row, result = source[y * source_step :], out[y * out_step :]
        for x in range(width):
            blue, green, red = f32(row[3 * x]), f32(row[3 * x + 1]), f32(row[3 * x + 2])
            value = max(blue, max(green, red))
            spread = value - min(blue, min(green, red))
            others = blue - red + f32(2) * spread if value == green else red - green + f32(4) * spread
            sextants = green - blue if value == red else others
            # OpenCV divides by way of reciprocals with 12 bits after the point.
            hue = np.floor(sextants * np.rint(f32(30 * 4096) / max(spread, one)) * f32(1 / 4096) + half)
            saturation = np.floor(spread * np.rint(f32(255 * 4096) / max(value, one)) * f32(1 / 4096) + half)
            hue = np.floor((hue + circle if hue < zero else hue) * hue_gain + hue_offset)
            hues[x] = hue - circle * np.floor(hue * f32(1 / 180) + slack)
            saturations[x] = min(max(np.floor(saturation * saturation_gain + saturation_offset), zero), full)
            values[x] = min(max(np.floor(value * value_gain + value_offset), zero), full)
        for x in range(width):
            sextants, chroma = hues[x] * f32(1 / 30), values[x] * saturations[x] * f32(1 / 255)
            value = values[x] + f32(1e-3)
            result[3 * x] = np.int32(value - chroma * min(max(abs(sextants - f32(4)) - one, zero), one))
            result[3 * x + 1] = np.int32(value - chroma * min(max(abs(sextants - f32(2)) - one, zero), one))
            result[3 * x + 2] = np.int32(value - chroma * min(max(f32(2) - abs(sextants - f32(3)), zero), one))
