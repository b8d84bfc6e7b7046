"""Twins of mmyolo's and YOLO-World's mosaics and mixups. Any of them joins the ``texts`` of its parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._utils import zip_strict
from ..lazy.targets import LazySample
from ..registry import MODELS
from ._base import Context, Data, Nested, NextPartner, Twin
from ._mixing import CachedMixUp, CachedMosaic, Mixing, as_seldom_as_stock

_LEFT_BEHIND = Data.SEMANTIC_MAPS | Data.PROPOSALS | Data.OTHER_TARGET_TYPES
_IN_PLACE_OF_A_DATASET = 64


def _cache_size(asked: int | None, use_cached: bool, stock_default: int) -> int:
    return asked if asked is not None else stock_default if use_cached else _IN_PLACE_OF_A_DATASET


class _FromMMYOLO(Mixing):
    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        return as_seldom_as_stock(arguments) if arguments.get('use_cached') else arguments


@MODELS.register_module()
class YOLOMosaic(_FromMMYOLO, CachedMosaic):
    """Twin of mmyolo's ``Mosaic`` and YOLO-World's ``MultiModalMosaic``: four images around a point.

    Args:
        img_scale: Half of the output's ``(width, height)``.
        center_ratio_range: Where the four meet, in times ``img_scale``.
        bbox_clip_border: Clip boxes to the output.
        pad_val: The colour where no image shows.
        pre_transform: The stock steps that load a partner.
        prob: The probability of mixing an image.
        use_cached: Take partners from a cache of earlier images, and not from the dataset.
        max_cached_images: How many earlier images can be partners.
        random_pop: Make room in the cache at random, and not by age.
        max_refetch: Has no effect.
        **cache: ``partners`` and ``max_cached_mb``, as for ``CachedMosaic``.
    """

    replaces = Twin(('mmyolo.Mosaic', 'yolo_world.MultiModalMosaic'), _LEFT_BEHIND)

    def __init__(
        self,
        img_scale: Sequence[int] = (640, 640),
        center_ratio_range: Sequence[float] = (0.5, 1.5),
        bbox_clip_border: bool = True,
        pad_val: float | Sequence[float] = 114.0,
        pre_transform: Sequence[Any] | None = None,
        prob: float = 1.0,
        use_cached: bool = False,
        max_cached_images: int | None = None,
        random_pop: bool = True,
        max_refetch: int = 15,
        **cache: Any,
    ) -> None:
        count = _cache_size(max_cached_images, use_cached, 40)
        cache['pre_transform'] = pre_transform
        super().__init__(img_scale, center_ratio_range, bbox_clip_border, pad_val, prob, count, random_pop, **cache)
        self.original_caches = use_cached


@MODELS.register_module()
class YOLOMosaic9(_FromMMYOLO, CachedMosaic):
    """Twin of mmyolo's ``Mosaic9`` and YOLO-World's ``MultiModalMosaic9``: eight images around one, cropped at random.

    Args:
        img_scale: Half of the output's ``(width, height)``.
        bbox_clip_border: Clip boxes to the output.
        pad_val: The colour where no image shows.
        pre_transform: The stock steps that load a partner.
        prob: The probability of mixing an image.
        use_cached: Take partners from a cache of earlier images, and not from the dataset.
        max_cached_images: How many earlier images can be partners.
        random_pop: Make room in the cache at random, and not by age.
        max_refetch: Has no effect.
        **cache: ``partners`` and ``max_cached_mb``, as for ``CachedMosaic``.
    """

    replaces = Twin(('mmyolo.Mosaic9', 'yolo_world.MultiModalMosaic9'), _LEFT_BEHIND | Data.KEYPOINTS)

    def __init__(
        self,
        img_scale: Sequence[int] = (640, 640),
        bbox_clip_border: bool = True,
        pad_val: float | Sequence[float] = 114.0,
        pre_transform: Sequence[Any] | None = None,
        prob: float = 1.0,
        use_cached: bool = False,
        max_cached_images: int | None = None,
        random_pop: bool = True,
        max_refetch: int = 15,
        **cache: Any,
    ) -> None:
        count = _cache_size(max_cached_images, use_cached, 50)
        cache['pre_transform'] = pre_transform
        super().__init__(img_scale, (1, 1), bbox_clip_border, pad_val, prob, count, random_pop, **cache)
        self.original_caches = use_cached

    def mix(self, sample: LazySample, partner: NextPartner, context: Context) -> LazySample:
        parts = [sample, *(partner() for _ in range(8))]
        h, w = zip_strict(*(part.size for part in parts))
        # Clockwise from the top, measured from the corner of the first. Each leans on it, or on the one before.
        lefts = 0, 0, w[1], w[0], w[0], w[0] - w[5], w[0] - w[5] - w[6], -w[7], -w[8]
        tops = 0, -h[1], -h[2], 0, h[3], h[0], h[0], h[0] - h[7], h[0] - h[7] - h[8]
        x, y = (side - int(context.rng.uniform(0, side)) for side in self.img_scale)
        return self._paste(parts, [x + left for left in lefts], [y + top for top in tops])


@MODELS.register_module()
class YOLOv5MixUp(_FromMMYOLO):
    """Twin of mmyolo's and of YOLO-World's ``YOLOv5MultiModalMixUp``: blend in another image of the same size.

    Args:
        alpha: With ``beta``, the Beta distribution of the image's own share.
        beta: See ``alpha``.
        pre_transform: The stock steps that load a partner.
        prob: The probability of mixing an image.
        use_cached: Take partners from a cache of earlier images, and not from the dataset.
        max_cached_images: How many earlier images can be partners.
        random_pop: Make room in the cache at random, and not by age.
        max_refetch: Has no effect.
        **cache: ``partners`` and ``max_cached_mb``, as for ``CachedMosaic``.
    """

    replaces = Twin(
        ('mmyolo.YOLOv5MixUp', 'yolo_world.YOLOv5MultiModalMixUp'), _LEFT_BEHIND | Data.KEYPOINTS | Data.OTHER_PIXELS
    )
    mixes_with_itself = False  # That would only list each object twice.

    def __init__(
        self,
        alpha: float = 32.0,
        beta: float = 32.0,
        pre_transform: Sequence[Any] | None = None,
        prob: float = 1.0,
        use_cached: bool = False,
        max_cached_images: int | None = None,
        random_pop: bool = True,
        max_refetch: int = 15,
        **cache: Any,
    ) -> None:
        count = _cache_size(max_cached_images, use_cached, 20)
        super().__init__(count, random_pop, prob, pre_transform=pre_transform, **cache)
        self.original_caches = use_cached
        self.require(alpha > 0 and beta > 0, f'alpha and beta must be positive, but got {alpha} and {beta}.')
        self.alpha = alpha
        self.beta = beta

    def mix(self, sample: LazySample, partner: NextPartner, context: Context) -> LazySample:
        other = partner()
        self.require(
            other.size == sample.size,
            f'{sample.name} is {sample.size}, but its partner {other.name} is {other.size}. Put it after a step that '
            'gives all images one size.',
        )
        return LazySample.cat([sample, other], weight=1 - context.rng.beta(self.alpha, self.beta))


@MODELS.register_module()
class YOLOXMixUp(_FromMMYOLO, CachedMixUp):
    """Twin of mmyolo's and of YOLO-World's ``YOLOXMultiModalMixUp``: blend in a scaled, flipped and cropped image.

    Args:
        img_scale: The ``(width, height)`` that the partner is fitted to.
        ratio_range: By how much it is scaled after that.
        flip_ratio: As in mmyolo, the probability that the partner is *not* flipped.
        pad_val: The colour around the partner.
        bbox_clip_border: Clip the partner's boxes to the output.
        pre_transform: The stock steps that load a partner.
        prob: The probability of mixing an image.
        use_cached: Take partners from a cache of earlier images, and not from the dataset.
        max_cached_images: How many earlier images can be partners.
        random_pop: Make room in the cache at random, and not by age.
        max_refetch: Has no effect.
        **cache: ``partners`` and ``max_cached_mb``, as for ``CachedMosaic``.
    """

    replaces = Twin(('mmyolo.YOLOXMixUp', 'yolo_world.YOLOXMultiModalMixUp'), _LEFT_BEHIND | Data.OTHER_PIXELS)

    def __init__(
        self,
        img_scale: Sequence[int] = (640, 640),
        ratio_range: Sequence[float] = (0.5, 1.5),
        flip_ratio: float = 0.5,
        pad_val: float | Sequence[float] = 114.0,
        bbox_clip_border: bool = True,
        pre_transform: Sequence[Any] | None = None,
        prob: float = 1.0,
        use_cached: bool = False,
        max_cached_images: int | None = None,
        random_pop: bool = True,
        max_refetch: int = 15,
        **cache: Any,
    ) -> None:
        count = _cache_size(max_cached_images, use_cached, 20)
        cache['pre_transform'] = pre_transform
        super().__init__(
            img_scale, ratio_range, flip_ratio, pad_val, 1, bbox_clip_border, count, random_pop, prob, **cache
        )
        self.original_caches = use_cached
