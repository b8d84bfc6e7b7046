"""Transforms that call a function on the pixels: a user's own, or one of albumentations'."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..lazy.targets import LazySample
from ..registry import MODELS
from ._base import Context, Data, Nested, NoTwin, Transform, Twin

_CHANGE_FORMAT = ('FromFloat', 'Normalize', 'ToFloat', 'ToRGB')  # albumentations' changes of dtype or channels.


class PixelTransform(Transform):
    """The base for a colour change, a blur or any transform that moves nothing: implement :meth:`apply`.

    What comes before it is rendered first, and what comes after goes on from its result. In a preprocessor it runs in
    training only, and a ``Fused`` runs it in any pipeline.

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

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        if context.rng.random() >= self.prob:
            return sample
        seed = int(context.rng.integers(2**62))
        return context.computed_at_once(sample.computed(functools.partial(self._checked, seed, sample.name)))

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


@MODELS.register_module()
class Albu(Transform):
    """Apply albumentations' pixel transforms, each with its own probability ``p``.

    An image that none of them picks costs nothing, where mmdet's ``Albu`` converts and checks every box each time.
    albumentations draws their parameters from its own generators, and runs on the CPU.

    Args:
        transforms: Configs such as ``dict(type='Blur', p=0.01)``. They must keep the image's size and dtype.
    """

    replaces = Twin(('mmdet.Albu',), Data.OTHER_PIXELS, keeps_size=True)

    def __init__(self, transforms: Sequence[Mapping[str, Any]]) -> None:
        import albumentations

        super().__init__()
        self._steps = []
        for config in transforms:
            name = config['type']
            arguments = {key: value for key, value in config.items() if key != 'type'}
            kind = getattr(albumentations, name, None)
            plain = isinstance(kind, type) and issubclass(kind, albumentations.ImageOnlyTransform)
            self.require(plain and name not in _CHANGE_FORMAT, f'{name} may change more than the values of pixels.')
            self._steps.append(getattr(albumentations, name)(**arguments))

    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        if find_spec('albumentations') is None:
            raise NoTwin('albumentations is not installed here')
        limits = (
            value for key, value in (arguments.get('bbox_params') or {}).items() if key.startswith(('min', 'max'))
        )
        if any(limits) or arguments.get('skip_img_without_anno'):
            raise NoTwin('it drops boxes or images, and its twin would not')
        if (arguments.get('keymap') or {'img': 'image'}).get('img') != 'image':
            raise NoTwin('its keymap picks another image')
        return {'transforms': arguments.get('transforms')}

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        steps = [step for step in self._steps if context.rng.random() < step.p or getattr(step, 'always_apply', False)]
        return sample.computed(functools.partial(_applied, steps)) if steps else sample


def _applied(steps: Sequence[Any], image: Tensor) -> Tensor:
    array = np.array(image.permute(1, 2, 0).cpu().numpy(), order='C')
    for step in steps:
        array = step(force_apply=True, image=array)['image']
    return torch.from_numpy(np.ascontiguousarray(np.atleast_3d(array))).permute(2, 0, 1).to(image.device)
