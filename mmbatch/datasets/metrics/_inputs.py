"""Check a metric's ground truth and masks, and give them the one form that both evaluators take."""

from __future__ import annotations

import contextlib
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from pycocotools import mask as run_length

from ..._utils import InputError
from ...ops import fit_masks
from ...structures import run_lengths

IGNORED_AREA = -1.0
"""COCO ignores an object whose area is in none of its ranges. It excuses only a detection that fits it."""

_FARTHEST_CORNER = 1e6  # The evaluators walk along a polygon's edges, pixel by pixel.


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


def check_truth(truth: Any, name: str, with_masks: bool) -> None:
    """Rewrite the annotations of pycocotools' ``COCO`` in place, and number them from 1.

    pycocotools never counts an object with the id 0 as found, and takes objects with one id for copies of each other.

    Args:
        name: What an error calls the file.
        with_masks: Check the outlines too. Each becomes a code of its image's size, a list of polygons, or None.
    """
    image_ids = _by_spelling(truth.imgs)
    category_ids = _by_spelling(truth.cats)
    annotations: list[dict] = []
    for entry in truth.dataset.get('annotations', ()):
        image_id = image_ids.get(entry['image_id'], image_ids.get(str(entry['image_id'])))
        category_id = category_ids.get(entry['category_id'], category_ids.get(str(entry['category_id'])))
        if image_id is None or category_id is None:
            continue
        subject = f'{name}: the annotation {entry["id"]!r} of the image {image_id!r}'
        checked = dict(entry, id=len(annotations) + 1, image_id=image_id, category_id=category_id)
        checked.update(_measures(entry, subject))
        if with_masks:
            checked['segmentation'] = _outline(entry.get('segmentation'), image_size(truth.imgs[image_id]), subject)
        annotations.append(checked)
    if with_masks and annotations and not any(each['segmentation'] for each in annotations):
        raise InputError(f"{name}: no object has a segmentation, so 'segm' can't be measured. Set metric='bbox'.")
    truth.dataset['annotations'] = annotations
    truth.dataset.setdefault('info', {})  # Some versions of pycocotools need it.
    with quiet():
        truth.createIndex()


def image_size(image: dict) -> tuple[int, int]:
    """The height and width of an entry of ``images``."""
    subject = f'the image {image["id"]!r}'
    height, width = (int(_number(image.get(key), key, subject)) for key in ('height', 'width'))
    return height, width


def quiet() -> contextlib.AbstractContextManager:
    """A context in which nothing is printed. Both evaluators print each step that they take."""
    return contextlib.redirect_stdout(io.StringIO())


def _by_spelling(ids: Iterable[Any]) -> dict[Any, Any]:
    """Each id under itself and under its text, since a file may write 7 in one place and "7" in another."""
    return {**{str(key): key for key in ids}, **{key: key for key in ids}}


def _number(value: Any, field: str, subject: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f'{subject} has {value!r} in its {field}. Write a number there.')
    return number


def _measures(entry: dict, subject: str) -> dict[str, Any]:
    box = entry.get('bbox')
    if not isinstance(box, (list, tuple)) or len(box) != 4:
        raise InputError(f'{subject} has the bbox {box!r}. Write it as [x, y, width, height].')
    box = [_number(value, 'bbox', subject) for value in box]
    is_crowd = bool(_number(entry.get('iscrowd') or 0, 'iscrowd', subject))
    is_ignored = bool(_number(entry.get('ignore') or 0, 'ignore', subject))
    area = box[2] * box[3] if entry.get('area') is None else _number(entry['area'], 'area', subject)
    return dict(bbox=box, iscrowd=int(is_crowd), ignore=int(is_ignored), area=IGNORED_AREA if is_ignored else area)


def _outline(segmentation: Any, size: tuple[int, int], subject: str) -> dict | list[list[float]] | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return checked_code(segmentation, size, subject)
    fault = f'{subject} has a segmentation that is no run-length code, and no list of polygons near its image.'
    if not isinstance(segmentation, list):
        raise InputError(fault)
    polygons = []
    for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
        try:
            values = np.array(polygon, np.float64).ravel()
        except (TypeError, ValueError):
            raise InputError(fault) from None
        if not (np.abs(values) < _FARTHEST_CORNER).all():
            raise InputError(fault)
        corners = len(values) // 2
        if corners >= 3:
            polygons.append(values[: 2 * corners].tolist())
    return polygons or None
