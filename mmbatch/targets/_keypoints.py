"""Move keypoints: ``(N, K, 2)`` beside ``keypoints_visible``, or ``(N, K, 3)`` with the visibility last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..plan import Move
from ._errors import TargetError

_SLACK = 1e-3  # Pixels. A point on the edge stays visible.


def move_keypoints(columns: Mapping[str, Any], move: Move, flip_indices: Sequence[int] | None) -> dict[str, np.ndarray]:
    """Return the new columns. A point that leaves the canvas becomes invisible, and a mirror swaps left and right."""
    height, width = move.size
    keypoints = columns['keypoints'].copy()
    points = move.points(keypoints[..., :2])
    outside = ((points < -_SLACK) | (points > (width + _SLACK, height + _SLACK))).any(axis=-1)
    keypoints[..., :2] = points
    keypoints[outside, 2:3] = 0
    moved = {'keypoints': keypoints}
    if 'keypoints_visible' in columns:
        moved['keypoints_visible'] = columns['keypoints_visible'].copy()
        moved['keypoints_visible'][outside] = 0

    count = keypoints.shape[1]
    if not move.mirrors or count == 1:
        return moved
    if flip_indices is None or sorted(flip_indices) != list(range(count)):
        raise TargetError(
            f'has {count} keypoints, and mirroring them needs flip_indices: the index of the mirror image of each, not '
            f"{flip_indices}. Add 'flip_indices' to the meta_keys of PackDetInputs, or give it to BatchPreprocessor."
        )
    return {name: column[:, list(flip_indices)] for name, column in moved.items()}
