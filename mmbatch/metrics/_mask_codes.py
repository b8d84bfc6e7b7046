"""Run-length codes of predicted masks, which fill a small part of their image."""

from __future__ import annotations

import numpy as np
from pycocotools import mask as run_length


def encode_masks(masks: np.ndarray) -> list[dict]:
    """What ``pycocotools.mask.encode`` gives for each of ``(N, H, W)`` bool masks.

    That copies a whole mask into the order of its columns. This copies only the crop around the object.
    """
    _, height, width = masks.shape
    filled_rows = np.asarray(masks.any(axis=2))
    codes = [dict(size=[height, width], counts=_runs(mask, rows)) for mask, rows in zip(masks, filled_rows)]
    return run_length.frPyObjects(codes, height, width) if codes else []


def _runs(mask: np.ndarray, filled_rows: np.ndarray) -> list[int]:
    """The lengths of the runs, which go down the columns and start with background."""
    if not filled_rows.any():
        return [mask.size]
    top, bottom = _extent(filled_rows)
    left, right = _extent(np.asarray(mask[top:bottom].any(axis=0)))

    # Each column of the crop becomes a row, with a pixel of background at both ends.
    columns = np.zeros((right - left, bottom - top + 2), bool)
    columns[:, 1:-1] = mask[top:bottom, left:right].T
    pixels = columns.ravel()
    column, row = np.divmod(np.flatnonzero(pixels[1:] != pixels[:-1]), columns.shape[1])
    height = len(mask)
    changes = (column + left) * height + (row + top)

    if bottom - top == height:
        # A run may go on from the foot of one column to the head of the next. It has then been ended and begun again.
        positions, repeats = np.unique(changes, return_counts=True)
        changes = positions[repeats == 1]
    edges = np.concatenate([[0], changes, [mask.size]])
    runs = (edges[1:] - edges[:-1]).tolist()
    if runs[-1] == 0:  # The last pixel is the object's.
        runs.pop()
    return runs


def _extent(filled: np.ndarray) -> tuple[int, int]:
    """The index of the first True, and the one after the last."""
    return int(filled.argmax()), len(filled) - int(filled[::-1].argmax())
