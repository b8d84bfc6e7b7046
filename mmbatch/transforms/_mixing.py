"""The base of transforms that mix images, and mmdet's mosaics and mixups."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, List

import numpy as np

from .._utils import storage_id, zip_strict
from ..lazy.plan import Projection, sources
from ..lazy.targets import LOSSLESS, Border, LazySample
from ..registry import MODELS
from ._base import EVERY_PIXEL, GEOMETRY, Context, Data, MaxResolution, Nested, NextPartner, Transform, Twin

MIXED_DATA = GEOMETRY | Data.SEMANTIC_MAPS | Data.PROMPTS
"""mmdet's mosaic and mixup leave all of these as the first image had them."""
_MIXUP_DATA = MIXED_DATA | Data.OTHER_PIXELS
"""mmdet's mixups give uint8 whatever they get, and the steps after them rely on it."""
_PARTNERS = ('cache', 'input', 'step', 'dataset')


class _Recent(List[LazySample]):
    """Earlier images, the oldest first."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _Recent, ()  # EMA's copy of the model starts empty.

    def admit(self, arrivals: Sequence[LazySample], most: int, rng: np.random.Generator | None) -> None:
        """Make room at random, or without ``rng`` by age."""
        for arrival in arrivals:
            self.append(arrival)
            if len(self) > most:
                del self[0 if rng is None else int(rng.random() * len(self))]

    def shrink_to(self, nbytes: float) -> None:
        """Keep the newest samples that fit. On a device, an image keeps the buffer of its whole batch."""
        counted = set()
        total = 0
        for age, sample in enumerate(reversed(self)):
            total += sample.targets.nbytes
            for source in sources(sample.image):
                if storage_id(source.pixels) not in counted:
                    counted.add(storage_id(source.pixels))
                    total += source.pixels.untyped_storage().nbytes()
            if total > nbytes:
                del self[: len(self) - age]
                return


class Mixing(Transform):
    """Mixes each image with others, its partners.

    In a ``Fused`` they are a sample of the dataset, if that is where the original takes its own. Otherwise they come
    from the batch and from a cache of earlier images.

    :class:`CachedMosaic` describes the arguments.
    """

    from_dataset = False
    """Whether its original takes partners from the dataset, without a ``pre_transform`` to say how."""
    img_scale: tuple[int, int] | None = None
    """The ``(width, height)`` that partners are fitted to."""
    fits_all_parts = False
    """Whether the image itself is fitted too, as in a mosaic."""
    mixes_with_itself = True
    """Whether an image is its own partner while there is no other image."""

    def __init__(
        self,
        max_cached_images: int,
        random_pop: bool,
        prob: float,
        *,
        partners: str = 'cache',
        pre_transform: Sequence[Any] | None = None,
        max_cached_mb: float = 512,
    ) -> None:
        super().__init__()
        self.require(max_cached_images >= 0, f'max_cached_images must not be negative, but got {max_cached_images}.')
        self.require(partners in _PARTNERS, f'partners must be one of {_PARTNERS}, but got {partners!r}.')
        self.max_cached_images = max_cached_images
        self.random_pop = random_pop
        self.max_cached_mb = max_cached_mb
        self.prob = self.require_probability('prob', prob)
        self.partners = partners
        self.pre_transform = pre_transform
        as_loaded = all(map(_loads, pre_transform)) if pre_transform else self.from_dataset
        self.as_loaded = partners == 'input' or (partners == 'cache' and as_loaded)
        self.original_caches = not self.from_dataset
        """Whether its original takes partners from a cache of earlier images, and not from the dataset."""
        self._cache = _Recent()

    def mix(self, sample: LazySample, partner: NextPartner, context: Context) -> LazySample:
        raise NotImplementedError

    def partner_resolution(self) -> MaxResolution:
        """Return the largest resolution of a partner that this transform can use."""
        return EVERY_PIXEL if self.img_scale is None else MaxResolution(self.img_scale, exact=True)

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        if self.partners == 'dataset' or not self.original_caches:
            partner = context.partners_from_dataset(self)
            if partner is not None:
                return [self._maybe_mix(sample, partner, context) for sample in samples]
        self.require(
            self.partners != 'dataset',
            "partners='dataset' works only inside mmbatch.Fused, and needs either a pre_transform and one of mmyolo's "
            "or YOLO-World's datasets, or a MultiImageMixDataset. Otherwise, remove it.",
        )
        return self._mix_with_recent(samples, context)

    def _mix_with_recent(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        if self.as_loaded:
            arrivals = [context.to_cached(context.entered[sample.input.index], self.img_scale) for sample in samples]
        else:
            if not self.fits_all_parts:  # They are rendered for the cache in any case, so go on from those pixels.
                samples = [context.to_cached(sample) for sample in samples]
            arrivals = [context.to_cached(sample, self.img_scale) for sample in samples]

        candidates = [*self._cache, *arrivals]
        mixed = []
        for sample, arrival in zip_strict(samples, arrivals):
            others = [other for other in candidates if other.input is not arrival.input]
            if not others and self.mixes_with_itself:
                others = candidates
            partner = functools.partial(_pick, others, context)
            mixed.append(self._maybe_mix(sample, partner, context) if others else sample)

        if not context.is_retry:
            self._cache.admit(arrivals, self.max_cached_images, context.rng if self.random_pop else None)
        if context.caches_source_images:
            self._cache.shrink_to(self.max_cached_mb * 2**20)
        return mixed

    def _maybe_mix(self, sample: LazySample, partner: NextPartner, context: Context) -> LazySample:
        if context.rng.random() >= self.prob:
            return sample
        first = context.to_cached(sample, self.img_scale) if self.fits_all_parts else sample.padded_out()
        return self.mix(first, partner, context)


def as_seldom_as_stock(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments for the twin of a step that mixes only once its cache holds five images."""
    never_mixes = arguments.get('max_cached_images', 5) < 5
    return {**arguments, 'prob': 0.0} if never_mixes else arguments


def _pick(samples: Sequence[LazySample], context: Context) -> LazySample:
    return samples[int(context.rng.integers(len(samples)))]


def _loads(step: Any) -> bool:
    kind = step.get('type') if isinstance(step, dict) else type(step)
    return str(getattr(kind, '__name__', kind)).rpartition('.')[2].startswith('Load')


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
        **cache: The three settings below, which all mixing transforms take.

    Keyword Args:
        partners: ``'input'`` takes images as they entered the ``Fused`` or the preprocessor, and ``'step'`` as they
            reach this transform. In a ``MultiImageMixDataset``, both take recent images. ``'cache'``, the default,
            picks the one that its original means. ``'dataset'``, in a ``Fused``, loads each as the original does.
        pre_transform: The stock steps that load a partner. Unless ``partners='dataset'``, they must be the steps
            before this one, or only those that load.
        max_cached_mb: The most pixels that are kept for a preprocessor's cache, or as a sample of the dataset. If
            that leaves a worker too few images, it loads the missing partners.
    """

    replaces = Twin(('mmdet.CachedMosaic',), MIXED_DATA)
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

    def max_resolution(self) -> MaxResolution:
        return MaxResolution(self.img_scale, exact=True, passes=self.prob < 1)

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        samples[0].require_canvas(self._size)  # Before any part is enlarged.
        return super().forward(samples, context)

    def mix(self, sample: LazySample, partner: NextPartner, context: Context) -> LazySample:
        width, height = self.img_scale
        x = int(context.rng.uniform(*self.center_ratio_range) * width)
        y = int(context.rng.uniform(*self.center_ratio_range) * height)
        parts = [sample, partner(), partner(), partner()]
        lefts = x - parts[0].size[1], x, x - parts[2].size[1], x
        tops = y - parts[0].size[0], y - parts[1].size[0], y, y
        return self._paste(parts, lefts, tops)

    def _paste(self, parts: Sequence[LazySample], lefts: Sequence[int], tops: Sequence[int]) -> LazySample:
        placed: list[LazySample] = []
        for part, left, top in zip_strict(parts, lefts, tops):
            fill = None if placed else self.pad_val  # The others lie on the first one's canvas.
            placed.append(part.warped(Projection.scaling(self._size, left=left, top=top), fill, LOSSLESS))
        return LazySample.cat(placed).trimmed(Border(self.bbox_clip_border))


@MODELS.register_module()
class Mosaic(CachedMosaic):
    """:class:`CachedMosaic` with partners as they were loaded, whatever transforms come before it.

    Args:
        img_scale: Half of the output's ``(width, height)``. The others are :class:`CachedMosaic`'s too.
    """

    replaces = Twin(('mmdet.Mosaic',), MIXED_DATA)

    from_dataset = True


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
        **cache: ``partners``, ``pre_transform`` and ``max_cached_mb``, as for ``CachedMosaic``.
    """

    replaces = Twin(('mmdet.CachedMixUp',), _MIXUP_DATA)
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

    def mix(self, sample: LazySample, partner: NextPartner, context: Context) -> LazySample:
        tries = (partner() for _ in range(self.max_iters))
        other = next((other for other in tries if not other.targets.is_background), None)
        if other is None:
            return sample

        ratio = context.rng.uniform(*self.ratio_range)
        flips = context.rng.random() >= self.flip_ratio
        height = int(self.img_scale[1] * ratio)
        width = int(self.img_scale[0] * ratio)
        top = int(context.rng.integers(max(height - sample.size[0], 1)))
        left = int(context.rng.integers(max(width - sample.size[1], 1)))

        if ratio != 1 or not (height, width) == other.size == sample.size:
            scaling = Projection.scaling((height, width), ratio, ratio)
            other = other.warped(scaling, self.pad_val, Border(self.bbox_clip_border, drop=False))
        if flips:
            place = Projection.scaling(sample.size, x=-1, left=width - left, top=-top)
        else:
            place = Projection.scaling(sample.size, left=-left, top=-top)
        return LazySample.cat([sample, other.warped(place, self.pad_val, Border(self.bbox_clip_border))], weight=0.5)


@MODELS.register_module()
class MixUp(CachedMixUp):
    """:class:`CachedMixUp` with a partner as it was loaded, whatever transforms come before it.

    Args:
        img_scale: The ``(width, height)`` that the partner is fitted to. The others are :class:`CachedMixUp`'s too.
    """

    replaces = Twin(('mmdet.MixUp',), _MIXUP_DATA)

    from_dataset = True
