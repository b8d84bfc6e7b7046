"""COCO's run-length codes, read without rendering the mask at its full size."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from .._utils import pairwise
from ._elements import Size
from ._masks import EMPTY_CROP, MaskCrop

_ZERO = 48  # The character for the digit 0.


def run_lengths(counts: str | bytes | list[int]) -> np.ndarray:
    """Return the lengths of a code's runs, which go down the columns and start with background."""
    if not isinstance(counts, (str, bytes)):
        return np.array(counts, np.int64)
    (runs,) = run_lengths_of_all([counts.encode() if isinstance(counts, str) else counts])
    return runs


def run_lengths_of_all(texts: Sequence[bytes]) -> list[np.ndarray]:
    """Read several compressed codes at once, which takes hardly longer than one. None may be cut off in a number."""
    # Each character holds five bits of a signed number, lowest first, and a sixth that says whether more follow.
    digits = np.subtract(np.frombuffer(b''.join(texts), np.uint8), _ZERO, dtype=np.int64)
    (lasts,) = (digits < 32).nonzero()
    highest = digits[lasts]
    numbers = highest - 2 * (highest & 16)
    # Go back through the lower digits of the few numbers that have any.
    (longer,) = ((digits[lasts - 1] >= 32) & (lasts > 0)).nonzero()
    places = lasts[longer] - 1
    while len(longer):
        numbers[longer] = numbers[longer] * 32 + (digits[places] - 32)
        more = (digits[places - 1] >= 32) & (places > 0)
        longer = longer[more]
        places = places[more] - 1

    stops = lasts.searchsorted(list(itertools.accumulate(map(len, texts)))).tolist()
    codes = [numbers[start:stop] for start, stop in pairwise([0, *stops])]
    for runs in codes:  # From the fourth on, a number is the difference from the last run of the same colour.
        runs[1::2] = runs[1::2].cumsum()
        runs[2::2] = runs[2::2].cumsum()
    return codes


def decode_runs(runs: np.ndarray, height: int) -> MaskCrop:
    """Return the part that is set of a mask of ``height``, given its ``run_lengths``."""
    ends = runs.cumsum()
    # The first and the last pixel of each run of the object, counted down the columns.
    lasts = ends[1::2] - 1
    firsts = ends[::2][: len(lasts)]
    if not runs[1::2].all():
        filled = firsts <= lasts
        firsts = firsts[filled]
        lasts = lasts[filled]
    if not len(firsts):
        return EMPTY_CROP

    first_columns, first_rows = np.divmod(firsts, height)
    last_columns, last_rows = np.divmod(lasts, height)
    left = int(first_columns[0])
    right = int(last_columns[-1]) + 1
    if (first_columns == last_columns).all():
        top = int(first_rows.min())
        bottom = int(last_rows.max()) + 1
    else:  # A run that goes on in the next column touches both the top and the bottom.
        top = 0
        bottom = height

    # The same runs, counted down the columns of the crop.
    column = bottom - top
    corner = left * column + top
    edges = np.empty(2 * len(firsts) + 2, np.intp)
    edges[0] = corner
    edges[1:-1:2] = first_columns * column + first_rows
    edges[2:-1:2] = last_columns * column + last_rows + 1
    edges[-1] = corner + (right - left) * column
    values = np.zeros(len(edges) - 1, np.uint8)
    values[1::2] = 1
    columns = values.repeat(edges[1:] - edges[:-1]).reshape(right - left, column)
    return MaskCrop(cv2.transpose(columns), top, left)


def resized_code(code: Mapping[str, Any], size: Size) -> dict[str, Any]:
    """Return the code of the mask as sampled at the pixel centres of ``size``, ``(height, width)``."""
    old_height, old_width = code['size']
    height, width = size
    ends = run_lengths(code['counts']).cumsum()
    column_starts = _sampled(old_width, width) * old_height

    # A pixel is set if an odd number of runs have ended before it.
    at_top = ends.searchsorted(column_starts, 'right')
    at_bottom = ends.searchsorted(column_starts + old_height - 1, 'right')
    columns = np.repeat(at_top % 2 == 1, height).reshape(width, height)
    mixed = at_top != at_bottom  # Only columns in which a run ends can differ from one row to the next.
    columns[mixed] = ends.searchsorted(column_starts[mixed, None] + _sampled(old_height, height), 'right') & 1

    changes = np.flatnonzero(np.diff(columns.ravel(), prepend=False))
    return dict(size=list(size), counts=np.diff(changes, prepend=0, append=columns.size).tolist())


def _sampled(old: int, new: int) -> np.ndarray:
    """Return which of ``old`` pixels lies at the centre of each of ``new``."""
    return ((np.arange(new) + 0.5) * old / new).astype(np.int64)
