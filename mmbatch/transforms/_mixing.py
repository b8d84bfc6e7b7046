"""The base of mosaic and mixup: where partners come from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..targets import Scene
from ._base import Transform
from ._context import Context
from ._twin import GEOMETRY, Data

MIXED_DATA = GEOMETRY | Data.SEMANTIC_MAPS | Data.PROMPTS
"""mmdet's mosaic and mixup leave all of these as the first image had them."""


class _Cache(list[Scene]):
    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _Cache, ()  # EMA's copy of the model starts empty.


class Mixing(Transform):
    """Mixes each image with others from its batch and from a bounded cache of earlier ones."""

    from_dataset = False
    """Whether partners are images as loaded, or as they are at this point of the transforms."""

    def __init__(self, max_cached_images: int, random_pop: bool, prob: float) -> None:
        super().__init__()
        self.require(max_cached_images >= 0, f'max_cached_images must not be negative, but got {max_cached_images}.')
        self.max_cached_images, self.random_pop = max_cached_images, random_pop
        self.prob = self.require_probability('prob', prob)
        self._cache = _Cache()

    def mix(self, scene: Scene, partners: Sequence[Scene], context: Context) -> Scene:
        raise NotImplementedError

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        arrivals = [(context.originals[scene.index] if self.from_dataset else scene).detached() for scene in scenes]
        scenes = [scene.with_padding() for scene in scenes] if self.from_dataset else arrivals
        pool = [*self._cache, *arrivals]
        mixed = []
        for scene in scenes:
            others = [other for other in pool if other.sample is not scene.sample]
            mixed.append(self.mix(scene, others or pool, context) if context.rng.random() < self.prob else scene)
        for arrival in arrivals:
            self._cache.append(arrival)
            if len(self._cache) > self.max_cached_images:
                del self._cache[context.rng.integers(len(self._cache)) if self.random_pop else 0]
        return mixed
