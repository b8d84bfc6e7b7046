"""How much upright boxes overlap. Each function takes ``(N, 4)`` and ``(M, 4)``, and returns ``(N, M)``."""

from __future__ import annotations

import numpy as np

from ._boxes import box_sizes


def box_overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the areas that they share."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    sides = np.maximum(sides, 0)
    return sides[..., 0] * sides[..., 1]


def box_ious(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    shared = box_overlaps(boxes, others)
    either = box_sizes(boxes).prod(axis=1)[:, None] + box_sizes(others).prod(axis=1) - shared
    return shared / np.maximum(either, 1e-6)
