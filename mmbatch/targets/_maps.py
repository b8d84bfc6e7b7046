"""Targets with one number for each pixel: semantic maps, and mmyolo's overlap masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from ..plan import Move, Picture, Projection, Source, Stack, Warp, compile_picture, sources
from ..render import Raster
from ..structures import Size, as_array, stride_of
from ._errors import TargetError
from ._instances import Form, Instances
from ._masks import masks_column


class SemanticMap(NamedTuple):
    """A picture of classes at the image's size. It leaves ``stride`` times smaller, as it came."""

    picture: Picture
    stride: int
    form: Form

    @classmethod
    def of(cls, classes: Any, size: Size) -> SemanticMap:
        """Copy ``(1, h, w)`` classes, for an image of ``size``."""
        array = as_array(classes)
        source = Source(torch.from_numpy(array.copy()))
        stride = stride_of(source.size, size)
        if stride is None:
            raise TargetError(
                f'has a gt_sem_seg of {source.size} for an image of {size}. Load the annotations before any step '
                'that resizes the image.'
            )
        return cls(Warp(source, Projection.resize(source.size, size), None), stride, Form(type(classes), array.dtype))

    def restore(self) -> Any:
        height, width = self.picture.size
        small = max(height // self.stride, 1), max(width // self.stride, 1)
        shrunk = Warp(self.picture, Projection.scaling(small, 1 / self.stride, 1 / self.stride), None)
        return self.form.restore(_rendered(shrunk))

    def moved(self, move: Move, fill: float | None) -> SemanticMap:
        return self._replace(picture=Warp(self.picture, move, None if fill is None else (fill,)))

    @staticmethod
    def stack(maps: Sequence[SemanticMap]) -> SemanticMap:
        return maps[0]._replace(picture=Stack(tuple(each.picture for each in maps), maps[0].picture.size))

    def detached(self) -> SemanticMap:
        """Return a map that holds no more pixels than show, for a cache."""
        held = sum(math.prod(source.size) for source in sources(self.picture))
        if held <= math.prod(self.picture.size):
            return self
        return self._replace(picture=Source(torch.from_numpy(_rendered(self.picture))))


def _rendered(picture: Picture) -> np.ndarray:
    """Return ``(C, H, W)`` classes."""
    like = next(sources(picture))
    classes = np.zeros((*picture.size, like.channels), like.dtype)
    Raster(picture.size).render(compile_picture(picture), classes, cv2.INTER_NEAREST)
    return classes.transpose(2, 0, 1)


def with_overlap_mask(group: Instances, overlap: Any, size: Size) -> Instances:
    """Give each row a mask of its own, from one in which the value ``k`` marks row ``k - 1``."""
    numbers = as_array(overlap)
    if numbers.max() > len(group) or 'masks' in group.columns:
        raise TargetError(
            f"has a gt_panoptic_seg that isn't an overlap mask of its {len(group)} instances, so transforms can't "
            'renumber it. Give masks in gt_instances.masks, and stuff in gt_sem_seg.'
        )
    rows = np.arange(1, len(group) + 1)[:, None, None]
    return group.with_masks(masks_column(numbers == rows, size, hidden=True))


def overlap_mask(masks: np.ndarray, container: type) -> Any:
    """Number ``(N, h, w)`` masks again. Small objects lie on top, as in mmyolo."""
    numbers = np.zeros((1, *masks.shape[1:]), np.uint8 if len(masks) < 256 else np.int32)
    for row in np.argsort(-masks.sum(axis=(1, 2)), kind='stable'):
        numbers[0, masks[row]] = row + 1
    return Form(container, numbers.dtype).restore(numbers)
