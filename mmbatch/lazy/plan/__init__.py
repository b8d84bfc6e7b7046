"""Lazy images and warps, and their compilation to render ops.

Coordinates are continuous pixels, ``(x, y)``: an image spans ``[0, W] x [0, H]`` and its first pixel's centre is at
``(0.5, 0.5)``. Sizes are ``(height, width)``. A lazy image never changes its meaning, so a cache may keep a reference.
"""

from __future__ import annotations

from ._colour_table import ColourTable
from ._image import (
    Blend,
    Colour,
    Computed,
    LazyImage,
    Recolour,
    Shared,
    SourceImage,
    Stack,
    Warp,
    Warped,
    compute,
    is_resampled,
    sources,
    uncomputed,
)
from ._ops import (
    Fill,
    LookUp,
    Mix,
    Paint,
    Region,
    Remap,
    RenderOp,
    Window,
    as_window,
    compile_image,
    coverage,
    footprint,
    unknown_op,
)
from ._tile_grid import TileGrid, size_pair
from ._warps import AFFINE, Grid, Matrix, Projection, Row, as_matrix, multiply
from ._windows import Paste, PerPixel, narrowed

__all__: list[str] = []
