"""A drop-in for mmyolo's ``yolov5_collate`` and YOLO-World's ``yolow_collate``."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.dataset import COLLATE_FUNCTIONS
from torch import Tensor

from .._versions import zip_strict
from ..structures import FlatMasks, check_prompts, check_targets, describe, flatten
from ..transport import Spec, allocate, small
from ._samples import read_samples, write_pixels


@COLLATE_FUNCTIONS.register_module()
def flat_collate(
    data_batch: Sequence[Mapping[str, Any]], use_ms_training: bool = False, *, _scope_: str | None = None
) -> dict[str, Any]:
    """Collate samples into the flat dict that mmyolo's and YOLO-World's heads train on.

    Args:
        data_batch: Dicts of ``inputs``, a ``(C, H, W)`` tensor, and ``data_samples``.
        use_ms_training: Return the images as a list, so that their sizes may differ.
        _scope_: Ignored. mmengine adds it to configs that are inherited from a package.

    Returns:
        ``inputs``, and ``data_samples``: a dict of ``bboxes_labels``, float32 ``[image, label, x1, y1, x2, y2]`` rows,
        and, where the samples have them, ``masks``, ``keypoints``, ``keypoints_visible``, ``texts``, ``is_detection``
        and the other fields of ``gt_instances``.
    """
    images, rest = read_samples(data_batch)
    samples = rest.pop('data_samples', [None] * len(images))
    check_targets(images, samples)
    check_prompts(samples)
    sizes = [(image.shape[1], image.shape[2]) for image in images]
    specs: list[Spec] = [(image.shape, image.dtype) for image in images]
    if not use_ms_training:
        for index, size in enumerate(sizes):
            if size != sizes[0]:
                raise ValueError(
                    f'{describe(index, samples[index])} is {size[0]}x{size[1]}, but {describe(0, samples[0])} is '
                    f'{sizes[0][0]}x{sizes[0][1]} (height x width), so they cannot be stacked. Resize or pad them in '
                    'the pipeline, or set use_ms_training=True in collate_fn.'
                )
        specs = [((len(images), *images[0].shape), functools.reduce(torch.promote_types, {i.dtype for i in images}))]

    targets = {key: small(value) if isinstance(value, Tensor) else value for key, value in flatten(samples).items()}
    masks = FlatMasks.of(samples, sizes, (max(size[0] for size in sizes), max(size[1] for size in sizes)))
    buffers = allocate(specs if masks is None else [*specs, (masks.shape, masks.dtype)])
    if masks is not None:
        targets['masks'] = masks.write(buffers.pop())
    inputs = buffers if use_ms_training else buffers[0]
    for out, image in zip_strict(inputs, images):
        write_pixels(out, image)
    return {'inputs': inputs, 'data_samples': targets, **rest}
