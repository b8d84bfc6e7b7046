"""A cap on the size at which images leave a worker."""

from __future__ import annotations

from collections.abc import Sequence

from ..plan import Projection
from ..registry import MODELS
from ..targets import LOSSLESS, Scene
from ._base import Transform
from ._context import Context
from ._detail import FITS, Detail
from ._resize import scale_factor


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
        self._detail = Detail(self.require_size('scale', scale), fit)

    def detail(self) -> Detail:
        return self._detail

    def edit(self, scene: Scene, context: Context) -> Scene:
        before = scene.size
        height, width = map(min, before, self._detail.size(before))
        if (height, width) == before:
            return scene
        scene = scene.moved(Projection.resize(before, (height, width)), border=LOSSLESS)
        return scene.with_meta(scale_factor=scale_factor(scene, before, (height, width)))
