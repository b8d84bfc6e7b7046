"""Where the tiles of an image lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...structures import Shape4D, Size

MAX_TILES = 1_000_000
"""The most tiles that one image may have."""


class TileGrid:
    """Tiles of ``size`` that overlap by at least ``overlap``: a share of the tile below 1, or else whole pixels.

    The last tile of a row or column moves back to end with the image, so only a smaller image needs padding.
    """

    def __init__(self, owner: str, size: int | Sequence[int], overlap: float | Sequence[float]) -> None:
        self._owner = owner
        self.size = size_pair(owner, 'tile_size', size)
        steps = [_step(side, value) for side, value in zip(self.size, _pair(overlap))]
        if len(_pair(overlap)) != 2 or min(steps) < 1:
            raise ValueError(
                f'{owner}: overlap must be a share from 0 to below 1, or fewer whole pixels than the tile, '
                f'{self.size}, or a pair of either. Got {overlap!r}.'
            )
        self._tile = Shape4D(1, *self.size)
        self._step = Shape4D(1, *steps)

    def windows(self, size: Size, name: str) -> np.ndarray:
        """Return ``(T, 4)``: left, top, right and bottom of each tile within an image of ``size``, row by row."""
        last = (Shape4D(1, *size) - self._tile).max(0)
        starts = last.round_up(self._step) + 1
        count = starts.div_round_up(self._step).elements()
        if count > MAX_TILES:
            raise ValueError(
                f'{self._owner}: {name}, of {size[0]}x{size[1]}, would make {count:,} tiles, and the limit is '
                f'{MAX_TILES:,}. Raise tile_size or lower overlap.'
            )
        tops = [min(offset.height, last.height) for offset, _ in starts.replace(width=1).tiles(self._step)]
        lefts = [min(offset.width, last.width) for offset, _ in starts.replace(height=1).tiles(self._step)]
        corners = np.column_stack([lefts * len(tops), np.repeat(tops, len(lefts))])
        return np.hstack([corners, corners + np.minimum(self.size, size)[::-1]])


def size_pair(owner: str, name: str, size: Any) -> Size:
    pair = _pair(size)
    if len(pair) != 2 or not all(isinstance(side, int) and side > 0 for side in pair):
        raise ValueError(f'{owner}: {name} must be a positive whole number or (height, width), but got {size!r}.')
    return pair[0], pair[1]


def _pair(value: Any) -> Sequence[Any]:
    return value if isinstance(value, Sequence) and len(value) else (value, value)


def _step(side: int, overlap: Any) -> int:
    """Return 0 for an overlap that makes no sense."""
    if isinstance(overlap, float) and 0 <= overlap < 1:
        return side - int(side * overlap)
    return side - overlap if isinstance(overlap, int) and overlap >= 0 else 0
