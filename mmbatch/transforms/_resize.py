"""Resizes: mmdet's, whose sizes are ``(width, height)``, and our own, whose sizes are ``(height, width)``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..lazy.plan import Projection, SourceImage
from ..lazy.targets import LOSSLESS, MAX_SIDE, Border, LazySample
from ..registry import MODELS
from ..structures import Size
from ._base import EVERY_PIXEL, FITS, GEOMETRY, Context, MaxResolution, Nested, NoTwin, Transform, Twin

_WRITES = 'scale_factor', 'homography_matrix'
_OMITS = 'scale', 'keep_ratio'
_RESIZES = ('mmdet.Resize', 'mmseg.Resize')


def scaled(size: Size, y_factor: float, x_factor: float) -> Size:
    return max(int(size[0] * y_factor + 0.5), 1), max(int(size[1] * x_factor + 0.5), 1)


def rounded_down_to_fit(size: Size, scale: tuple[int, int]) -> Size:
    """Return the size that fits ``scale``, the long and the short edge, with its sides rounded down."""
    factor = min(max(scale) / max(size), min(scale) / min(size))
    return max(int(size[0] * factor), 1), max(int(size[1] * factor), 1)


def scale_factor(sample: LazySample, before: Size, after: Size) -> tuple[float, float]:
    """Return the ``(x, y)`` factor of a resize, times that of the earlier ones, so that predictions map back."""
    x, y = sample.get('scale_factor', (1.0, 1.0))[:2]
    return x * after[1] / before[1], y * after[0] / before[0]


def resized(image: Tensor, size: Size, by_area: bool = False) -> Tensor:
    """Resample a ``(C, H, W)`` image as ``mmcv.imresize`` does, bilinearly or by area."""
    if image.is_cpu:
        array = cv2.resize(
            SourceImage(image).array, size[::-1], interpolation=cv2.INTER_AREA if by_area else cv2.INTER_LINEAR
        )
        return torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)
    floats = F.interpolate(image[None].float(), size, mode='area' if by_area else 'bilinear')[0]
    return (floats if image.is_floating_point() else floats.round_()).to(image.dtype)


class _Resize(Transform):
    def __init__(
        self,
        keep_ratio: bool = False,
        clip_object_border: bool = True,
        backend: str = 'cv2',
        interpolation: str = 'bilinear',
        resize_type: Any = 'Resize',
    ) -> None:
        super().__init__()
        kind = getattr(resize_type, '__name__', resize_type).rpartition('.')[2]
        self.require(
            (backend, interpolation, kind) == ('cv2', 'bilinear', 'Resize'),
            f"only backend='cv2', interpolation='bilinear' and resize_type='Resize' can be honoured, but got "
            f'{backend!r}, {interpolation!r} and {kind!r}. Keep this step in the dataset pipeline.',
        )
        self.keep_ratio = keep_ratio
        self.clip_object_border = clip_object_border

    @property
    def _fit(self) -> str:
        return 'edges' if self.keep_ratio else 'stretch'

    def _scale(self, size: Size, rng: np.random.Generator) -> tuple[int, int]:
        raise NotImplementedError

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        return self._resize(sample, self._scale(sample.size, context.rng), context)

    def _size_after(self, size: Size, scale: tuple[int, int]) -> Size:
        return MaxResolution(scale, self._fit).size(size)

    def _resize(self, sample: LazySample, scale: tuple[int, int], context: Context) -> LazySample:
        before = sample.size
        after = self._size_after(before, scale)
        warp = Projection.resize(before, after)
        sample = context.before_warp(sample, warp).warped(warp, border=Border(self.clip_object_border, drop=False))
        return sample.with_meta(
            scale=scale, scale_factor=scale_factor(sample, before, after), keep_ratio=self.keep_ratio
        )


@MODELS.register_module()
class Resize(_Resize):
    """Resize to ``scale`` or by ``scale_factor``. It runs in evaluation too.

    Args:
        scale: ``(width, height)``, or one number for both.
        scale_factor: Instead of ``scale``: one factor, or ``(x, y)``.
        keep_ratio: Take the two numbers for the long and the short edge, and fit the image in.
        clip_object_border: Clip boxes to the output.
        backend: Only ``'cv2'``.
        interpolation: Only ``'bilinear'``.
    """

    replaces = Twin(_RESIZES, GEOMETRY, _WRITES, _OMITS, only_moves=True)

    training_only = False

    def __init__(
        self,
        scale: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        keep_ratio: bool = False,
        clip_object_border: bool = True,
        backend: str = 'cv2',
        interpolation: str = 'bilinear',
    ) -> None:
        super().__init__(keep_ratio, clip_object_border, backend, interpolation)
        self.require(scale is not None or scale_factor is not None, 'give scale or scale_factor.')
        self.scale = None if scale is None else self.require_size('scale', scale)
        self.scale_factor = np.broadcast_to(1.0 if scale_factor is None else scale_factor, 2).tolist()
        self.require(min(self.scale_factor) > 0, f'scale_factor must be positive, but got {scale_factor}.')

    def _scale(self, size: Size, rng: np.random.Generator) -> tuple[int, int]:
        return self.scale or scaled(size, *self.scale_factor[::-1])[::-1]

    def max_resolution(self) -> MaxResolution:
        return EVERY_PIXEL if self.scale is None else MaxResolution(self.scale, self._fit, exact=True)


class _RandomResize(_Resize):
    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        # mmcv's own Resize doesn't move masks.
        if (found := nested.qualified_name({'type': arguments.pop('resize_type', 'Resize')})) not in _RESIZES:
            raise NoTwin(f"it resizes with {found}, and only mmdet's and mmseg's Resize have a twin")
        return arguments


@MODELS.register_module()
class RandomResize(_RandomResize):
    """Resize to ``scale`` times a ratio from ``ratio_range``, or to a size between two scales.

    Args:
        scale: ``(width, height)``, or a list of two such.
        ratio_range: The lowest and highest ratio, for a single ``scale``.
        **resize_kwargs: ``keep_ratio`` and the other arguments of :class:`Resize`.
    """

    replaces = Twin(('mmcv.RandomResize',), GEOMETRY, _WRITES, _OMITS, only_moves=True)

    def __init__(self, scale: Sequence[Any], ratio_range: Sequence[float] | None = None, **resize_kwargs: Any) -> None:
        super().__init__(**resize_kwargs)
        between = isinstance(scale, Sequence) and len(scale) == 2 and isinstance(scale[0], Sequence)
        self.scales = [self.require_size('scale', each) for each in (scale if between else [scale])]
        self.ratio_range = None if between else self.require_range('ratio_range', ratio_range)

    def _scale(self, size: Size, rng: np.random.Generator) -> tuple[int, int]:
        if self.ratio_range is None:
            width, height = rng.integers(np.min(self.scales, 0), np.max(self.scales, 0), endpoint=True).tolist()
            return width, height
        ratio = rng.uniform(*self.ratio_range)
        return int(self.scales[0][0] * ratio), int(self.scales[0][1] * ratio)

    def max_resolution(self) -> MaxResolution:
        width, height = (np.max(self.scales, 0) * (self.ratio_range or (1, 1))[1]).astype(int).tolist()
        return MaxResolution((width, height), self._fit)


@MODELS.register_module()
class RandomChoiceResize(_RandomResize):
    """Resize to one of ``scales``.

    Args:
        scales: A list of ``(width, height)``.
        **resize_kwargs: ``keep_ratio`` and the other arguments of :class:`Resize`.
    """

    replaces = Twin(('mmcv.RandomChoiceResize',), GEOMETRY, _WRITES, (*_OMITS, 'scale_idx'), only_moves=True)

    def __init__(self, scales: Sequence[Any], **resize_kwargs: Any) -> None:
        super().__init__(**resize_kwargs)
        self.scales = [self.require_size('scales', each) for each in (scales if isinstance(scales, list) else [scales])]
        self.require(self.scales, 'scales is empty.')

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        index = int(context.rng.integers(len(self.scales)))
        return self._resize(sample, self.scales[index], context).with_meta(scale_idx=index)

    def max_resolution(self) -> MaxResolution:
        return MaxResolution.of_any(MaxResolution(scale, self._fit) for scale in self.scales)


@MODELS.register_module()
class FixScaleResize(Resize):
    """:class:`Resize`, except that with ``keep_ratio`` it rounds the sides down.

    Args:
        scale: ``(width, height)``, or one number for both. The others are :class:`Resize`'s too.
    """

    replaces = Resize.replaces._replace(of=('mmdet.FixScaleResize',))

    def _size_after(self, size: Size, scale: tuple[int, int]) -> Size:
        return rounded_down_to_fit(size, scale) if self.keep_ratio else super()._size_after(size, scale)

    def max_resolution(self) -> MaxResolution:
        # The loader rounds to the nearest size, so its own resize would not do.
        return super().max_resolution()._replace(exact=False) if self.keep_ratio else super().max_resolution()


@MODELS.register_module()
class Shrink(Transform):
    """Resize an image that is larger than ``scale``, and leave any other as it is.

    In a ``Fused``, it keeps full-size photos away from a recipe that runs on the device.

    Args:
        scale: ``(width, height)``, or one number for both.
        fit: ``'edges'`` takes ``scale`` for the long and the short edge, as ``Resize(keep_ratio=True)`` does. ``'box'``
            fits the image inside it, as a mosaic does. ``'stretch'`` caps each side on its own.
    """

    def __init__(self, scale: int | Sequence[int], fit: str = 'edges') -> None:
        super().__init__()
        self.require(fit in FITS, f'fit must be one of {FITS}, but got {fit!r}.')
        self._max_resolution = MaxResolution(self.require_size('scale', scale), fit)

    def max_resolution(self) -> MaxResolution:
        return self._max_resolution

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        before = sample.size
        height, width = map(min, before, self._max_resolution.size(before))
        if (height, width) == before:
            return sample
        sample = sample.warped(Projection.resize(before, (height, width)), border=LOSSLESS)
        return sample.with_meta(scale_factor=scale_factor(sample, before, (height, width)))


def _fitted(
    sample: LazySample, size: Size, pad_val: float | Sequence[float], centre: bool, most: float = np.inf
) -> LazySample:
    before = sample.size
    factor = min(size[0] / before[0], size[1] / before[1], most)
    inner = scaled(before, factor, factor)
    top, left = ((size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2) if centre else (0, 0)
    sample = sample.warped(Projection.resize(before, inner), border=LOSSLESS)
    sample = sample.with_padding(content=sample.padding.content or inner)
    sample = sample.with_meta(scale_factor=scale_factor(sample, before, inner))
    return sample.warped(Projection.scaling(size, left=left, top=top), pad_val, LOSSLESS)


@MODELS.register_module()
class Letterbox(Transform):
    """Scale each image to fit in ``size``, ``(height, width)``, and pad the rest with ``pad_val``.

    It runs in evaluation too. There the image always lies at the top left, so that ``scale_factor`` alone maps
    predictions back. So it does in a ``Fused``, unless that also augments and the sample has annotations.

    Args:
        size: ``(height, width)``, or the side of a square.
        pad_val: The colour around the image.
        center: Put the image in the middle, in training.
        allow_scale_up: Enlarge a smaller image.
    """

    training_only = False

    def __init__(
        self,
        size: int | Sequence[int],
        pad_val: float | Sequence[float] = 114,
        center: bool = True,
        allow_scale_up: bool = True,
    ) -> None:
        super().__init__()
        self.size = self.require_size('size', size)
        self.pad_val = pad_val
        self.center = center
        self.allow_scale_up = allow_scale_up

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        centre = self.center and not context.maps_back(sample)
        return _fitted(sample, self.size, self.pad_val, centre, np.inf if self.allow_scale_up else 1)


@MODELS.register_module()
class MultiScale(Transform):
    """Resize the whole batch to one size, and pick another every ``interval`` iterations.

    The size follows from the run's seed and the iteration, so all ranks agree on it, after a resume too.

    Args:
        sizes: The sizes to pick from, each ``(height, width)`` or the side of a square.
        size_range: Instead of ``sizes``: squares from ``low`` to ``high`` whose side is a multiple of ``size_divisor``.
        keep_ratio: Pad at the bottom and right with ``pad_val`` instead of stretching.
    """

    needs_batch = True

    def __init__(
        self,
        sizes: Sequence[int | Sequence[int]] | None = None,
        size_range: Sequence[int] | None = None,
        size_divisor: int = 32,
        interval: int = 10,
        keep_ratio: bool = False,
        pad_val: float | Sequence[float] = 114,
    ) -> None:
        super().__init__()
        self.require((sizes is None) != (size_range is None), 'give either sizes or size_range.')
        self.require(interval > 0 and size_divisor > 0, 'interval and size_divisor must be positive.')
        if sizes is None:
            low, high = self.require_range('size_range', size_range)
            self.require(high <= MAX_SIDE, f'size_range ends at {high}, past the limit of {MAX_SIDE} pixels a side.')
            sizes = range(low + -low % size_divisor, high + 1, size_divisor)
        self.sizes = [self.require_size('sizes', size) for size in sizes]
        self.require(self.sizes, 'there is no size to pick. Widen size_range, or list sizes.')
        self.interval = interval
        self.keep_ratio = keep_ratio
        self.pad_val = pad_val

    def _size(self, context: Context) -> Size:
        """Go through the sizes in shuffled rounds, in which none follows itself."""
        count = len(self.sizes)
        round_number, place = divmod(context.iteration // self.interval, count)
        if count <= 2:  # They can only take turns.
            return self.sizes[self._order(0, context)[place]]
        order = self._order(round_number + 1, context)
        previous = self._order(round_number, context)
        if order[0] == previous[-1]:
            order[[0, 1]] = order[[1, 0]]
        return self.sizes[order[place]]

    def _order(self, round_number: int, context: Context) -> np.ndarray:
        return np.random.default_rng([context.shared_seed, round_number]).permutation(len(self.sizes))

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        size = self._size(context)
        if self.keep_ratio:
            return [_fitted(sample, size, self.pad_val, centre=False) for sample in samples]
        return [sample.warped(Projection.resize(sample.size, size), border=LOSSLESS) for sample in samples]
