"""Bring masks that are a few rows or columns off to the size of their image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._utils import InputError

_ROUNDING_PIXELS = 2
_ROUNDING_SHARE = 0.1


def fit_masks(masks: Tensor, size: Sequence[int], name: str = 'an image') -> Tensor:
    """Stretch ``(N, h, w)`` masks to ``size``, which begins with the height and width of their image.

    RTMDet-Ins swaps its two scale factors, so the masks of a 1500 x 1000 photo come out 1499 wide. Masks of the right
    size are returned as they are.

    Args:
        name: What an error calls the image.

    Raises:
        InputError: If rounding can't explain the difference.
    """
    height, width = size[:2]
    if not len(masks):
        return masks.new_zeros((0, height, width))
    _, mask_height, mask_width = masks.shape
    for axis, has, wanted in ((1, mask_height, height), (2, mask_width, width)):
        if has == wanted:
            continue
        if not has or abs(has - wanted) > max(_ROUNDING_PIXELS, _ROUNDING_SHARE * wanted):
            raise InputError(
                f'{name} is {width} x {height} pixels, but has a mask of {mask_width} x {mask_height}. Masks must have '
                'the size of their image.'
            )
        centres = 2 * torch.arange(wanted, device=masks.device) + 1
        masks = masks.index_select(axis, centres * has // (2 * wanted))
    return masks


def fit_predicted_masks(model: torch.nn.Module, inputs: Any, outputs: Any) -> None:
    """Fit a detector's predicted masks to their images, in place.

    As a forward hook, it serves every metric, the visualiser and saved predictions alike.
    """
    if not isinstance(outputs, list):
        return
    for sample in outputs:
        found: Any = getattr(sample, 'pred_instances', None)
        masks = getattr(found, 'masks', None)
        if isinstance(masks, Tensor) and masks.ndim == 3 and 'ori_shape' in sample:
            found.masks = fit_masks(masks, sample.ori_shape, sample.get('img_path') or 'an image')
