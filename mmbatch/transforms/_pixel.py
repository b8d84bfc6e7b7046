"""The base for a user's own change of pixels."""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor

from ..targets import Scene
from ._base import Transform
from ._context import Context


class PixelTransform(Transform):
    """The base for a colour change, a blur or any transform that moves nothing: implement :meth:`apply`.

    What comes before it is rendered first, and what comes after goes on from its result. It runs in training only.

    Args:
        prob: The probability of applying it to an image.
    """

    def __init__(self, prob: float = 1.0) -> None:
        super().__init__()
        self.prob = self.require_probability('prob', prob)

    def apply(self, image: Tensor, rng: np.random.Generator) -> Tensor:  # type: ignore[override]
        """Return the new pixels, of the same shape and range. Take all random numbers from ``rng``.

        Args:
            image: A ``(C, H, W)`` copy in the source's range and channel order, on the device that renders it. A photo
                is uint8, and other pixels are float32. A result in floats is rounded and clipped as the source needs.
        """
        raise NotImplementedError(f'{type(self).__name__} must implement apply(image, rng).')

    def edit(self, scene: Scene, context: Context) -> Scene:
        if context.rng.random() >= self.prob:
            return scene
        seed = int(context.rng.integers(2**62))
        return context.computed_at_once(scene.computed(functools.partial(self._checked, seed, scene.name)))

    def _checked(self, seed: int, name: str, image: Tensor) -> Tensor:
        dtype = torch.uint8 if image.dtype == torch.uint8 else torch.float32
        result = self.apply(image.to(dtype, copy=True), np.random.default_rng(seed))
        self.require(
            isinstance(result, Tensor) and result.shape == image.shape,
            f'apply got {tuple(image.shape)} for {name}, and must return a tensor of that shape, but gave '
            f'{getattr(result, "shape", type(result).__name__)}. To move or resize, subclass GeometricTransform.',
        )
        if result.dtype != image.dtype and not image.is_floating_point():
            result = result.float().round().clamp_(0, torch.iinfo(image.dtype).max)
        return result.to(image.device, image.dtype)
