"""The renderers, one file for each back end."""

from __future__ import annotations

from ._compiled import kernels_for, load_kernels
from ._host import pixels_of, render_array, render_source, split
from ._normalization import Normalization
from ._raster import MAX_SOURCE, Raster
from ._renderers import RENDERERS, render
from ._triton import launch
from ._triton_table import tabulate
from ._unrendered import Unrendered, UnrenderedPlanes

__all__: list[str] = []
