"""Run-length codes of masks, in the form that both evaluators take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pycocotools import mask as run_length

from .._errors import InputError
from ..loading import run_lengths
from ..ops import fit_masks


def checked_code(code: dict, size: Sequence[int], name: str) -> dict:
    """The compressed code at its image's ``size``. The evaluators never return from runs of another total length."""
    try:
        height, width = (int(float(side)) for side in code['size'])
        runs = run_lengths(code['counts'])
        is_whole = runs.ndim == 1 and runs.min() >= 0 and runs.sum() == height * width
    except (KeyError, TypeError, ValueError, OverflowError):
        is_whole = False
    if not is_whole:
        raise InputError(f'{name} has a run-length code whose counts do not add up to its size. Encode it again.')
    compressed = run_length.frPyObjects(dict(size=[height, width], counts=runs.tolist()), height, width)
    return fitted_code(compressed, size, name)


def fitted_code(code: dict, size: Sequence[int], name: str) -> dict:
    """A compressed code, stretched to the height and width of its image if it is a few rows or columns off."""
    if list(code['size']) == list(size[:2]):
        return code
    fit_masks(torch.empty(1, *code['size'], device='meta'), size, name)  # Refuses a wrong size before it is decoded.
    mask = torch.from_numpy(run_length.decode(code)).bool()
    (fitted,) = encode_masks(fit_masks(mask[None], size, name).numpy())
    return fitted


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
