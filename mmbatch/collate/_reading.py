"""Read the output of any collate as images and samples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..structures import Batch, SampleTable, check_images, check_prompts, check_targets, unflatten
from ..transport import send, send_all


def read_batch(data: Any, device: torch.device, training: bool, output: str) -> tuple[list[Tensor], Any]:
    """Return ``(C, H, W)`` images on ``device``, and the samples if there are any: a list or a ``SampleTable``."""
    packed = isinstance(data, Batch) and data.is_packed  # Then the collate has checked it, and it moves as a whole.
    if packed:
        data = data.unpack(device)
    if (
        not isinstance(data, Mapping)
        or not isinstance(data.get('inputs'), (Tensor, list, tuple))
        or not len(data['inputs'])
    ):
        raise TypeError(
            f"BatchPreprocessor needs a batch of 'inputs' and 'data_samples', but got a {type(data).__name__} without "
            "images. Set train_dataloader.collate_fn=dict(type='packed_collate'), and leave the other loaders' unset."
        )
    inputs = data['inputs']
    samples = data.get('data_samples')
    if isinstance(samples, SampleTable):
        return inputs, samples
    if isinstance(inputs, Tensor):
        inputs = send(inputs, device)
    if isinstance(samples, Mapping):
        if not training or 'bboxes_labels' not in samples:
            raise ValueError(
                "A flat batch must have 'bboxes_labels', and is for training only, since it lacks the metainfo that "
                'predictions need. Remove collate_fn from val_dataloader and test_dataloader. For training, set '
                "collate_fn=dict(type='packed_collate')."
            )
        samples = unflatten(samples, [tuple(image.shape[-2:]) for image in inputs], _sample_type(output))
    if samples is not None and len(samples) != len(inputs):
        raise ValueError(f"The batch has {len(inputs)} 'inputs' but {len(samples)} 'data_samples'. Check collate_fn.")
    if not packed:
        inputs = check_images(list(inputs), samples or [None] * len(inputs))
        if training and samples is not None:
            check_targets(inputs, samples)
    if training and samples is not None:
        check_prompts(samples)
    return inputs if packed else send_all(inputs, device), samples


def _sample_type(output: str) -> type[BaseDataElement]:
    if output == 'flat':
        return BaseDataElement
    from mmdet.structures import DetDataSample

    return DetDataSample
