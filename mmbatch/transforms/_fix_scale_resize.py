"""The twin of mmdet's ``FixScaleResize``."""

from __future__ import annotations

from ..plan import Projection
from ..registry import MODELS
from ..targets import Border, Scene
from ._detail import Detail
from ._resize import Resize, scale_factor


@MODELS.register_module()
class FixScaleResize(Resize):
    """:class:`Resize`, except that with ``keep_ratio`` it rounds the sides down.

    Args:
        scale: ``(width, height)``, or one number for both. The others are :class:`Resize`'s too.
    """

    twin = Resize.twin._replace(of=('mmdet.FixScaleResize',))

    def _resize(self, scene: Scene, scale: tuple[int, int]) -> Scene:
        if not self.keep_ratio:
            return super()._resize(scene, scale)
        height, width = before = scene.size
        factor = min(max(scale) / max(before), min(scale) / min(before))
        after = max(int(height * factor), 1), max(int(width * factor), 1)
        scene = scene.recorded(scale=scale, scale_factor=scale_factor(scene, before, after), keep_ratio=True)
        return scene.moved(Projection.resize(before, after), border=Border(self.clip_object_border, drop=False))

    def detail(self) -> Detail | None:
        # The loader rounds to the nearest size, so its own resize would not do.
        return (detail := super().detail()) and detail._replace(exact=not self.keep_ratio)
