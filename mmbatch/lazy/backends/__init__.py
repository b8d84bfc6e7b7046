"""The back ends that render lazy images: vector kernels and OpenCV on the host, torch and Triton on a device."""

from __future__ import annotations

from ._batch import RENDERERS, render
from ._compiled import kernels_for, load_kernels
from ._host import Unrendered, UnrenderedPlanes, pixels_of, render_array, render_source, split
from ._normalization import Normalization
from ._opencv import MAX_SOURCE, Raster
from ._triton import launch, tabulate

__all__: list[str] = []
