"""The base of mosaic and mixup."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from .._versions import zip_strict
from ..targets import Scene
from ._base import Transform
from ._context import Context, NextPartner
from ._detail import EVERY_PIXEL, Detail
from ._recent import Recent
from ._twin import GEOMETRY, Data

MIXED_DATA = GEOMETRY | Data.SEMANTIC_MAPS | Data.PROMPTS
"""mmdet's mosaic and mixup leave all of these as the first image had them."""

_PARTNERS = ('cache', 'input', 'step', 'dataset')


class Mixing(Transform):
    """Mixes each image with others, its partners.

    In a ``Fused`` they are a sample of the dataset, if that is where the original takes its own. Otherwise they come
    from the batch and from a cache of earlier images.

    Args:
        partners: ``'input'`` takes images as they entered the ``Fused`` or the preprocessor, and ``'step'`` as they
            reach this transform. ``'cache'`` picks the one that its original means. ``'dataset'`` loads each partner
            just as the original does.
        pre_transform: The stock steps that load a partner. Unless ``partners='dataset'``, they must be the steps
            before this one, or only those that load.
        max_cached_mb: The most pixels that are held for a preprocessor's cache, or as a sample of the dataset.
    """

    from_dataset = False
    """Whether its original takes partners from the dataset, without a ``pre_transform`` to say how."""
    img_scale: tuple[int, int] | None = None
    """The ``(width, height)`` that partners are fitted to."""
    fits_all_parts = False
    """Whether the image itself is fitted too, as in a mosaic."""
    mixes_with_itself = True
    """Whether it does so while there is no other image."""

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
        self._cache = Recent()

    def mix(self, scene: Scene, partner: NextPartner, context: Context) -> Scene:
        raise NotImplementedError

    def partner_detail(self) -> Detail:
        """Return how much of a partner's detail this keeps."""
        return EVERY_PIXEL if self.img_scale is None else Detail(self.img_scale, exact=True)

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        if self.partners == 'dataset' or not self.original_caches:
            partner = context.partners_from_dataset(self)
            if partner is not None:
                return [self._maybe_mix(scene, partner, context) for scene in scenes]
        self.require(
            self.partners != 'dataset',
            "partners='dataset' works only inside mmbatch.Fused, and needs either a pre_transform and one of mmyolo's "
            "or YOLO-World's datasets, or a MultiImageMixDataset. Otherwise, remove it.",
        )
        return self._mix_with_recent(scenes, context)

    def _mix_with_recent(self, scenes: list[Scene], context: Context) -> list[Scene]:
        if self.as_loaded:
            arrivals = [context.held(context.entered[scene.origin.index], self.img_scale) for scene in scenes]
        else:
            if not self.fits_all_parts:  # They are rendered for the cache in any case, so go on from those pixels.
                scenes = [context.held(scene) for scene in scenes]
            arrivals = [context.held(scene, self.img_scale) for scene in scenes]

        candidates = [*self._cache, *arrivals]
        mixed = []
        for scene, arrival in zip_strict(scenes, arrivals):
            others = [other for other in candidates if other.origin is not arrival.origin]
            if not others and self.mixes_with_itself:
                others = candidates
            partner = functools.partial(_pick, others, context)
            mixed.append(self._maybe_mix(scene, partner, context) if others else scene)

        if not context.is_retry:
            self._cache.admit(arrivals, self.max_cached_images, context.rng if self.random_pop else None)
        if context.holds_source_images:
            self._cache.shrink_to(self.max_cached_mb * 2**20)
        return mixed

    def _maybe_mix(self, scene: Scene, partner: NextPartner, context: Context) -> Scene:
        if context.rng.random() >= self.prob:
            return scene
        first = context.held(scene, self.img_scale) if self.fits_all_parts else scene.padded_out()
        return self.mix(first, partner, context)


def as_seldom_as_stock(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments for the twin of a step that mixes only once its cache holds five images."""
    never_mixes = arguments.get('max_cached_images', 5) < 5
    return {**arguments, 'prob': 0.0} if never_mixes else arguments


def _pick(scenes: Sequence[Scene], context: Context) -> Scene:
    return scenes[int(context.rng.integers(len(scenes)))]


def _loads(step: Any) -> bool:
    kind = step.get('type') if isinstance(step, dict) else type(step)
    return str(getattr(kind, '__name__', kind)).rpartition('.')[2].startswith('Load')
