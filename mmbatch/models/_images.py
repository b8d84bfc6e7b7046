"""Render lazy samples into the normalised batch of images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from .._utils import Pool
from ..lazy.backends import Normalization, render
from ..lazy.plan import SourceImage
from ..lazy.targets import MAX_SIDE, LazySample
from ..structures import MAX_VALUES, Size, describe

_STANDARDISED = 8  # Pixels that have been normalised stay below this.
_BYTE_LEVEL = 32  # A pixel or a std above this is not out of 1.
_DTYPES = {'float32': torch.float32, 'float16': torch.float16, 'bfloat16': torch.bfloat16}


def require_choice(name: str, value: str, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise ValueError(f'data_preprocessor: {name} must be one of {tuple(allowed)}, but got {value!r}.')
    return value


def in_dtype(pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """Return rendered floats in the dtype that their image came in. They are rounded and clipped in place."""
    if dtype.is_floating_point:
        return pixels.to(dtype)
    pixels.round_()
    if dtype != torch.bool:
        pixels.clamp_(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return pixels.to(dtype)


class PixelRange:
    """The range of a plain loop's images. Bytes go to 255. For others, the first image that isn't black tells it."""

    def __init__(self) -> None:
        self._are_bytes = False
        self._are_integers = False
        self._peak = 0.0
        self._has_fractions = False

    @property
    def is_unit(self) -> bool:
        """Whether they go from 0 to 1, as torchvision's floats do, or have been normalised."""
        is_small = self._peak <= 1 or (self._peak < _STANDARDISED and self._has_fractions)
        return is_small and not (self._are_bytes or self._are_integers)

    def learn(self, sources: Sequence[SourceImage]) -> None:
        self._are_bytes = sources[0].dtype == np.uint8
        for source in sources:
            if self._are_bytes or self._peak or source.pixels.is_meta:
                return
            self._are_integers = not source.pixels.is_floating_point()
            pixels = source.pixels.detach().float().nan_to_num(0, 0, 0)
            self._peak = float(pixels.abs().max())
            self._has_fractions = bool(pixels.frac().any())

    def fitted(self, normalization: Normalization) -> Normalization:
        """Return a normalisation whose mean and std are in this range, or raise an error if it is meant for another."""
        _, mean, std, _ = normalization
        is_out_of_one = all(abs(value) <= 1 for value in mean + std) and any(value % 1 for value in mean + std)
        if self._are_bytes:
            scale = 255 if is_out_of_one else 1
            return normalization._replace(
                mean=tuple(value * scale for value in mean), std=tuple(value * scale for value in std)
            )
        is_too_small = is_out_of_one and self._peak > _BYTE_LEVEL
        is_too_large = self.is_unit and self._peak and min(std) > _BYTE_LEVEL
        if is_too_small or is_too_large:
            raise ValueError(
                f'mean={list(mean)} and std={list(std)} are for another range than that of the images, whose pixels '
                f"reach {self._peak:g}. Give both in the images' own range, or pass the images as uint8."
            )
        return normalization


class ImageWriter:
    """Does for the pixels what ``DetDataPreprocessor`` does. The arguments are those of ``BatchPreprocessor``."""

    def __init__(
        self, mean: Sequence[float] | None, std: Sequence[float] | None, swap: bool = False, dtype: str = 'float32'
    ) -> None:
        if (mean is None) != (std is None) or (std is not None and not all(std)):
            raise ValueError(
                f'data_preprocessor: give both mean and a std without zeros, or neither. Got {mean} and {std}.'
            )
        self.mean = (0.0,) if mean is None else tuple(map(float, mean))
        self.std = (1.0,) if std is None else tuple(map(float, std))
        self._swap = swap
        self._dtype = _DTYPES[require_choice('dtype', dtype, tuple(_DTYPES))]
        self._pool = Pool()

    def normalization(self, channels: int, first_sample: Any, pad_value: float = 0) -> Normalization:
        for name, values in (('mean', self.mean), ('std', self.std)):
            if len(values) not in (1, channels):
                raise ValueError(
                    f"{describe(0, first_sample)}: 'inputs' has {channels} channels, but data_preprocessor.{name} has "
                    f'{len(values)} values. Give one for each channel.'
                )
        order = (2, 1, 0, *range(3, channels)) if self._swap and channels >= 3 else tuple(range(channels))
        mean, std = (values * (channels // len(values)) for values in (self.mean, self.std))
        return Normalization(order, mean, std, pad_value)

    def write(
        self,
        samples: Sequence[LazySample],
        canvas: Size,
        normalization: Normalization,
        device: torch.device,
        renderer: str,
        channels_last: bool = False,
    ) -> Tensor:
        """Return ``(B, C, H, W)`` images of the size ``canvas``."""
        count = len(samples)
        channels = samples[0].channels
        shape = (count, *canvas, channels) if channels_last else (count, channels, *canvas)
        if max(canvas) > MAX_SIDE or math.prod(shape) > MAX_VALUES:
            largest = max(samples, key=lambda sample: math.prod(sample.size))
            raise ValueError(
                f'A batch of {count} images of {channels}x{canvas[0]}x{canvas[1]} is past the limits of {MAX_SIDE} '
                f'pixels a side and {MAX_VALUES} values. The largest is {largest.name}. '
                'Resize or tile the images, or check the sizes in transforms.'
            )
        out = (
            self._pool.empty(shape, self._dtype)
            if device.type == 'cpu'
            else torch.empty(shape, dtype=self._dtype, device=device)
        )
        if channels_last:
            out = out.permute(0, 3, 1, 2)
        render([sample.image for sample in samples], normalization, out, renderer)
        return out

    def resized(self, images: Tensor, size: Size) -> Tensor:
        """Return a contiguous CPU batch of float32 at ``size``: torch's bilinear result, several times sooner."""
        if images.shape[2:] == size:
            return images
        out = self._pool.empty((*images.shape[:2], *size), images.dtype)
        for plane, target in zip(images.flatten(0, 1).numpy(), out.flatten(0, 1).numpy()):
            cv2.resize(plane, size[::-1], target)
        return out
