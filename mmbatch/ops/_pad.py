"""Padding of ragged images to one size, in a form that exporters and compilers can follow."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def pad_images(images: Sequence[Tensor], block_size: int | None = None) -> tuple[Tensor, Tensor]:
    """Pad ``(C, H_i, W_i)`` images with zeros, below and to the right, and stack them.

    The common size is the largest height and width, each rounded up to a multiple of ``block_size``. It stays
    dynamic in ONNX and under ``torch.compile``. The number of images is fixed in an export.

    Returns:
        The ``(B, C, H, W)`` images, and a bool ``(B, H, W)`` mask that is True on all padding.
    """
    height, width = padded_size(images, block_size)
    padded = []
    masks = []
    for image in images:
        padded.append(F.pad(image, (0, width - image.shape[2], 0, height - image.shape[1])))
        below = torch.arange(height, device=image.device) >= image.shape[1]
        right = torch.arange(width, device=image.device) >= image.shape[2]
        masks.append(below[:, None] | right)
    return torch.stack(padded), torch.stack(masks)


def check_block_size(block_size: int | None) -> None:
    if block_size is None:
        return
    is_whole = isinstance(block_size, (int, Integral)) and not isinstance(block_size, bool)
    if not is_whole or block_size < 1:
        raise ValueError(f'block_size must be a positive integer, or None for no rounding, but got {block_size!r}.')


def padded_size(images: Sequence[Tensor], block_size: int | None) -> tuple[int, int]:
    """Check that the images can share a tensor, and return its height and width."""
    check_block_size(block_size)
    if len(images) == 0:
        raise ValueError('There are no images to pad.')
    for index, image in enumerate(images):
        if not isinstance(image, Tensor):
            raise TypeError(
                f'The image of sample {index} is a {type(image).__name__}. Convert it to a (C, H, W) tensor, '
                'for example with torchvision.transforms.v2.ToImage().'
            )
        if image.ndim != 3:
            raise ValueError(f'The image of sample {index} must be (C, H, W), but is {tuple(image.shape)}.')
        first = images[0]
        if image.shape[0] != first.shape[0] or image.dtype != first.dtype or image.device != first.device:
            raise ValueError(
                f'The image of sample {index} is {_describe(image)}, but that of sample 0 is {_describe(first)}. '
                'Give them the same channels, dtype and device, with the channels first.'
            )
    block = block_size or 1
    height = functools.reduce(_larger, [image.shape[1] for image in images])
    width = functools.reduce(_larger, [image.shape[2] for image in images])
    return (height + block - 1) // block * block, (width + block - 1) // block * block


def _describe(image: Tensor) -> str:
    return f'{tuple(image.shape)} {image.dtype} on {image.device}'


def _larger(a: Any, b: Any) -> Any:
    # Python's max would fix in the graph which image is the largest. The TorchScript tracer's sizes are tensors.
    return torch.maximum(a, b) if isinstance(a, Tensor) else torch.sym_max(a, b)
