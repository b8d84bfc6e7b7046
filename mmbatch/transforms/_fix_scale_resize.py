"""The twin of mmdet's ``FixScaleResize``."""

from __future__ import annotations

from ..registry import MODELS
from ..structures import Size
from ._detail import Detail
from ._resize import Resize, rounded_down_to_fit


@MODELS.register_module()
class FixScaleResize(Resize):
    """:class:`Resize`, except that with ``keep_ratio`` it rounds the sides down.

    Args:
        scale: ``(width, height)``, or one number for both. The others are :class:`Resize`'s too.
    """

    twin = Resize.twin._replace(of=('mmdet.FixScaleResize',))

    def _size_after(self, size: Size, scale: tuple[int, int]) -> Size:
        return rounded_down_to_fit(size, scale) if self.keep_ratio else super()._size_after(size, scale)

    def detail(self) -> Detail:
        # The loader rounds to the nearest size, so its own resize would not do.
        return super().detail()._replace(exact=False) if self.keep_ratio else super().detail()
