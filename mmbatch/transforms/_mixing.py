"""The base of mosaic and mixup."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Callable

from mmengine import dataset

from ..plan import Projection
from ..targets import LOSSLESS, Scene
from ._base import Transform
from ._context import Context
from ._detail import Detail
from ._partners import Cache
from ._twin import GEOMETRY, Data

MIXED_DATA = GEOMETRY | Data.SEMANTIC_MAPS | Data.PROMPTS
"""mmdet's mosaic and mixup leave all of these as the first image had them."""

Partner = Callable[[], Scene]
"""Each call picks another image, at the size that the mixing step gives it."""

_PARTNERS = ('cache', 'input', 'step', 'dataset')


class Mixing(Transform):
    """Mixes each image with others, from its batch and a bounded cache of earlier ones, or from the dataset.

    Args:
        partners: ``'input'`` caches images as they entered the ``Fused`` or the preprocessor, and ``'step'`` as they
            reach this transform. ``'cache'`` picks the one that its original means. ``'dataset'`` loads each partner.
        pre_transform: The stock steps that load a partner. They run only with ``partners='dataset'``. For a cache, they
            must be the steps before this one, or only those that load.
        max_cached_mb: In a preprocessor, the most pixels that the cache holds. In a ``Fused`` it holds fitted images.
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
        self.max_cached_images, self.random_pop, self.max_cached_mb = max_cached_images, random_pop, max_cached_mb
        self.prob = self.require_probability('prob', prob)
        self.partners, self.pre_transform = partners, pre_transform
        as_loaded = all(map(_loads, pre_transform)) if pre_transform else self.from_dataset
        self.as_loaded = partners == 'input' or (partners == 'cache' and as_loaded)
        self._cache = Cache()

    @functools.cached_property
    def _load(self) -> dataset.Compose | None:
        # Built in the worker, since the converter builds twins outside their config's scope.
        return dataset.Compose(self.pre_transform) if self.pre_transform else None

    def mix(self, scene: Scene, partner: Partner, context: Context) -> Scene:
        raise NotImplementedError

    def partner_detail(self) -> Detail | None:
        """Return how much of a partner's detail this keeps."""
        return self.img_scale and Detail(self.img_scale, exact=True)

    def fitted(self, scene: Scene) -> Scene:
        """Scale the image to fit in ``img_scale``."""
        (height, width), within = scene.size, self.img_scale
        scale = 1 if within is None else min(within[1] / height, within[0] / width)
        if scale == 1:
            return scene
        size = max(int(height * scale), 1), max(int(width * scale), 1)
        fitted = scene.moved(Projection.scaling(size, scale, scale), border=LOSSLESS)
        # Resampling twice, as the original does, gives the model images that are as soft as its own.
        return fitted.detached() if scene.options.in_pipeline else fitted

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        if self.partners == 'dataset':

            def load() -> Scene:
                return self.fitted(context.load_partner(self._load, type(self).__name__))

            return [self._maybe_mix(scene, scene, load, context) for scene in scenes]

        pairs = [self._arrive(scene, context) for scene in scenes]
        arrivals = [arrival for _, _, arrival in pairs]
        self._cache.forget(arrivals)
        pool = [*self._cache, *arrivals]
        mixed = []
        for scene, first, _ in pairs:
            others = [other for other in pool if other.origin != scene.origin] or pool * self.mixes_with_itself
            pick = functools.partial(_pick, others, context)
            mixed.append(self._maybe_mix(scene, first, pick, context) if others else scene)
        self._cache.admit(arrivals, self.max_cached_images, context.rng if self.random_pop else None)
        if scenes and not scenes[0].options.in_pipeline:
            self._cache.shrink_to(self.max_cached_mb * 2**20)
        return mixed

    def _arrive(self, scene: Scene, context: Context) -> tuple[Scene, Scene, Scene]:
        """Return the scene, the form in which it is mixed, and the form in which the cache holds it."""
        scene = scene.with_padding()
        arriving = context.originals[scene.index] if self.as_loaded else scene
        if arriving is scene and self.fits_all_parts:
            arrival = self.fitted(scene).detached()
            return scene, arrival, arrival
        if arriving is scene:  # It is drawn for the cache in any case, so go on from those pixels.
            scene = arriving = scene.detached()
        return scene, scene, self.fitted(arriving).detached()

    def _maybe_mix(self, scene: Scene, first: Scene, partner: Partner, context: Context) -> Scene:
        if context.rng.random() >= self.prob:
            return scene
        return self.mix(self.fitted(first) if self.fits_all_parts and first is scene else first, partner, context)


def _pick(scenes: Sequence[Scene], context: Context) -> Scene:
    return scenes[int(context.rng.integers(len(scenes)))]


def _loads(step: Any) -> bool:
    kind = step.get('type') if isinstance(step, dict) else type(step)
    return str(getattr(kind, '__name__', kind)).rpartition('.')[2].startswith('Load')
