"""Pictures and moves, and their compilation to the strokes that the renderers run.

Coordinates are continuous pixels, ``(x, y)``: an image spans ``[0, W] x [0, H]`` and its first pixel's centre is at
``(0.5, 0.5)``. Sizes are ``(height, width)``. A picture's meaning never changes, so a cache may keep a reference.
"""

from __future__ import annotations

from ._colour_table import LEVELS, ColourTable
from ._grid import Grid
from ._paste import Paste, placed, window
from ._per_pixel import PerPixel, narrowed
from ._picture import (
    Blend,
    Colour,
    Computed,
    Move,
    Picture,
    Recolour,
    Shared,
    Source,
    Stack,
    Warp,
    compute,
    is_resampled,
    sources,
)
from ._program import (
    Bend,
    Fill,
    LookUp,
    Mix,
    Paint,
    Stroke,
    Window,
    as_window,
    compile_picture,
    coverage,
    footprint,
    unknown_stroke,
)
from ._projection import Projection
from ._region import Region
from ._tile_grid import TileGrid, size_pair

__all__: list[str] = []
