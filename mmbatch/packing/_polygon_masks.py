"""mmyolo's ``Polygon2Mask``, without a canvas for each polygon."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch

from ..registry import TRANSFORMS
from ..structures import EMPTY_PATCH, CroppedMasks, Patch, Size, is_polygons


@TRANSFORMS.register_module()
class Polygon2Mask:
    """mmyolo's ``Polygon2Mask`` with ``coco_style=False``, which fills and shrinks only a window around each polygon.

    Args:
        downsample_ratio: How many times smaller than the image the masks are.
        mask_overlap: Give one overlap mask in ``gt_panoptic_seg``, with the rows sorted by area and the smallest on
            top. Otherwise ``gt_masks`` becomes a uint8 tensor.
    """

    def __init__(self, downsample_ratio: int = 4, mask_overlap: bool = True) -> None:
        if not (isinstance(downsample_ratio, int) and downsample_ratio > 0):
            raise ValueError(
                f'mmbatch.Polygon2Mask: downsample_ratio must be a positive whole number, but got {downsample_ratio!r}.'
            )
        self.downsample_ratio = downsample_ratio
        self.mask_overlap = mask_overlap

    def __repr__(self) -> str:
        return f'Polygon2Mask(downsample_ratio={self.downsample_ratio}, mask_overlap={self.mask_overlap})'

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        polygons: Any = results.pop('gt_masks', None)
        if not is_polygons(polygons):
            raise ValueError(
                f"{results.get('img_path')} has no polygons in 'gt_masks' for mmbatch.Polygon2Mask. Set with_mask=True "
                'and poly2mask=False in LoadAnnotations.'
            )
        size = polygons.height, polygons.width
        small = polygons.height // self.downsample_ratio, polygons.width // self.downsample_ratio
        patches = [_filled(rings, size, self.downsample_ratio) for rings in polygons.masks]
        if not self.mask_overlap:
            results['gt_masks'] = CroppedMasks(patches, small, np.dtype(np.uint8), torch.Tensor).restore()
            return results

        order = _largest_first(patches)
        for key in ('gt_bboxes', 'gt_bboxes_labels', 'gt_ignore_flags'):
            if key in results:
                results[key] = results[key][order]
        numbers = Patch(np.zeros(small, np.uint8 if len(patches) < 256 else np.int32))
        for number, row in enumerate(order.tolist(), start=1):
            patch = patches[row]
            numbers.within(patch.box)[patch.pixels.view(bool)] = number
        results['gt_panoptic_seg'] = torch.from_numpy(numbers.pixels[None])
        return results


def _filled(rings: Sequence[np.ndarray], size: Size, stride: int) -> Patch:
    """Fill the rings of a mask as one, at the image's ``size``, and shrink the result by ``stride``."""
    points = np.concatenate(rings).astype(np.int32).reshape(-1, 2)
    height, width = size
    x, y, points_width, points_height = cv2.boundingRect(points)
    left, right, columns = _window(x, x + points_width, width, stride)
    top, bottom, rows = _window(y, y + points_height, height, stride)
    if rows <= 0 or columns <= 0:
        return EMPTY_PATCH
    pixels = np.zeros((bottom - top, right - left), np.uint8)
    cv2.fillPoly(pixels, [points - np.array([left, top], np.int32)], (1,))
    return Patch(cv2.resize(pixels, (columns, rows)), top // stride, left // stride)


def _window(start: int, stop: int, side: int, stride: int) -> tuple[int, int, int]:
    """Along one side of the image, widen a range to whole pixels of the mask. Return it, and how many those are."""
    if side % stride:  # No window shrinks by the same factor as the whole side.
        return 0, side, side // stride
    first = max(start, 0) // stride
    last = (min(stop, side) - 1) // stride
    return first * stride, (last + 1) * stride, last + 1 - first


def _largest_first(patches: Sequence[Patch]) -> np.ndarray:
    """Masks without a pixel come before all others, as in mmyolo."""
    areas = np.array([np.count_nonzero(patch.pixels) for patch in patches], np.uint64)
    return np.argsort(-areas)
