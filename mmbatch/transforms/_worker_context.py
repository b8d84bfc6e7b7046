"""What a transform knows, and may do, in a dataset's pipeline. Unlike in a preprocessor, pixels can be had at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, Optional

import numpy as np
from torch import Tensor

from ..lazy.backends import pixels_of, render_source
from ..lazy.plan import SourceImage, Warp, compute, is_resampled
from ..lazy.targets import LazySample, SampleInput
from ._base import Context, NextPartner, Transform
from ._mixing import Mixing

FindPartners = Callable[[Mixing, 'WorkerContext'], Optional[NextPartner]]


class WorkerContext(Context):
    """The context of one sample in a ``Fused``."""

    caches_source_images = False

    def __init__(self, entered: LazySample, rng: np.random.Generator, find_partners: FindPartners) -> None:
        super().__init__(True, rng, entered=[entered])
        self._find_partners = find_partners
        self._recipe: Sequence[Transform] = ()

    def run(self, transforms: Sequence[Transform]) -> LazySample | None:
        """Take the image through ``transforms``. Return None if one of them rejects it."""
        self._recipe = self._recipe or transforms  # A partner goes through only the first of its image's transforms.
        samples = list(self.entered)
        for transform in transforms:
            samples = transform.forward(samples, self)
            if not samples:
                return None
        return samples[0]

    def for_partner(self, entered: LazySample) -> WorkerContext:
        context = WorkerContext(entered, self.rng, self._find_partners)
        context._recipe = self._recipe
        return context

    def partners_from_dataset(self, mixer: Mixing) -> NextPartner | None:
        return self._find_partners(mixer, self)

    def maps_back(self, sample: LazySample) -> bool:
        """A pipeline isn't told whether it is for training. One that augments annotated images is."""
        augments = any(transform.training_only for transform in self._recipe)
        return not (augments and sample.targets.groups)

    def before_warp(self, sample: LazySample, warp: Warp) -> LazySample:
        """Resample as often as the stock steps do. An image that was small on the way is softer, as theirs is."""
        if warp.resamples and is_resampled(sample.image):
            return sample.computed(_unchanged)  # What lies beneath a computed node is rendered on its own.
        return sample

    def computed_at_once(self, sample: LazySample) -> LazySample:
        compute(sample.image, pixels_of)
        return sample

    def _kept(self, sample: LazySample) -> LazySample:
        """Keep no more pixels than show, none of the caller's, and none of the annotations as they came."""
        source = sample.image if isinstance(sample.image, SourceImage) else render_source(sample.image)
        source.detach()
        sample_input = SampleInput(sample.input.size, sample.input.meta)
        return sample.replaced(image=source, input=sample_input, new_targets=sample.targets.detached())


def _unchanged(image: Tensor) -> Tensor:
    return image
