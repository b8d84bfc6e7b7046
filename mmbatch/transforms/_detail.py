"""How much of an image's detail a transform keeps, so that the loader need not decode the rest."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._versions import zip_strict
from ..structures import Size

FITS = ('box', 'edges', 'stretch')


class Detail(NamedTuple):
    """What a transform does depends on nothing but the image as resized to ``scale``, ``(width, height)``.

    Attributes:
        scale: None if it doesn't resize.
        fit: ``'box'`` fits the image inside ``scale``, as a mosaic does. ``'edges'`` takes ``scale`` for the long and
            the short edge, as ``Resize(keep_ratio=True)`` does. ``'stretch'`` doesn't keep the ratio.
        exact: Whether it always resizes to just that size, bilinearly. Otherwise that size is an upper bound.
        passes: Whether some images go on at their own size, so that the next transform has a say too.
    """

    scale: tuple[int, int] | None = None
    fit: str = 'box'
    exact: bool = False
    passes: bool = False

    def size(self, size: Size) -> Size:
        """Return what becomes of an image of ``size``. Both are ``(height, width)``."""
        if self.scale is None:
            return size
        width, height = self.scale
        if self.fit == 'stretch':
            return height, width
        if self.fit == 'edges':
            factor = min(max(self.scale) / max(size), min(self.scale) / min(size))
            return max(int(size[0] * factor + 0.5), 1), max(int(size[1] * factor + 0.5), 1)
        # In whole numbers one side comes out full, so fitting the result again changes nothing.
        return max(min(height, size[0] * width // size[1]), 1), max(min(width, size[1] * height // size[0]), 1)

    @staticmethod
    def of_any(details: Iterable[Detail]) -> Detail:
        """Return enough for an image that may meet any one of ``details``."""
        details = list(details)
        if EVERY_PIXEL in details:
            return EVERY_PIXEL
        passes = any(detail.passes for detail in details)
        sized = {detail._replace(passes=passes) for detail in details if detail.scale}
        squares = {detail for detail in sized if detail.fit == 'box' and len(set(detail.scale or ())) == 1}
        sized -= {square._replace(fit='edges') for square in squares}  # These two fits differ only in their rounding.
        if len(sized) < 2:
            return sized.pop() if sized else ANY_SIZE

        fits = {detail.fit for detail in sized}
        if len(fits) > 1 and 'stretch' in fits:
            return EVERY_PIXEL
        fit = 'edges' if 'edges' in fits else fits.pop()
        scales = [sorted(detail.scale) if fit == 'edges' else detail.scale for detail in sized if detail.scale]
        widths, heights = zip_strict(*scales)
        return Detail((max(widths), max(heights)), fit, False, passes)

    @staticmethod
    def of_chain(details: Iterable[Detail]) -> Detail:
        """Return enough for an image that meets ``details`` in turn."""
        met = []
        for detail in details:
            met.append(detail)
            if not detail.passes:
                return Detail.of_any(met)._replace(passes=False)
        return Detail.of_any(met)


ANY_SIZE = Detail(passes=True)
"""For a transform that acts alike at any size, as a flip does."""

EVERY_PIXEL = Detail()
"""For one whose result depends on the size in pixels, as a crop's does."""
