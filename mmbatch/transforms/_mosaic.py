"""Twins of mmdet's mosaics."""

from __future__ import annotations

from collections.abc import Sequence

from ..plan import Projection
from ..registry import MODELS
from ..targets import Border, Scene
from ._context import Context
from ._mixing import MIXED_DATA, Mixing
from ._twin import Twin


@MODELS.register_module()
class CachedMosaic(Mixing):
    """Put four images, each fitted to ``img_scale`` ``(width, height)``, around a point of a canvas twice as large."""

    twin = Twin(('mmdet.CachedMosaic',), MIXED_DATA)

    def __init__(
        self,
        img_scale: Sequence[int] = (640, 640),
        center_ratio_range: Sequence[float] = (0.5, 1.5),
        bbox_clip_border: bool = True,
        pad_val: float | Sequence[float] = 114.0,
        prob: float = 1.0,
        max_cached_images: int = 40,
        random_pop: bool = True,
    ) -> None:
        super().__init__(max_cached_images, random_pop, prob)
        self.img_scale = self.require_size('img_scale', img_scale)
        self.center_ratio_range = self.require_range('center_ratio_range', center_ratio_range, lowest=-1)
        self.bbox_clip_border, self.pad_val = bbox_clip_border, pad_val

    def mix(self, scene: Scene, partners: Sequence[Scene], context: Context) -> Scene:
        width, height = self.img_scale
        x, y = (int(context.rng.uniform(*self.center_ratio_range) * side) for side in self.img_scale)
        parts = [scene, *(partners[index] for index in context.rng.integers(len(partners), size=3))]
        placed = []
        for quarter, part in enumerate(parts):
            part_height, part_width = part.size
            scale = min(height / part_height, width / part_width)
            left = x if quarter % 2 else x - int(part_width * scale)
            top = y if quarter // 2 else y - int(part_height * scale)
            move = Projection.scaling((2 * height, 2 * width), scale, scale, left, top)
            placed.append(part.moved(move, None if quarter else self.pad_val, Border(self.bbox_clip_border)))
        return Scene.cat(placed, blend=False)


@MODELS.register_module()
class Mosaic(CachedMosaic):
    """:class:`CachedMosaic` with partners as they were loaded, whatever transforms come before it."""

    twin = Twin(('mmdet.Mosaic',), MIXED_DATA)

    from_dataset = True
