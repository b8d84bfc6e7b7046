"""What a transform is told about the batch and the run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable, Tuple

import numpy as np

from ..plan import Move, Projection, Shared, Source, sources
from ..targets import LOSSLESS, Scene

Scale = Tuple[int, int]
"""``(width, height)``"""

NextPartner = Callable[[], Scene]
"""Each call gives another image, at the size that the mixing transform fits it to."""


@dataclass
class Context:
    """What a transform knows beyond its own image. This is a preprocessor's, and a ``Fused`` has a subclass."""

    training: bool
    rng: np.random.Generator
    """Differs between ranks and between iterations."""
    shared_seed: int = 0
    """The same on all ranks."""
    iteration: int = 0
    epoch: int = 0
    entered: Sequence[Scene] = ()
    """The batch as it entered the recipe, before any transform."""
    is_retry: bool = False
    """Whether these images have been through the transforms already, and were rejected."""
    last_try: bool = False

    holds_source_images = True
    """Whether what :meth:`held` returns may refer to far more pixels than it shows."""

    def __post_init__(self) -> None:
        self.rejected: set[int] = set()
        self._held: dict[tuple[Scene, Scale | None], Scene] = {}

    def reject(self, scene: Scene) -> Scene | None:
        """Ask for the image to go through all the transforms again. The last try stands as it is."""
        if self.last_try:
            return scene
        self.rejected.add(scene.origin.index)
        return None

    def maps_back(self, scene: Scene) -> bool:
        """Whether predictions for the image may be mapped back to the original, by ``scale_factor`` alone."""
        return not self.training

    def partners_from_dataset(self, mixer: Any) -> NextPartner | None:
        """Return None where there is no dataset to draw from."""
        return None

    def before_move(self, scene: Scene, move: Move) -> Scene:
        """Return the scene from which a twin makes ``move``. Here that joins the moves before it."""
        return scene

    def computed_at_once(self, scene: Scene) -> Scene:
        """Call the picture's functions before the next sample can change what they depend on. A batch has no next."""
        return scene

    def held(self, scene: Scene, scale: Scale | None = None) -> Scene:
        """Return the scene fitted to ``scale``, in a form that a cache may hold beyond this batch."""
        if (scene, scale) not in self._held:
            self._held[scene, scale] = self._kept(self._fitted(scene.padded_out(), scale))
        return self._held[scene, scale]

    def _fitted(self, scene: Scene, scale: Scale | None) -> Scene:
        height, width = scene.size
        factor = 1 if scale is None else min(scale[1] / height, scale[0] / width)
        if factor == 1:
            return scene
        size = max(int(height * factor), 1), max(int(width * factor), 1)
        move = Projection.scaling(size, factor, factor)
        return self.before_move(scene, move).moved(move, border=LOSSLESS)

    def _kept(self, scene: Scene) -> Scene:
        for source in sources(scene.picture):
            source.detach()
        is_plain = isinstance(scene.picture, (Source, Shared))
        picture = scene.picture if is_plain else Shared(scene.picture, scene.size)
        # The targets are a copy. Heads and batch_augments edit the sample's own tensors in place.
        return scene.replaced(picture=picture, new_targets=scene.targets)
