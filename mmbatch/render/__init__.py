"""The renderers, one file for each back end."""

from __future__ import annotations

from ._compiled import load_kernels
from ._cpu import render_array
from ._normalization import Normalization
from ._raster import MAX_SOURCE, Raster
from ._renderers import RENDERERS, render
from ._triton import launch
from ._triton_table import tabulate

__all__: list[str] = []
