"""Twins of mmyolo's resizes. In a preprocessor they run in training only."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..plan import Computed, Projection
from ..registry import MODELS
from ..targets import Border, Scene
from ._context import Context
from ._detail import EVERY_PIXEL, Detail
from ._resize import Resize, resized, rounded_down_to_fit, scale_factor
from ._twin import GEOMETRY, Data, Twin

_WRITES = 'scale_factor', 'homography_matrix'
_OMITS = ('scale',)


@MODELS.register_module()
class YOLOv5KeepRatioResize(Resize):
    """Fit the image to ``scale``. It shrinks by area, so fine patterns don't alias.

    Args:
        scale: The long and the short edge, or one number for both.
        keep_ratio: Has no effect, as in mmyolo.
        **kwargs: ``clip_object_border`` and the other arguments of :class:`Resize`.
    """

    twin = Twin(('mmyolo.YOLOv5KeepRatioResize',), GEOMETRY, _WRITES, _OMITS)
    training_only = True
    scale: tuple[int, int]

    def __init__(self, scale: int | Sequence[int], keep_ratio: bool = True, **kwargs: Any) -> None:
        super().__init__(scale, keep_ratio=True, **kwargs)

    def detail(self) -> Detail:
        return Detail(self.scale, 'edges')

    def edit(self, scene: Scene, context: Context) -> Scene:
        scene = scene.padded_out()
        before = scene.size
        after = rounded_down_to_fit(before, self.scale)
        move = Projection.resize(before, after)
        moved = context.before_move(scene, move).moved(move, border=Border(self.clip_object_border, drop=False))
        if max(self.scale) < max(before) or min(self.scale) < min(before):
            shrink = functools.partial(resized, size=after, by_area=True)
            moved = moved.replaced(picture=Computed((scene.picture,), shrink, after))
        return moved.with_meta(scale=self.scale, scale_factor=scale_factor(scene, before, after))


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

    twin = Twin(('mmyolo.LetterResize',), GEOMETRY | Data.SEMANTIC_MAPS, _WRITES, (*_OMITS, 'pad_param'))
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

    def detail(self) -> Detail:
        return EVERY_PIXEL  # A sample's batch_shape may ask for any size.

    def edit(self, scene: Scene, context: Context) -> Scene:
        before = np.array(scene.size)
        size = np.array(scene.get('batch_shape', self.scale[::-1]), int)
        ratio = min(*(size / before), np.inf if self.allow_scale_up else 1)
        inner = size if self.stretch_only else np.maximum((before * ratio).round().astype(int), 1)
        padding = (size - inner) % 32 if self.use_mini_pad else size - inner
        top, left = (padding // 2).tolist()
        y_scale, x_scale = (inner / before).tolist()

        # mmyolo records the padding as top, bottom, left and right.
        leading = padding / 2 if self.half_pad_param else padding // 2
        earlier = np.multiply(scene.get('pad_param', 0), (y_scale, y_scale, x_scale, x_scale))
        pad_param = (np.column_stack([leading, padding - leading]).ravel() + earlier).astype(np.float32)
        factor = scale_factor(scene, scene.size, tuple(inner.tolist()))

        fill = (self.fill, *[0] * (scene.channels - 1)) if isinstance(self.fill, float) else self.fill
        move = Projection.scaling(tuple((inner + padding).tolist()), x_scale, y_scale, left, top)
        scene = context.before_move(scene, move).moved(move, fill, Border(self.clip_object_border, drop=False))
        return scene.with_padding(content=None).with_meta(scale=self.scale, scale_factor=factor, pad_param=pad_param)
