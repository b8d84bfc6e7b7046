"""How much upright boxes overlap."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ._boxes import box_sizes


def shared_areas(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the areas that ``(..., 4)`` boxes share with others, whose shapes broadcast."""
    sides = np.minimum(boxes[..., 2:], others[..., 2:]) - np.maximum(boxes[..., :2], others[..., :2])
    sides = np.maximum(sides, 0)
    return sides[..., 0] * sides[..., 1]


def box_ious(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Take ``(N, 4)`` and ``(M, 4)``, and return ``(N, M)``."""
    shared = shared_areas(boxes[:, None], others)
    either = box_sizes(boxes).prod(axis=1)[:, None] + box_sizes(others).prod(axis=1) - shared
    return shared / np.maximum(either, 1e-6)


def overlapping_pairs(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return ``(K, 2)`` indices of a box and another that overlap, in order, without trying every pair."""
    # If two overlap, one starts within the other's width. Those that start alike are found the first time only.
    rows, other_rows = _starting_within(boxes, others, 'left')
    more_other_rows, more_rows = _starting_within(others, boxes, 'right')
    rows = np.concatenate([rows, more_rows])
    other_rows = np.concatenate([other_rows, more_other_rows])
    (found,) = ((boxes[rows, 1] < others[other_rows, 3]) & (others[other_rows, 1] < boxes[rows, 3])).nonzero()
    found = found[np.lexsort((other_rows[found], rows[found]))]
    return np.column_stack([rows[found], other_rows[found]])


def _starting_within(
    boxes: np.ndarray, others: np.ndarray, side: Literal['left', 'right']
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each box and each other whose left lies between that box's left and right."""
    order = others[:, 0].argsort()
    lefts = others[order, 0]
    firsts = lefts.searchsorted(boxes[:, 0], side)
    counts = np.maximum(lefts.searchsorted(boxes[:, 2]) - firsts, 0)
    earlier_pairs = counts.cumsum() - counts
    places = np.arange(counts.sum()) + (firsts - earlier_pairs).repeat(counts)
    return np.arange(len(boxes)).repeat(counts), order[places]
