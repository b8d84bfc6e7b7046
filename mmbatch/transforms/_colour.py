"""Changes of hue, saturation, brightness and contrast."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping

import cv2
import numpy as np
import torch
from torch import Tensor

from .._utils import send, zip_strict
from ..lazy.plan import ColourTable, PerPixel, SourceImage
from ..lazy.targets import LazySample
from ..registry import MODELS
from ._base import ANY_SIZE, Context, Data, MaxResolution, Transform, Twin

_BAND = 32_768  # Pixels. So many floats stay in the processor's cache from one pass to the next.
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)  # The order of PPYOLOERandomDistort's configs.
_LUMA = (0.114, 0.587, 0.299)
_YIQ_FROM_BGR = np.array([_LUMA, (-0.321, -0.274, 0.596), (0.311, -0.523, 0.211)])
_BGR_FROM_YIQ = np.array([(1, -1.107, 1.705), (1, -0.272, -0.647), (1, 0.956, 0.621)])


@MODELS.register_module()
class YOLOXHSVRandomAug(Transform):
    """Shift each of hue, saturation and value, half of the time, by up to its delta. Images are uint8 BGR.

    Args:
        hue_delta: Of 180 steps around the circle.
        saturation_delta: Of 255.
        value_delta: Of 255.
    """

    replaces = Twin(('mmdet.YOLOXHSVRandomAug',), Data.OTHER_PIXELS, keeps_size=True)

    def __init__(self, hue_delta: int = 5, saturation_delta: int = 30, value_delta: int = 30) -> None:
        super().__init__()
        self.deltas = hue_delta, saturation_delta, value_delta

    def max_resolution(self) -> MaxResolution:
        return ANY_SIZE

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        sample.require_bgr(self)
        shares, coins = context.rng.uniform(-1, 1, 6).reshape(2, 3).tolist()
        shift = [int(share * delta) if coin > 0 else 0 for share, coin, delta in zip_strict(shares, coins, self.deltas)]
        return sample.recoloured(ColourTable.hsv_shift(shift), self) if any(shift) else sample


@MODELS.register_module()
class YOLOv5HSVRandomAug(Transform):
    """Twin of mmyolo's: multiply hue, saturation and value, each by a factor around 1. Images are uint8 BGR.

    Args:
        hue_delta: How far that factor may be from 1.
        saturation_delta: The same for the saturation.
        value_delta: The same for the value.
    """

    replaces = Twin(('mmyolo.YOLOv5HSVRandomAug',), Data.OTHER_PIXELS, keeps_size=True)

    def __init__(self, hue_delta: float = 0.015, saturation_delta: float = 0.7, value_delta: float = 0.4) -> None:
        super().__init__()
        self.deltas = hue_delta, saturation_delta, value_delta

    def max_resolution(self) -> MaxResolution:
        return ANY_SIZE

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        factors = [1 + (2 * context.rng.random() - 1) * delta for delta in self.deltas]
        return sample.recoloured(ColourTable.hsv_gains(factors), self)


class _Distortion(Transform):
    def _draw(self, sample: LazySample, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError

    def _require_brightness(self, sample: LazySample, name: str, *shifts: float) -> None:
        """Refuse shifts that are meant for levels of 255, where the pixels span 1."""
        if sample.has_unit_range:
            self.require(
                max(map(abs, shifts)) < 1,
                f'{name} adds up to {max(map(abs, shifts))}, but {sample.name} has floats of about 0 to 1. Divide it '
                'by 255, or pass the images as uint8.',
            )

    def max_resolution(self) -> MaxResolution:
        return ANY_SIZE

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        self.require(sample.channels == 3, f'{sample.name} has {sample.channels} channels. Load the images in colour.')
        image = PerPixel((sample.image,), self._draw(sample, context.rng), sample.image.size)
        return sample.replaced(image=image, dtype=torch.float32)


@MODELS.register_module()
class PhotoMetricDistortion(_Distortion):
    """Change brightness, contrast, saturation, hue and the order of the channels, each half of the time.

    Images are BGR. As in mmdet, they leave as float32, and may go below 0 and above 255.

    Args:
        brightness_delta: The most that is added or taken away.
        contrast_range: The lowest and highest factor on all channels.
        saturation_range: The lowest and highest factor on the saturation.
        hue_delta: The furthest that the hue turns, in degrees.
    """

    replaces = Twin(('mmdet.PhotoMetricDistortion',), keeps_size=True, gives=Data.OTHER_PIXELS)

    def __init__(
        self,
        brightness_delta: float = 32,
        contrast_range: tuple[float, float] = (0.5, 1.5),
        saturation_range: tuple[float, float] = (0.5, 1.5),
        hue_delta: float = 18,
    ) -> None:
        super().__init__()
        self.require(min(contrast_range) >= 0, f'contrast_range must not be negative, but got {contrast_range}.')
        self.brightness_delta = brightness_delta
        self.contrast_range = contrast_range
        self.saturation_range = saturation_range
        self.hue_delta = hue_delta

    def _draw(self, sample: LazySample, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        self._require_brightness(sample, 'brightness_delta', self.brightness_delta)
        shifts, scales, saturates, turns, swap = (rng.random(5) >= 0.5).tolist()
        shift = rng.uniform(-self.brightness_delta, self.brightness_delta) if shifts else 0
        contrast = rng.uniform(*self.contrast_range) if scales else 1
        saturation = rng.uniform(*self.saturation_range) if saturates else 1
        hue = rng.uniform(-self.hue_delta, self.hue_delta) if turns else 0
        order = np.eye(3, 4)[rng.permutation(3)] if swap else np.eye(3, 4)
        # mmdet changes the contrast first or last. Hue and saturation don't depend on it, so the two are the same.
        levels = np.column_stack([np.eye(3), [shift] * 3]) * contrast
        # The way through HSV and back changes only colours that are negative.
        if (saturation, hue) == (1, 0) and shift >= 0 and sample.dtype == torch.uint8:
            return functools.partial(_mixed, order[:, :3] @ levels)
        return functools.partial(_through_hsv, levels, saturation, hue, order if swap else None)


@MODELS.register_module()
class PPYOLOERandomDistort(_Distortion):
    """Change hue, saturation, contrast and brightness, in a random order. Images are BGR, and leave as float32.

    Args:
        hue_cfg: ``min`` and ``max`` of the turn, and its ``prob``. As in mmyolo, 1 is half a circle.
        saturation_cfg: The same for the factor on the distance from grey.
        contrast_cfg: The same for the factor on all channels.
        brightness_cfg: The same for what is added to all channels.
        num_distort_func: How many of the four get their chance.
    """

    replaces = Twin(('mmyolo.PPYOLOERandomDistort',), keeps_size=True, gives=Data.OTHER_PIXELS)

    def __init__(
        self,
        hue_cfg: Mapping[str, float] | None = None,
        saturation_cfg: Mapping[str, float] | None = None,
        contrast_cfg: Mapping[str, float] | None = None,
        brightness_cfg: Mapping[str, float] | None = None,
        num_distort_func: int = 4,
    ) -> None:
        super().__init__()
        self.require(0 < num_distort_func <= 4, f'num_distort_func must be from 1 to 4, but got {num_distort_func}.')
        usual = dict(min=0.5, max=1.5, prob=0.5)
        self.configs = [config or usual for config in (brightness_cfg, contrast_cfg, saturation_cfg)]
        self.configs.append(hue_cfg or dict(min=-18, max=18, prob=0.5))
        for config in self.configs:
            self.require(config.keys() >= usual.keys(), f'each cfg needs min, max and prob, but got {config}.')
            self.require_probability('prob', config['prob'])
        self.num_distort_func = num_distort_func

    def _draw(self, sample: LazySample, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        brightness = self.configs[_BRIGHTNESS]
        if brightness['prob']:
            self._require_brightness(sample, 'brightness_cfg', brightness['min'], brightness['max'])
        matrix = np.eye(3, 4)  # All four are linear, so they take one pass together.
        for kind in rng.permutation(4)[: self.num_distort_func]:
            config = self.configs[kind]
            if rng.random() >= config['prob']:
                continue
            amount = rng.uniform(config['min'], config['max'])
            if kind == _BRIGHTNESS:
                matrix[:, 3] += amount
            elif kind == _CONTRAST:
                matrix *= amount
            elif kind == _SATURATION:
                matrix = amount * matrix + (1 - amount) * np.dot(_LUMA, matrix)
            else:
                cos = math.cos(amount * math.pi)
                sin = math.sin(amount * math.pi)
                matrix = _BGR_FROM_YIQ @ [[1, 0, 0], [0, cos, -sin], [0, sin, cos]] @ _YIQ_FROM_BGR @ matrix
        return functools.partial(_mixed, matrix)


def _in_bands(image: Tensor, function: Callable[[np.ndarray, np.ndarray], object]) -> Tensor:
    """Have ``function`` write each band of a new float32 image, from a copy in floats that it may edit."""
    source = SourceImage(image).array
    out = np.empty(source.shape, np.float32)
    rows = max(_BAND // source.shape[1], 1)
    for top in range(0, len(source), rows):
        function(source[top : top + rows].astype(np.float32), out[top : top + rows])
    return SourceImage(out).pixels


def _mixed(matrix: np.ndarray, image: Tensor) -> Tensor:
    """Return ``matrix @ (blue, green, red, 1)`` for each pixel."""
    if image.is_cpu:
        return _in_bands(image, lambda band, out: cv2.transform(band, matrix, out))
    *weights, result = send(torch.tensor(matrix.T.tolist()), image.device)[..., None, None]
    # Autocast would run a product of matrices in half precision.
    for weight, plane in zip_strict(weights, image.float()):
        result = torch.addcmul(result, weight, plane)
    return result


def _through_hsv(levels: np.ndarray, saturation: float, hue: float, order: np.ndarray | None, image: Tensor) -> Tensor:
    if not image.is_cpu:
        result = _turned(_mixed(levels, image), saturation, hue)
        return result if order is None else _mixed(order, result)
    change = np.array([[1, 0, 0, hue % 360], [0, saturation, 0, 0], [0, 0, 1, 0]])

    def write(band: np.ndarray, out: np.ndarray) -> None:
        hsv = cv2.cvtColor(cv2.transform(band, levels, out), cv2.COLOR_BGR2HSV, band)
        hsv = cv2.transform(hsv, change, out)
        if saturation > 1:
            np.minimum(hsv[..., 1], 1, out=hsv[..., 1])
        if order is None:
            cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR, out)
        else:
            cv2.transform(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR, band), order, out)

    return _in_bands(image, write)


def _turned(image: Tensor, saturation: float, hue: float) -> Tensor:
    """Go through OpenCV's HSV of floats and back, in torch."""
    blue, green, red = image
    value = image.amax(dim=0)
    tiny = torch.finfo(torch.float32).eps
    spread = value - image.amin(dim=0)
    sixths = torch.where(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    sixths = torch.where(value == red, green - blue, sixths) / (spread + tiny) + hue / 60
    share = spread / (value.abs() + tiny) * saturation
    places = torch.stack([sixths + 1, sixths + 3, sixths + 5]) % 6
    if saturation > 1:
        share.clamp_(max=1)
    return value - value * share * places.minimum(4 - places).clamp_(0, 1)
