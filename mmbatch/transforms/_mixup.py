"""Twins of mmdet's mixups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..plan import Projection
from ..registry import MODELS
from ..targets import Border, Scene
from ._context import Context, NextPartner
from ._mixing import MIXED_DATA, Mixing
from ._twin import Data, Twin

_DIFFERS_WITH = MIXED_DATA | Data.OTHER_PIXELS
"""mmdet's mixups give uint8 whatever they get, and the steps after them rely on it."""


@MODELS.register_module()
class CachedMixUp(Mixing):
    """Blend in another image: fitted to ``img_scale`` ``(width, height)``, scaled by a ratio, flipped and cropped.

    Args:
        img_scale: The ``(width, height)`` that the partner is fitted to.
        ratio_range: By how much it is scaled after that.
        flip_ratio: As in mmdet, the probability that the partner is *not* flipped.
        pad_val: The colour around the partner.
        max_iters: How many partners to try for one with objects. If none has any, the image stays as it is.
        bbox_clip_border: Clip the partner's boxes to the output.
        max_cached_images: How many earlier images can be partners.
        random_pop: Make room in the cache at random, and not by age.
        prob: The probability of mixing an image.
        **cache: ``partners``, ``pre_transform`` and ``max_cached_mb``, as all mixing transforms take them.
    """

    twin = Twin(('mmdet.CachedMixUp',), _DIFFERS_WITH)
    img_scale: tuple[int, int]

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
        **cache: Any,
    ) -> None:
        super().__init__(max_cached_images, random_pop, prob, **cache)
        self.img_scale = self.require_size('img_scale', img_scale)
        self.ratio_range = self.require_range('ratio_range', ratio_range)
        self.flip_ratio = self.require_probability('flip_ratio', flip_ratio)
        self.pad_val = pad_val
        self.max_iters = max_iters
        self.bbox_clip_border = bbox_clip_border

    def mix(self, scene: Scene, partner: NextPartner, context: Context) -> Scene:
        tries = (partner() for _ in range(self.max_iters))
        other = next((other for other in tries if not other.targets.is_background), None)
        if other is None:
            return scene

        ratio = context.rng.uniform(*self.ratio_range)
        flips = context.rng.random() >= self.flip_ratio
        height = int(self.img_scale[1] * ratio)
        width = int(self.img_scale[0] * ratio)
        top = int(context.rng.integers(max(height - scene.size[0], 1)))
        left = int(context.rng.integers(max(width - scene.size[1], 1)))

        if ratio != 1 or not (height, width) == other.size == scene.size:
            scaling = Projection.scaling((height, width), ratio, ratio)
            other = other.moved(scaling, self.pad_val, Border(self.bbox_clip_border, drop=False))
        if flips:
            place = Projection.scaling(scene.size, x=-1, left=width - left, top=-top)
        else:
            place = Projection.scaling(scene.size, left=-left, top=-top)
        return Scene.cat([scene, other.moved(place, self.pad_val, Border(self.bbox_clip_border))], weight=0.5)


@MODELS.register_module()
class MixUp(CachedMixUp):
    """:class:`CachedMixUp` with a partner as it was loaded, whatever transforms come before it.

    Args:
        img_scale: The ``(width, height)`` that the partner is fitted to. The others are :class:`CachedMixUp`'s too.
    """

    twin = Twin(('mmdet.MixUp',), _DIFFERS_WITH)

    from_dataset = True
