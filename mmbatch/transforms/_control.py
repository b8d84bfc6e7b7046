"""Transforms that choose which other transforms run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from torch import nn

from ..lazy.targets import LazySample
from ..registry import MODELS
from ._base import EVERY_PIXEL, Compose, Context, MaxResolution, Nested, Transform, TransformConfig, Twin


@MODELS.register_module()
class Stage(Compose):
    """Run transforms in training only, and for a part of the run.

    Args:
        transforms: The configs or instances of the transforms.
        begin: The first epoch, counted from 0 as ``switch_epoch`` is.
        end: The first epoch in which they no longer run.
        by_epoch: With False, ``begin`` and ``end`` count iterations, as an iteration-based loop needs.
    """

    training_only = True
    needs_batch = True

    def __init__(
        self, transforms: Sequence[TransformConfig], begin: int = 0, end: int | None = None, by_epoch: bool = True
    ) -> None:
        super().__init__(transforms)
        self.require(
            begin >= 0 and (end is None or end >= begin), f'needs 0 <= begin <= end, but got {begin} and {end}.'
        )
        self.begin = begin
        self.end = end
        self.by_epoch = by_epoch

    def max_resolution(self) -> MaxResolution:
        return EVERY_PIXEL  # Outside its epochs it resizes nothing, so the image may be needed whole.

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        now = context.epoch if self.by_epoch else context.iteration
        active = self.begin <= now < (math.inf if self.end is None else self.end)
        return super().forward(samples, context) if active else samples


@MODELS.register_module()
class RandomChoice(Transform):
    """Send each image through one of several branches, as mmcv's ``RandomChoice`` does.

    Args:
        transforms: The branches, each a transform or a list of them.
        prob: The probability of each branch. They are equal by default.
    """

    replaces = Twin(('mmcv.RandomChoice',))

    def __init__(
        self, transforms: Sequence[TransformConfig | Sequence[TransformConfig]], prob: Sequence[float] | None = None
    ) -> None:
        super().__init__()
        self.require(transforms, 'transforms is empty.')
        self.require(
            prob is None or (len(prob) == len(transforms) and min(prob) >= 0 and math.isclose(sum(prob), 1)),
            f'prob must have a share for each of the {len(transforms)} choices and add up to 1, but got {prob}.',
        )
        self.choices = nn.ModuleList(Compose(t if isinstance(t, Sequence) else [t]) for t in transforms)
        self.prob = prob

    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        choices = (each if isinstance(each, (list, tuple)) else [each] for each in arguments.get('transforms', ()))
        return {**arguments, 'transforms': [list(map(nested.twin, choice)) for choice in choices]}

    def max_resolution(self) -> MaxResolution:
        return MaxResolution.of_any(cast(Compose, choice).max_resolution() for choice in self.choices)

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        picks = context.rng.choice(len(self.choices), len(samples), p=self.prob)
        return [
            sample
            for number, choice in enumerate(self.choices)
            for sample in choice([samples[index] for index in np.flatnonzero(picks == number)], context)
        ]
