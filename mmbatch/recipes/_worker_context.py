"""What a transform knows, and may do, in a dataset's pipeline. Unlike in a preprocessor, pixels can be had at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, Optional

import numpy as np
from torch import Tensor

from ..plan import Move, Source, compute, is_resampled
from ..render import pixels_of, render_source
from ..targets import Origin, Scene
from ..transforms import Context, Mixing, NextPartner, Transform

FindPartners = Callable[[Mixing, 'WorkerContext'], Optional[NextPartner]]


class WorkerContext(Context):
    holds_source_images = False

    def __init__(self, entered: Scene, rng: np.random.Generator, find_partners: FindPartners) -> None:
        super().__init__(True, rng, entered=[entered])
        self._find_partners = find_partners
        self._recipe: Sequence[Transform] = ()

    def run(self, transforms: Sequence[Transform]) -> Scene | None:
        """Take the image through ``transforms``. Return None if one of them rejects it."""
        self._recipe = self._recipe or transforms  # A partner goes through only the first of its image's transforms.
        scenes = list(self.entered)
        for transform in transforms:
            scenes = transform.forward(scenes, self)
            if not scenes:
                return None
        return scenes[0]

    def for_partner(self, entered: Scene) -> WorkerContext:
        context = WorkerContext(entered, self.rng, self._find_partners)
        context._recipe = self._recipe
        return context

    def partners_from_dataset(self, mixer: Mixing) -> NextPartner | None:
        return self._find_partners(mixer, self)

    def maps_back(self, scene: Scene) -> bool:
        """A pipeline isn't told whether it is for training. One that augments annotated images is."""
        augments = any(transform.training_only for transform in self._recipe)
        return not (augments and scene.targets.groups)

    def before_move(self, scene: Scene, move: Move) -> Scene:
        """Resample as often as the stock steps do. An image that was small on the way is softer, as theirs is."""
        if move.resamples and is_resampled(scene.picture):
            return scene.computed(_unchanged)  # What lies beneath a computed node is rendered on its own.
        return scene

    def computed_at_once(self, scene: Scene) -> Scene:
        compute(scene.picture, pixels_of)
        return scene

    def _kept(self, scene: Scene) -> Scene:
        """Hold no more pixels than show, none of the caller's, and none of the annotations as they came."""
        source = scene.picture if isinstance(scene.picture, Source) else render_source(scene.picture)
        source.detach()
        origin = Origin(scene.origin.size, scene.origin.meta)
        return scene.replaced(picture=source, origin=origin, new_targets=scene.targets.detached())


def _unchanged(image: Tensor) -> Tensor:
    return image
