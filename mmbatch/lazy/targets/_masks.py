"""The column of masks in a group of instances: :class:`Bitmaps` or :class:`Polygons`.

Both have these methods, and none of them changes its object. Bounds and areas are in the image's pixels.

================== ==================================================================================================
``select(rows)``   Keep the rows at these distinct indices.
``cat(parts)``     Join columns of one kind.
``warped(w, cut)`` Follow a warp. Without ``cut``, polygons may reach past the canvas.
``whole(boxes)``   Before any warp: tell which masks show their whole object, so that its box may be taken from them.
``blank()``        Tell which are empty. mmdet gives such a mask to an object whose annotation has no usable one.
``bounds()``       Return ``(N, 4)`` bounds, which are zero where nothing is left.
``measure()``      Return those, and ``(N,)`` areas.
``fitted(which)``  Return masks of which those marked will be rendered out to their bounds, until the next warp.
``rendered()``     Return masks whose pixels are settled, so that a paste goes through the very same.
``crops(size)``    Return crops that cover the masks together, in an image of ``size``.
``without(cover)`` Return what the masks ``cover`` leave of these, and which rows lost something.
``detached()``     Return masks that keep no more pixels than show, for a cache.
``restore(size)``  Return ``PolygonMasks`` or ``CroppedMasks`` for an image of ``size``.
================== ==================================================================================================

They also have a length, ``nbytes``, and a ``stride``: how many times smaller than their image they came.
"""

from __future__ import annotations

from typing import Any, Union

from ..._utils import TargetError
from ...structures import CroppedMasks, Size, is_polygons, mask_size, stride_of
from ._bitmaps import Bitmaps
from ._polygons import Polygons

Masks = Union[Bitmaps, Polygons]


def masks_column(masks: Any, size: Size, hidden: bool = False) -> Masks:
    """Take masks in any container, for an image of ``size``. With ``hidden``, each lacks what other objects cover."""
    if is_polygons(masks):
        return Polygons.of(masks)
    stride = stride_of(mask_size(masks), size)
    if stride is None and len(masks):
        raise TargetError(
            f'has masks of {mask_size(masks)} for an image of {size}, so transforms would misplace them. Load the '
            'annotations before any step that resizes the image.'
        )
    return Bitmaps.of(CroppedMasks.of(masks), size, stride or 1, hidden)
