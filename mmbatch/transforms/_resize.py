"""Twins of mmdet's resizes. Their sizes are ``(width, height)``, as mmdet's are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..plan import Projection
from ..registry import MODELS
from ..structures import Size
from ..targets import Border, Scene
from ._base import Transform
from ._context import Context
from ._twin import GEOMETRY, Nested, NoTwin, Twin

_WRITES, _OMITS = ('scale_factor', 'homography_matrix'), ('scale', 'keep_ratio')


def scaled(size: Size, y_factor: float, x_factor: float) -> Size:
    return max(int(size[0] * y_factor + 0.5), 1), max(int(size[1] * x_factor + 0.5), 1)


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

    def _scale(self, size: Size, rng: np.random.Generator) -> tuple[int, int]:
        raise NotImplementedError

    def edit(self, scene: Scene, context: Context) -> Scene:
        size = scene.size
        width, height = scale = self._scale(size, context.rng)
        if self.keep_ratio:
            factor = min(max(scale) / max(size), min(scale) / min(size))
            height, width = scaled(size, factor, factor)
        return scene.moved(Projection.resize(size, (height, width)), border=Border(self.clip_object_border, drop=False))


@MODELS.register_module()
class Resize(_Resize):
    """Resize to ``scale`` or by ``scale_factor``. It runs in evaluation too."""

    twin = Twin(('mmdet.Resize',), GEOMETRY, _WRITES, _OMITS)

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


class _RandomResize(_Resize):
    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        # mmcv's own Resize doesn't move masks.
        if (found := nested.origin({'type': arguments.pop('resize_type', 'Resize')})) != 'mmdet.Resize':
            raise NoTwin(f"it resizes with {found}, and only mmdet's Resize has a twin")
        return arguments


@MODELS.register_module()
class RandomResize(_RandomResize):
    """Resize to ``scale`` times a ratio from ``ratio_range``, or to a size between two scales."""

    twin = Twin(('mmcv.RandomResize',), GEOMETRY, _WRITES, _OMITS)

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


@MODELS.register_module()
class RandomChoiceResize(_RandomResize):
    """Resize to one of ``scales``."""

    twin = Twin(('mmcv.RandomChoiceResize',), GEOMETRY, _WRITES, (*_OMITS, 'scale_idx'))

    def __init__(self, scales: Sequence[Any], **resize_kwargs: Any) -> None:
        super().__init__(**resize_kwargs)
        self.scales = [self.require_size('scales', each) for each in (scales if isinstance(scales, list) else [scales])]
        self.require(self.scales, 'scales is empty.')

    def _scale(self, size: Size, rng: np.random.Generator) -> tuple[int, int]:
        return self.scales[rng.integers(len(self.scales))]
