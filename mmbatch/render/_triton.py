"""The Triton renderer: one launch, from the sources where they lie to the finished batch."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from ..plan import Picture
from . import _torch
from ._normalization import Normalization
from ._triton_table import DEPTH, Table, tabulate


def render(pictures: Sequence[Picture], normalization: Normalization, out: Tensor) -> None:
    """Render each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    table = tabulate(pictures, normalization, out.device)
    if table is None:
        warnings.warn(
            f"renderer='triton' leaves a batch to the slower torch renderer if it nests more than {DEPTH} mixups and "
            'grids, has images of several dtypes, or shows no image at all.',
            stacklevel=1,
        )
        _torch.render(pictures, normalization, out)
    elif not out.is_meta:
        launch(table, normalization.pad_value, out)


def launch(table: Table, pad_value: float, out: Tensor) -> None:
    kernel = _kernel(out.device)
    count, channels, height, width = out.shape
    tiles = -(-height // kernel.TILE_HEIGHT.value) * -(-width // kernel.TILE_WIDTH.value)
    with torch.cuda.device_of(out):  # Triton launches on the current device, wherever its arguments are.
        kernel.render[tiles, count, -(-channels // 3)](
            out, table.held[0], *table[:4], channels, height, width, *out.stride(), float(pad_value), num_warps=8
        )
    if out.is_cuda:  # A cached partner may have come up on another stream, and be freed before the kernel has run.
        stream = torch.cuda.current_stream(out.device)
        for image in table.held:
            image.record_stream(stream)


def _kernel(device: torch.device) -> ModuleType:
    fix = 'Remove it from data_preprocessor, and the renderer is picked by device.'
    try:
        from triton import knobs
    except ImportError as error:
        raise ImportError(f"renderer='triton' needs Triton, and an old one won't do (3.8 is tested). {fix}") from error
    # The interpreter would read the addresses in the table as the host's.
    if device.type != ('cpu' if knobs.runtime.interpret else 'cuda'):
        raise ValueError(
            f"renderer='triton' runs on CUDA, or on the CPU under TRITON_INTERPRET=1, but not on {device}. {fix}"
        )
    return importlib.import_module('._triton_kernel', __package__)
