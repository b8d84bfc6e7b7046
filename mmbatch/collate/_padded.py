"""``padded_collate``, which pads images of unequal size into one tensor, for DETR-style models."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine.dataset import COLLATE_FUNCTIONS
from torch import Tensor

from .._utils import is_plain_data, zip_strict
from ..ops import check_block_size, pad_images, padded_size
from ..structures import PaddedImages, check_batch_size
from ._transport import allocate, parcel


@COLLATE_FUNCTIONS.register_module()
def padded_collate(
    data_batch: Sequence[Sequence[Any]], block_size: int | None = None, *, _scope_: str | None = None
) -> tuple[Any, ...]:
    """Turn ``(image, target)`` pairs into ``(PaddedImages, targets)``.

    Args:
        data_batch: Tuples of one length, each a ``(C, H, W)`` tensor and then anything at all, or nothing. Each further
            column, such as the targets or the paths, arrives as it is, in a tuple.
        block_size: The batch's largest height and width are rounded up to a multiple of this.
        _scope_: Ignored. mmengine adds it to an inherited config.
    """
    for index, sample in enumerate(data_batch):
        if not isinstance(sample, (tuple, list)) or not sample or len(sample) != len(data_batch[0]):
            size = f' of {len(sample)}' if isinstance(sample, (tuple, list)) else ''
            raise TypeError(
                f'padded_collate takes (image, ...) tuples of one length, but sample {index} is a '
                f"{type(sample).__name__}{size}. Return such tuples, or use packed_collate for mmdet's samples."
            )
    images = _pad([sample[0] for sample in data_batch], block_size)
    columns = zip_strict(*(sample[1:] for sample in data_batch))
    return (images, *map(parcel, columns))


def make_padded_collate(block_size: int | None = None) -> Callable[..., tuple[Any, ...]]:
    """Return :func:`padded_collate` for one block size. It can be pickled for spawn workers."""
    check_block_size(block_size)
    return functools.partial(padded_collate, block_size=block_size)


def _pad(images: list[Tensor], block_size: int | None) -> PaddedImages:
    """Do what ``pad_images`` does, but write each pixel once, and into the buffer that crosses."""
    size = padded_size(images, block_size)
    check_batch_size([image.shape for image in images], 'sample {}'.format, size)
    images = [image.as_subclass(Tensor) for image in images]
    no_padding = all(image.shape[1:] == size for image in images)
    if not all(map(is_plain_data, images)):
        return PaddedImages(*pad_images(images, block_size), no_padding)
    count = len(images)
    channels = len(images[0])
    tensors, masks = allocate([((count, channels, *size), images[0].dtype), ((count, *size), torch.bool)])
    for image, tensor, mask in zip_strict(images, tensors, masks):
        _, height, width = image.shape
        for out, content, padding in ((tensor, image, 0), (mask, False, True)):
            out[..., :height, :width] = content
            out[..., :height, width:] = padding
            out[..., height:, :] = padding
    return PaddedImages(tensors, masks, no_padding)
