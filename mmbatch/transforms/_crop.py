"""The twin of mmdet's ``RandomCrop``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._versions import zip_strict
from ..plan import Projection
from ..registry import MODELS
from ..structures import Size
from ..targets import Border, Scene
from ._base import Transform
from ._context import Context
from ._resize import scaled
from ._twin import GEOMETRY, Twin

_CROP_TYPES = ('absolute', 'absolute_range', 'relative', 'relative_range')


@MODELS.register_module()
class RandomCrop(Transform):
    """Crop at a random place.

    Args:
        crop_size: ``(width, height)``, or a range, as ``crop_type`` says.
        crop_type: ``'absolute'``, ``'absolute_range'``, ``'relative'`` or ``'relative_range'``.
        allow_negative_crop: Accept a crop that shows no object.
        recompute_bbox: Fit the boxes to what is left of their masks.
        bbox_clip_border: Clip boxes to the crop.
    """

    twin = Twin(
        ('mmdet.RandomCrop',),
        GEOMETRY,
        writes=('homography_matrix',),
        only_moves=True,
        rejects=lambda arguments: not arguments.get('allow_negative_crop'),
    )

    def __init__(
        self,
        crop_size: Sequence[Any],
        crop_type: str = 'absolute',
        allow_negative_crop: bool = False,
        recompute_bbox: bool = False,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__()
        self.require(crop_type in _CROP_TYPES, f'crop_type must be one of {_CROP_TYPES}, but got {crop_type!r}.')
        if crop_type.startswith('relative'):
            self.require(
                len(crop_size) == 2 and 0 < min(crop_size) <= max(crop_size) <= 1,
                f'crop_size must be two shares in (0, 1], but got {crop_size}.',
            )
        else:
            crop_size = self.require_size('crop_size', crop_size)
        if crop_type == 'absolute_range':
            self.require_range('crop_size', crop_size)
        self.crop_size = tuple(crop_size)
        self.crop_type = crop_type
        self.allow_negative_crop = allow_negative_crop
        self._border = Border(clip=bbox_clip_border, refit=recompute_bbox)

    def _size(self, size: Size, rng: np.random.Generator) -> Size:
        first, second = self.crop_size
        if self.crop_type == 'absolute':
            return min(second, size[0]), min(first, size[1])
        if self.crop_type == 'absolute_range':
            height, width = rng.integers(np.minimum(size, first), np.minimum(size, second), endpoint=True).tolist()
            return height, width
        if self.crop_type == 'relative':
            return scaled(size, second, first)
        return scaled(size, rng.uniform(first, 1), rng.uniform(second, 1))  # Here mmdet reads the height first.

    def edit(self, scene: Scene, context: Context) -> Scene | None:
        size = self._size(scene.size, context.rng)
        top, left = (int(context.rng.integers(full - part + 1)) for full, part in zip_strict(scene.size, size))
        cropped = scene.moved(Projection.scaling(size, left=-left, top=-top), border=self._border)
        if self.allow_negative_crop or not cropped.targets.is_background:
            return cropped
        has_fields = any(group.columns for group in cropped.targets.annotated)  # Not if no objects are loaded at all.
        return context.reject(cropped) if has_fields else cropped
