"""The twins of mmyolo's resizes, of one image and of a whole batch."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._utils import zip_strict
from ..lazy.plan import Computed, Projection, SourceImage
from ..lazy.targets import LOSSLESS, Border, LazySample
from ..registry import MODELS
from ..structures import Size
from ._base import EVERY_PIXEL, GEOMETRY, Context, Data, MaxResolution, Transform, Twin
from ._resize import Resize, resized, rounded_down_to_fit, scale_factor

_WRITES = 'scale_factor', 'homography_matrix'
_OMITS = ('scale',)
_MODES = ('nearest', 'bilinear', 'bicubic', 'area')
_OPENCV_MODES = {'nearest': cv2.INTER_NEAREST, 'bilinear': cv2.INTER_LINEAR, 'bicubic': cv2.INTER_CUBIC}


@MODELS.register_module()
class YOLOv5KeepRatioResize(Resize):
    """Fit the image to ``scale``. It shrinks by area, so fine patterns don't alias.

    Args:
        scale: The long and the short edge, or one number for both.
        keep_ratio: Has no effect, as in mmyolo.
        **kwargs: ``clip_object_border`` and the other arguments of :class:`Resize`.
    """

    replaces = Twin(('mmyolo.YOLOv5KeepRatioResize',), GEOMETRY, _WRITES, _OMITS)
    training_only = True
    scale: tuple[int, int]

    def __init__(self, scale: int | Sequence[int], keep_ratio: bool = True, **kwargs: Any) -> None:
        super().__init__(scale, keep_ratio=True, **kwargs)

    def max_resolution(self) -> MaxResolution:
        return MaxResolution(self.scale, 'edges')

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        sample = sample.padded_out()
        before = sample.size
        after = rounded_down_to_fit(before, self.scale)
        warp = Projection.resize(before, after)
        moved = context.before_warp(sample, warp).warped(warp, border=Border(self.clip_object_border, drop=False))
        if max(self.scale) < max(before) or min(self.scale) < min(before):
            shrink = functools.partial(resized, size=after, by_area=True)
            moved = moved.replaced(image=Computed((sample.image,), shrink, after))
        return moved.with_meta(scale=self.scale, scale_factor=scale_factor(sample, before, after))


@MODELS.register_module()
class LetterResize(Resize):
    """Fit the image to ``scale``, or to the sample's ``batch_shape``, and pad it equally on both sides.

    Args:
        scale: ``(width, height)``.
        pad_val: A dict with the ``img`` fill. As in mmyolo, a single float fills only the first channel.
        use_mini_pad: Pad only by what a multiple of 32 leaves over.
        stretch_only: Stretch instead of padding.
        allow_scale_up: Enlarge a smaller image.
        half_pad_param: Record half of the padding for each side, and not the whole pixels that each got.
        **kwargs: ``clip_object_border`` and the other arguments of :class:`Resize`.
    """

    replaces = Twin(('mmyolo.LetterResize',), GEOMETRY | Data.SEMANTIC_MAPS, _WRITES, (*_OMITS, 'pad_param'))
    training_only = True
    scale: tuple[int, int]

    def __init__(
        self,
        scale: int | Sequence[int],
        pad_val: float | Mapping[str, Any] = 0,
        use_mini_pad: bool = False,
        stretch_only: bool = False,
        allow_scale_up: bool = True,
        half_pad_param: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(scale, keep_ratio=True, **kwargs)
        self.fill = pad_val.get('img', 0) if isinstance(pad_val, Mapping) else pad_val
        self.use_mini_pad = use_mini_pad
        self.stretch_only = stretch_only and not use_mini_pad
        self.allow_scale_up = allow_scale_up
        self.half_pad_param = half_pad_param

    def max_resolution(self) -> MaxResolution:
        return EVERY_PIXEL  # A sample's batch_shape may ask for any size.

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        before = np.array(sample.size)
        size = np.array(sample.get('batch_shape', self.scale[::-1]), int)
        ratio = min(*(size / before), np.inf if self.allow_scale_up else 1)
        inner = size if self.stretch_only else np.maximum((before * ratio).round().astype(int), 1)
        padding = (size - inner) % 32 if self.use_mini_pad else size - inner
        top, left = (padding // 2).tolist()
        y_scale, x_scale = (inner / before).tolist()

        # mmyolo records the padding as top, bottom, left and right.
        leading = padding / 2 if self.half_pad_param else padding // 2
        earlier = np.multiply(sample.get('pad_param', 0), (y_scale, y_scale, x_scale, x_scale))
        pad_param = (np.column_stack([leading, padding - leading]).ravel() + earlier).astype(np.float32)
        factor = scale_factor(sample, sample.size, tuple(inner.tolist()))

        fill = (self.fill, *[0] * (sample.channels - 1)) if isinstance(self.fill, float) else self.fill
        warp = Projection.scaling(tuple((inner + padding).tolist()), x_scale, y_scale, left, top)
        sample = context.before_warp(sample, warp).warped(warp, fill, Border(self.clip_object_border, drop=False))
        return sample.with_padding(content=None).with_meta(scale=self.scale, scale_factor=factor, pad_param=pad_param)


@MODELS.register_module()
class PPYOLOEBatchRandomResize(Transform):
    """Stretch each image of the batch to one square, with one interpolation. Both change every ``interval`` iterations.

    They follow from the run's seed and the iteration, so all ranks agree on them.

    Args:
        random_size_range: The shortest and the longest side, each rounded to a multiple of ``size_divisor``.
        interval: How many iterations a draw lasts.
        size_divisor: What the side is a multiple of.
        random_interp: Pick one of ``interp_mode``.
        interp_mode: A list of ``'nearest'``, ``'bilinear'``, ``'bicubic'`` and ``'area'``, as ``F.interpolate`` means
            them, or without ``random_interp`` one of them.
        keep_ratio: Must be False, as in mmyolo.
    """

    replaces = Twin(('mmyolo.PPYOLOEBatchRandomResize',))
    needs_batch = True

    def __init__(
        self,
        random_size_range: Sequence[int],
        interval: int = 1,
        size_divisor: int = 32,
        random_interp: bool = True,
        interp_mode: str | Sequence[str] = _MODES,
        keep_ratio: bool = False,
    ) -> None:
        super().__init__()
        self.require(not keep_ratio, 'keep_ratio must be False. To keep the ratio, use mmbatch.MultiScale.')
        self.require(interval > 0 and size_divisor > 0, 'interval and size_divisor must be positive.')
        self.modes = [interp_mode] if isinstance(interp_mode, str) else list(interp_mode)
        self.require(
            self.modes and set(self.modes) <= set(_MODES) and (random_interp or len(self.modes) == 1),
            f'interp_mode must list some of {_MODES}, or be one of them without random_interp, not {interp_mode!r}.',
        )
        limits = self.require_range('random_size_range', random_size_range, lowest=size_divisor / 2)
        low, high = (round(side / size_divisor) * size_divisor for side in limits)
        self.sides = range(low, high + 1, size_divisor)
        self.interval = interval

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        rng = np.random.default_rng([context.shared_seed, context.iteration // self.interval])
        side = self.sides[rng.integers(len(self.sides))]
        mode = self.modes[rng.integers(len(self.modes))]
        return [_stretched(sample.padded_out(), (side, side), mode) for sample in samples]


def _stretched(sample: LazySample, size: Size, mode: str) -> LazySample:
    stretched = sample.warped(Projection.resize(sample.size, size), border=LOSSLESS)
    if mode == 'bilinear' and not isinstance(sample.image, SourceImage):  # It joins the warps before it.
        return stretched
    image = Computed((sample.image,), functools.partial(_interpolated, size, mode), size)
    return stretched.replaced(image=image, dtype=torch.float32)


def _interpolated(size: Size, mode: str, image: Tensor) -> Tensor:
    if not image.is_cpu:
        return F.interpolate(image[None].float(), size, mode=mode)[0]
    # OpenCV gives the same numbers several times faster. Planes go into the batch without being split again.
    out = np.empty((len(image), *size), np.float32)
    for plane, result in zip_strict(image.float().contiguous().numpy(), out):
        if mode == 'area':
            cv2.transpose(_pooled_rows(cv2.transpose(_pooled_rows(plane, size[0])), size[1]), result)
        else:
            cv2.resize(plane, size[::-1], result, interpolation=_OPENCV_MODES[mode])
    return torch.from_numpy(out)


def _pooled_rows(plane: np.ndarray, count: int) -> np.ndarray:
    """Return ``count`` rows, each the mean of all that it touches. OpenCV's area mode weighs them by their share."""
    edges = torch.arange(count + 1) * len(plane)
    starts = edges[:-1, None] // count
    stops = -(-edges[1:, None] // count)
    rows = starts + torch.arange(int((stops - starts).max()))
    weights = (rows < stops) / (stops - starts)
    return F.embedding_bag(
        rows.minimum(stops - 1), torch.from_numpy(plane), mode='sum', per_sample_weights=weights
    ).numpy()
