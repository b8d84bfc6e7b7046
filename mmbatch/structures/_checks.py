"""Refuse a bad sample by name, before it becomes a NaN loss or a wrong box."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._utils import fit_for_torch, zip_strict
from ._deferring import DeferredPlanes
from ._elements import Size, as_array, describe, fields, is_polygons
from ._masks import mask_size

MAX_VALUES = 2**32
"""The most values in the images of one batch."""


def check_batch_size(
    shapes: Sequence[Sequence[int]], name: Callable[[int], str], padded_to: Size | None = None
) -> None:
    """Refuse images of these shapes if they are too large for one batch. ``name`` names the one at an index."""
    sizes = [math.prod(shape) for shape in shapes]
    values = sum(sizes) if padded_to is None else len(shapes) * shapes[0][0] * math.prod(padded_to)
    if values > MAX_VALUES:
        largest = sizes.index(max(sizes))
        padding = '' if padded_to is None else f', padded to {padded_to[0]}x{padded_to[1]},'
        raise ValueError(
            f'A batch of {len(shapes)} images{padding} has {values} values, which is past the limits: it may have '
            f'{MAX_VALUES}. The largest is {name(largest)}, of {"x".join(map(str, shapes[largest]))}. Resize or tile '
            'the images, or use a smaller batch.'
        )


def check_images(images: Sequence[Any], samples: Sequence[Any]) -> list[Any]:
    """Return the images as ``(C, H, W)`` tensors. Deferred ones stay so."""
    tensors = [
        torch.from_numpy(np.ascontiguousarray(fit_for_torch(i))) if isinstance(i, np.ndarray) else i for i in images
    ]
    for index, (image, sample) in enumerate(zip_strict(tensors, samples)):
        if not isinstance(image, (Tensor, DeferredPlanes)) or len(image.shape) != 3 or 0 in image.shape:
            found = f'shape {tuple(image.shape)}' if isinstance(image, Tensor) else f'a {type(image).__name__}'
            raise ValueError(
                f"{describe(index, sample)}: 'inputs' must be a (C, H, W) tensor with pixels in it, but got {found}. "
                'End the pipeline with PackDetInputs.'
            )
        if image.shape[0] != tensors[0].shape[0]:
            raise ValueError(
                f"{describe(index, sample)}: 'inputs' has {image.shape[0]} channels, but {describe(0, samples[0])} has "
                f"{tensors[0].shape[0]}. Load all images alike, as LoadImageFromFile(color_type='color') does."
            )
    return tensors


def check_targets(images: Sequence[Tensor], samples: Sequence[Any]) -> None:
    boxes: dict[int, np.ndarray] = {}
    for index, (image, sample) in enumerate(zip_strict(images, samples)):
        instances = getattr(sample, 'gt_instances', None)
        columns = {} if instances is None else fields(instances)
        problem = None
        if 'bboxes' in columns:
            rows = as_array(columns.pop('bboxes'))
            problem = _row_problem(columns, len(rows))
            if len(rows):
                boxes[index] = rows
        if 'masks' in columns:
            problem = problem or _mask_problem(columns['masks'], sample, (image.shape[1], image.shape[2]))
        if problem:
            raise ValueError(f'{describe(index, sample)} {problem}')
    # All boxes at once, since numpy takes as long over a few as over a batch's. One by one only to name the culprit.
    if len({rows.shape[1:] for rows in boxes.values()}) != 1 or _box_problem(np.concatenate(list(boxes.values()))):
        for index, rows in boxes.items():
            if problem := _box_problem(rows):
                raise ValueError(f'{describe(index, samples[index])} {problem}')


def check_prompts(samples: Sequence[Any]) -> None:
    """Refuse a label without a text. This is for training: in evaluation, a label is a class of the dataset."""
    for index, sample in enumerate(samples):
        texts = getattr(sample, 'texts', None)
        labels = None if texts is None else getattr(getattr(sample, 'gt_instances', None), 'labels', None)
        if texts is None or labels is None:
            continue
        if outside := [label for label in as_array(labels).ravel().tolist() if not 0 <= label < len(texts)]:
            raise ValueError(
                f'{describe(index, sample)} has {outside[0]} in gt_instances.labels, but only {len(texts)} texts. A '
                "label is an index into the sample's own texts: renumber the labels wherever the texts are chosen."
            )


def _row_problem(columns: dict[str, Any], count: int) -> str | None:
    for name, column in columns.items():
        if len(column) != count:
            return (
                f'has {count} boxes but {len(column)} {name}. A transform in the pipeline removed rows from one and '
                'not the other.'
            )
    return None


def _mask_problem(masks: Any, sample: Any, size: Size) -> str | None:
    if len(masks) and not is_polygons(masks):
        # Other sizes have their uses: crops of the boxes, or the original size in a test pipeline.
        found = mask_size(masks)
        if found != size and found == size[::-1] and found != tuple(getattr(sample, 'ori_shape', ())[:2]):
            return (
                f'has gt_instances.masks of {found[0]}x{found[1]} but an image of {size[0]}x{size[1]} (height x '
                'width). Check the width and height in the annotation file, and that each transform in the pipeline '
                'turns the masks with the image.'
            )
    return None


def are_sound_boxes(boxes: np.ndarray) -> bool:
    return _box_problem(boxes) is None


def _box_problem(boxes: np.ndarray) -> str | None:
    if boxes.ndim != 2 or boxes.shape[1] not in (4, 5, 8):
        return f'has gt_instances.bboxes of shape {boxes.shape}. Give (N, 4) boxes, (N, 5) rotated or (N, 8) corners.'
    good = np.isfinite(boxes)
    if boxes.shape[1] != 8:
        good[:, 2:4] &= boxes[:, 2:4] >= (boxes[:, :2] if boxes.shape[1] == 4 else 0)
    if good.all():
        return None
    row = int(np.argmin(good.all(axis=1)))
    return (
        f'has a box that is inverted or not finite: gt_instances.bboxes[{row}] is {boxes[row].tolist()}. Boxes are '
        '[x1, y1, x2, y2], or [cx, cy, w, h, angle] if rotated. Mend the annotation or the transform that made it.'
    )
