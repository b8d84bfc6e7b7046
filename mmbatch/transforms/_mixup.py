"""Twins of mmdet's mixups."""

from __future__ import annotations

from collections.abc import Sequence

from ..plan import Projection
from ..registry import MODELS
from ..targets import Border, Scene
from ._context import Context
from ._mixing import MIXED_DATA, Mixing
from ._twin import Twin


@MODELS.register_module()
class CachedMixUp(Mixing):
    """Blend in another image: fitted to ``img_scale`` ``(width, height)``, scaled by a ratio, flipped and cropped.

    As in mmdet, the partner is flipped with probability ``1 - flip_ratio``.
    """

    twin = Twin(('mmdet.CachedMixUp',), MIXED_DATA)

    def __init__(
        self,
        img_scale: Sequence[int] = (640, 640),
        ratio_range: Sequence[float] = (0.5, 1.5),
        flip_ratio: float = 0.5,
        pad_val: float | Sequence[float] = 114.0,
        max_iters: int = 15,
        bbox_clip_border: bool = True,
        max_cached_images: int = 20,
        random_pop: bool = True,
        prob: float = 1.0,
    ) -> None:
        super().__init__(max_cached_images, random_pop, prob)
        self.img_scale = self.require_size('img_scale', img_scale)
        self.ratio_range = self.require_range('ratio_range', ratio_range)
        self.flip_ratio = self.require_probability('flip_ratio', flip_ratio)
        self.pad_val, self.max_iters, self.bbox_clip_border = pad_val, max_iters, bbox_clip_border

    def mix(self, scene: Scene, partners: Sequence[Scene], context: Context) -> Scene:
        rng = context.rng
        tries = (partners[int(rng.integers(len(partners)))] for _ in range(self.max_iters))
        partner = next((other for other in tries if not other.targets.is_background), None)
        if partner is None:
            return scene
        ratio, flip = rng.uniform(*self.ratio_range), rng.random() >= self.flip_ratio
        width, height = self.img_scale
        scale = min(height / partner.size[0], width / partner.size[1]) * ratio
        size = int(height * ratio), int(width * ratio)
        top, left = (int(rng.integers(max(full - own, 1))) for full, own in zip(size, scene.size, strict=True))
        if not (scale == 1 and size == partner.size == scene.size):
            fit = Projection.scaling(size, scale, scale)
            partner = partner.moved(fit, self.pad_val, Border(self.bbox_clip_border, drop=False))
        place = Projection.scaling(scene.size, -1 if flip else 1, 1, size[1] * flip - left, -top)
        return Scene.cat([scene, partner.moved(place, self.pad_val, Border(self.bbox_clip_border))], blend=True)


@MODELS.register_module()
class MixUp(CachedMixUp):
    """:class:`CachedMixUp` with a partner as it was loaded, whatever transforms come before it."""

    twin = Twin(('mmdet.MixUp',), MIXED_DATA)

    from_dataset = True
