"""Twins of mmdet's mosaics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._versions import zip_strict
from ..plan import Projection
from ..registry import MODELS
from ..targets import LOSSLESS, Border, Scene
from ._context import Context, NextPartner
from ._detail import Detail
from ._mixing import MIXED_DATA, Mixing, as_seldom_as_stock
from ._twin import Nested, Twin


@MODELS.register_module()
class CachedMosaic(Mixing):
    """Put four images, each fitted to ``img_scale`` ``(width, height)``, around a point of a canvas twice as large.

    Args:
        img_scale: Half of the output's ``(width, height)``.
        center_ratio_range: Where the four meet, in times ``img_scale``.
        bbox_clip_border: Clip boxes to the output.
        pad_val: The colour where no image shows.
        max_cached_images: How many earlier images can be partners.
        random_pop: Make room in the cache at random, and not by age.
        prob: The probability of mixing an image.
        **cache: ``partners``, ``pre_transform`` and ``max_cached_mb``, as all mixing transforms take them.
    """

    twin = Twin(('mmdet.CachedMosaic',), MIXED_DATA)
    img_scale: tuple[int, int]
    fits_all_parts = True

    def __init__(
        self,
        img_scale: Sequence[int] = (640, 640),
        center_ratio_range: Sequence[float] = (0.5, 1.5),
        bbox_clip_border: bool = True,
        pad_val: float | Sequence[float] = 114.0,
        prob: float = 1.0,
        max_cached_images: int = 40,
        random_pop: bool = True,
        **cache: Any,
    ) -> None:
        super().__init__(max_cached_images, random_pop, prob, **cache)
        self.img_scale = self.require_size('img_scale', img_scale)
        self._size = 2 * self.img_scale[1], 2 * self.img_scale[0]
        self.center_ratio_range = self.require_range('center_ratio_range', center_ratio_range, lowest=-1)
        self.bbox_clip_border = bbox_clip_border
        self.pad_val = pad_val

    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        return arguments if cls.from_dataset else as_seldom_as_stock(arguments)

    def detail(self) -> Detail:
        return Detail(self.img_scale, exact=True, passes=self.prob < 1)

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        scenes[0].require_canvas(self._size)  # Before any part is enlarged.
        return super().forward(scenes, context)

    def mix(self, scene: Scene, partner: NextPartner, context: Context) -> Scene:
        x, y = (int(context.rng.uniform(*self.center_ratio_range) * side) for side in self.img_scale)
        parts = [scene, partner(), partner(), partner()]
        lefts = x - parts[0].size[1], x, x - parts[2].size[1], x
        tops = y - parts[0].size[0], y - parts[1].size[0], y, y
        return self._paste(parts, lefts, tops)

    def _paste(self, parts: Sequence[Scene], lefts: Sequence[int], tops: Sequence[int]) -> Scene:
        placed: list[Scene] = []
        for part, left, top in zip_strict(parts, lefts, tops):
            fill = None if placed else self.pad_val  # The others lie on the first one's canvas.
            placed.append(part.moved(Projection.scaling(self._size, left=left, top=top), fill, LOSSLESS))
        return Scene.cat(placed).trimmed(Border(self.bbox_clip_border))


@MODELS.register_module()
class Mosaic(CachedMosaic):
    """:class:`CachedMosaic` with partners as they were loaded, whatever transforms come before it.

    Args:
        img_scale: Half of the output's ``(width, height)``. The others are :class:`CachedMosaic`'s too.
    """

    twin = Twin(('mmdet.Mosaic',), MIXED_DATA)

    from_dataset = True
