"""The way in that ``packed_collate`` and ``flat_collate`` share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..structures import DeferredPlanes, check_batch_size, check_images, describe, peek


def read_samples(data_batch: Sequence[Mapping[str, Any]]) -> tuple[list[Any], dict[str, list[Any]]]:
    """Return the checked images, and a list of values for each other key.

    An image is a tensor, or ``DeferredPlanes`` for :func:`write_pixels` to render.
    """
    if not data_batch:
        raise ValueError('The batch has no samples. Check the batch sampler.')
    for index, item in enumerate(data_batch):
        if not isinstance(item, Mapping) or 'inputs' not in item:
            found = f'the keys {list(item)}' if isinstance(item, Mapping) else f'a {type(item).__name__}'
            raise ValueError(
                f"sample {index} must be a dict of 'inputs' and 'data_samples', but got {found}. End the pipeline with "
                'PackDetInputs. For (image, target) pairs, use padded_collate or typed_collate.'
            )
        if item.keys() != data_batch[0].keys():
            raise ValueError(
                f'{describe(index, item.get("data_samples"))} has the keys {list(item)}, but sample 0 has '
                f'{list(data_batch[0])}. End the pipelines of all datasets with the same packing step.'
            )
    rest = {key: [item[key] for item in data_batch] for key in data_batch[0] if key != 'inputs'}
    samples = rest.get('data_samples', [None] * len(data_batch))
    images = [peek(item, 'inputs') for item in data_batch]
    check_batch_size([getattr(image, 'shape', ()) for image in images], lambda index: describe(index, samples[index]))
    return check_images(images, samples), rest


def write_pixels(out: Tensor, image: Tensor | DeferredPlanes) -> None:
    """Like ``out.copy_(image)``."""
    if isinstance(image, DeferredPlanes):
        if out.dtype == image.dtype:
            image.write(out.numpy())
        else:
            out.copy_(image.make())
    elif out.dtype == image.dtype == torch.uint8 and image.is_cpu and out.stride() == image.stride():
        np.copyto(out.numpy(), image.numpy())  # It calls memcpy, which takes a third less time.
    else:
        out.copy_(image)
