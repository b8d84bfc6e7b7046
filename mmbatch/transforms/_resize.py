"""Twins of mmdet's resizes. Their sizes are ``(width, height)``, as mmdet's are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..plan import Projection, Source
from ..registry import MODELS
from ..structures import Size
from ..targets import Border, Scene
from ._base import Transform
from ._context import Context
from ._detail import EVERY_PIXEL, Detail
from ._twin import GEOMETRY, Nested, NoTwin, Twin

_WRITES = 'scale_factor', 'homography_matrix'
_OMITS = 'scale', 'keep_ratio'
_RESIZES = ('mmdet.Resize', 'mmseg.Resize')


def scaled(size: Size, y_factor: float, x_factor: float) -> Size:
    return max(int(size[0] * y_factor + 0.5), 1), max(int(size[1] * x_factor + 0.5), 1)


def rounded_down_to_fit(size: Size, scale: tuple[int, int]) -> Size:
    """Return the size that fits ``scale``, the long and the short edge, with its sides rounded down."""
    factor = min(max(scale) / max(size), min(scale) / min(size))
    return max(int(size[0] * factor), 1), max(int(size[1] * factor), 1)


def scale_factor(scene: Scene, before: Size, after: Size) -> tuple[float, float]:
    """Return the ``(x, y)`` factor of a resize, times that of the earlier ones, so that predictions map back."""
    x, y = scene.get('scale_factor', (1.0, 1.0))[:2]
    return x * after[1] / before[1], y * after[0] / before[0]


def resized(image: Tensor, size: Size, by_area: bool = False) -> Tensor:
    """Resample a ``(C, H, W)`` image as ``mmcv.imresize`` does, bilinearly or by area."""
    if image.is_cpu:
        array = cv2.resize(
            Source(image).array, size[::-1], interpolation=cv2.INTER_AREA if by_area else cv2.INTER_LINEAR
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

    def edit(self, scene: Scene, context: Context) -> Scene:
        return self._resize(scene, self._scale(scene.size, context.rng), context)

    def _size_after(self, size: Size, scale: tuple[int, int]) -> Size:
        return Detail(scale, self._fit).size(size)

    def _resize(self, scene: Scene, scale: tuple[int, int], context: Context) -> Scene:
        before = scene.size
        after = self._size_after(before, scale)
        move = Projection.resize(before, after)
        scene = context.before_move(scene, move).moved(move, border=Border(self.clip_object_border, drop=False))
        return scene.with_meta(scale=scale, scale_factor=scale_factor(scene, before, after), keep_ratio=self.keep_ratio)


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

    twin = Twin(_RESIZES, GEOMETRY, _WRITES, _OMITS, only_moves=True)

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

    def detail(self) -> Detail:
        return EVERY_PIXEL if self.scale is None else Detail(self.scale, self._fit, exact=True)


class _RandomResize(_Resize):
    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        # mmcv's own Resize doesn't move masks.
        if (found := nested.origin({'type': arguments.pop('resize_type', 'Resize')})) not in _RESIZES:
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

    twin = Twin(('mmcv.RandomResize',), GEOMETRY, _WRITES, _OMITS, only_moves=True)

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

    def detail(self) -> Detail:
        width, height = (np.max(self.scales, 0) * (self.ratio_range or (1, 1))[1]).astype(int).tolist()
        return Detail((width, height), self._fit)


@MODELS.register_module()
class RandomChoiceResize(_RandomResize):
    """Resize to one of ``scales``.

    Args:
        scales: A list of ``(width, height)``.
        **resize_kwargs: ``keep_ratio`` and the other arguments of :class:`Resize`.
    """

    twin = Twin(('mmcv.RandomChoiceResize',), GEOMETRY, _WRITES, (*_OMITS, 'scale_idx'), only_moves=True)

    def __init__(self, scales: Sequence[Any], **resize_kwargs: Any) -> None:
        super().__init__(**resize_kwargs)
        self.scales = [self.require_size('scales', each) for each in (scales if isinstance(scales, list) else [scales])]
        self.require(self.scales, 'scales is empty.')

    def edit(self, scene: Scene, context: Context) -> Scene:
        index = int(context.rng.integers(len(self.scales)))
        return self._resize(scene, self.scales[index], context).with_meta(scale_idx=index)

    def detail(self) -> Detail:
        return Detail.of_any(Detail(scale, self._fit) for scale in self.scales)
