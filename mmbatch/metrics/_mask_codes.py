"""Run-length codes of predicted masks, which fill a small part of their image."""

from __future__ import annotations

from typing import Any

import numpy as np
from pycocotools import mask as run_length


def encode_masks(masks: np.ndarray) -> list[dict]:
    """What ``pycocotools.mask.encode`` gives for each of ``(N, H, W)`` bool masks.

    That copies a whole mask into the order of its columns. This compares only the rows around the object, where they
    lie, and sorts the few places at which they differ.
    """
    _, height, width = masks.shape
    codes = [dict(size=[height, width], counts=_runs(mask)) for mask in masks]
    return run_length.frPyObjects(codes, height, width) if codes else []


def _runs(mask: np.ndarray) -> list[int]:
    """The lengths of the runs, which go down the columns and start with background."""
    height, width = mask.shape
    (filled_rows,) = np.nonzero(mask.any(axis=1))
    if not len(filled_rows):
        return [mask.size]

    # The crop has a row of background above and below the object, where the mask has one.
    top = max(int(filled_rows[0]) - 1, 0)
    crop = mask[top : filled_rows[-1] + 2]
    (differences,) = (crop[1:] != crop[:-1]).ravel().nonzero()
    rows_above, columns = np.divmod(differences, width)
    starts: list[Any] = [[0, mask.size], columns * height + rows_above + (top + 1)]

    if filled_rows[0] == 0 or filled_rows[-1] == height - 1:
        # The head of a column follows the foot of the one before it.
        feet_before = np.concatenate([[False], mask[-1, :-1]])
        starts.append(np.flatnonzero(mask[0] != feet_before) * height)
    edges = np.concatenate(starts)
    edges.sort()
    return (edges[1:] - edges[:-1]).tolist()
