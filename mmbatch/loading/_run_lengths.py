"""COCO's run-length codes, read without drawing the mask at its full size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._versions import zip_strict
from ..structures import Size


def run_lengths(counts: str | bytes | list[int]) -> np.ndarray:
    """Return the lengths of a code's runs, which go down the columns and start with background."""
    if not isinstance(counts, (str, bytes)):
        return np.array(counts, np.int64)
    # Each character holds five bits of a signed number, lowest first, and a sixth that says whether more follow.
    digits = np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8).astype(np.int64) - 48
    lasts = np.flatnonzero(digits & 32 == 0)
    widths = np.diff(lasts, prepend=-1)
    firsts = lasts + 1 - widths
    places = np.arange(widths.sum()) - firsts.repeat(widths)
    runs = np.add.reduceat((digits[: len(places)] & 31) << 5 * places, firsts) - ((digits[lasts] >> 4) << 5 * widths)
    # From the fourth on, a number is the difference from the last run of the same colour.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def resized_code(code: Mapping[str, Any], size: Size) -> dict[str, Any]:
    """Return the code of the mask as sampled at the pixel centres of ``size``, ``(height, width)``."""
    ends, height = run_lengths(code['counts']).cumsum(), code['size'][0]
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(np.int64) for old, new in zip_strict(code['size'], size)
    )
    # Only columns in which a run ends can differ from one row to the next.
    tops, bottoms = (np.searchsorted(ends, columns * height + row, 'right') for row in (0, height - 1))
    mask = np.repeat(tops % 2 == 1, size[0]).reshape(size[::-1])
    mixed = tops != bottoms
    mask[mixed] = np.searchsorted(ends, columns[mixed, None] * height + rows, 'right') & 1
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return dict(size=list(size), counts=np.diff(changes, prepend=0, append=mask.size).tolist())
