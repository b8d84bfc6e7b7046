"""The ``masks`` of the flat dict that mmyolo's heads train on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._elements import Size, describe, of_all, stride_of
from ._masks import CroppedMasks
from ._patch import EMPTY_PATCH, Patch


@dataclass(frozen=True)
class FlatMasks:
    """All masks of a batch: bool ``(N, h, w)``, or mmyolo's overlap masks as ``(B, h, w)`` row numbers.

    Nothing is copied until they are written or pickled, so a worker may make them and send them on as bits.
    """

    cropped: CroppedMasks

    @classmethod
    def of(cls, samples: Sequence[Any], sizes: Sequence[Size], canvas: Size) -> FlatMasks | None:
        """Gather the masks of images of ``sizes``. They are padded at the bottom and right, to cover ``canvas``."""
        fix = 'Load masks for every image, with no rows where there are no objects.'
        parts = [getattr(getattr(sample, 'gt_panoptic_seg', None), 'pan_seg', None) for sample in samples]
        overlap = of_all(samples, parts, 'gt_panoptic_seg', fix)
        if not overlap:
            parts = [getattr(sample.gt_instances, 'masks', None) for sample in samples]
            if not of_all(samples, parts, 'gt_instances.masks', fix):
                return None
        counts = [len(sample.gt_instances.labels) for sample in samples]
        return cls.join(parts, counts, sizes, canvas, overlap, lambda index: describe(index, samples[index]))

    @classmethod
    def join(
        cls,
        parts: Sequence[Any],
        counts: Sequence[int],
        sizes: Sequence[Size],
        canvas: Size,
        overlap: bool,
        name: Callable[[int], str],
    ) -> FlatMasks:
        """Join the masks of each image.

        Args:
            parts: The masks of each image, in any container.
            counts: How many objects each image has.
            sizes: The size of each image.
            canvas: The size of the batch, which the masks are padded to cover.
            overlap: Whether each part is one overlap mask, and not a mask for each object.
            name: Names the image at an index, for an error.
        """
        parts = [CroppedMasks.of(part, copy=False) for part in parts]
        height, width = size = _common_size(parts, counts, sizes, canvas, name)
        patches: list[Patch] = []
        for part in parts:
            fits = part.size[0] <= height and part.size[1] <= width  # Only that of an image without objects may not.
            patches += part.patches if fits else [EMPTY_PATCH] * len(part)
        dtype = functools.reduce(np.promote_types, [part.dtype for part in parts]) if overlap else np.dtype(bool)
        return cls(CroppedMasks(patches, size, dtype, Tensor))

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = self.cropped.size
        return len(self.cropped), height, width

    @property
    def dtype(self) -> torch.dtype:
        return torch.from_numpy(np.empty(0, self.cropped.dtype)).dtype

    def write(self, out: Tensor) -> Tensor:
        """Overwrite ``out``, a CPU tensor of ``shape`` and ``dtype``, and return it."""
        self.cropped.write(out.numpy())
        return out


def _common_size(
    parts: Sequence[CroppedMasks],
    counts: Sequence[int],
    sizes: Sequence[Size],
    canvas: Size,
    name: Callable[[int], str],
) -> Size:
    # Pipelines don't always resize the masks of an image without objects, so those have no say.
    with_objects = [index for index, count in enumerate(counts) if count]
    own_sizes = {parts[index].size for index in with_objects}
    strides = {stride_of(parts[index].size, sizes[index]) for index in with_objects}
    if len(own_sizes) == 1 and (None in strides or len(strides) > 1):
        return own_sizes.pop()  # They are no maps of the images, but crops of the boxes, for example.

    first = with_objects[0] if with_objects else 0
    stride = stride_of(parts[first].size, sizes[first]) or 1
    for index in with_objects:
        if stride_of(parts[index].size, sizes[index]) != stride:
            raise ValueError(
                f'{name(index)} has masks of {parts[index].size} for an image of {sizes[index]}. All masks of a batch '
                'must have one size, or be downsampled from their images by one factor.'
            )
    heights, widths = zip((canvas[0] // stride, canvas[1] // stride), *own_sizes)
    return max(heights), max(widths)
