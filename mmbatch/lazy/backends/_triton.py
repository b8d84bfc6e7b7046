"""Render a batch with Triton: one launch, which interprets a table of all its render ops. The table needs no Triton.

The kernel keeps one colour and one position for each pixel, and a short stack. A layer above the first begins with
``SAVE``, which pushes the colour, and ends with ``MIX``. ``REMAP`` pushes the position, and ``END_REMAP`` restores it.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._utils import send_all, zip_strict
from ..plan import (
    Fill,
    Grid,
    LazyImage,
    LookUp,
    Mix,
    Paint,
    Region,
    Remap,
    RenderOp,
    SourceImage,
    compile_image,
    unknown_op,
)
from . import _torch
from ._normalization import Normalization

FILL, PAINT, LOOK_UP, SAVE, MIX, REMAP, END_REMAP = range(7)
DEPTH = 3
"""The depth of the stack: how many mixups and grids may lie within one another."""


class OpTable(NamedTuple):
    outputs: Tensor
    """int64 ``(B, 4)``: the first op, the one after the last, height and width."""
    ops: Tensor
    """int64 ``(S, 8)``: the operation, the left, top, right and bottom of the output pixels that it may touch, the
    start of its numbers, how many edges it has, and the row of its image."""
    images: Tensor
    """int64 ``(I, 7)``, for sources and grids alike: the address, three sizes and three strides."""
    numbers: Tensor
    """float32. For each source channel its output channel, mean and std. Then, for each op, the rectangle of its
    region, its edges and its arguments."""
    tensors: list[Tensor]
    """What the addresses point to. The first is a source."""


def tabulate(lazy_images: Sequence[LazyImage], normalization: Normalization, device: torch.device) -> OpTable | None:
    """Return the table on ``device``, or None if the images nest too deeply or their sources aren't alike."""
    writer = _Writer()
    order = normalization.order
    for _, output_channel, mean, std in sorted(
        zip_strict(order, range(len(order)), normalization.mean, normalization.std)
    ):
        writer.numbers += [output_channel, mean, std]
    spans = []
    for lazy_image in lazy_images:
        start = len(writer.ops)
        writer.write(compile_image(lazy_image), Region(0, 0, *lazy_image.size[::-1]))
        spans.append((start, len(writer.ops), *lazy_image.size))

    sources = [source.pixels for source in writer.sources]
    kinds = {(pixels.device, pixels.shape[0], pixels.dtype) for pixels in sources}
    if writer.depth > DEPTH or not sources or kinds != {(device, len(normalization.order), sources[0].dtype)}:
        return None
    fields = send_all([torch.from_numpy(grid.displacement).permute(2, 0, 1) for grid in writer.grids], device)
    tensors = [*sources, *fields]
    ops = np.array(writer.ops, np.int64)
    ops[ops[:, 0] == REMAP, -1] += len(sources)
    images = np.array([(image.data_ptr(), *image.shape, *image.stride()) for image in tensors], np.int64)
    arrays = np.array(spans, np.int64), ops, images, np.array(writer.numbers, np.float32)
    return OpTable._make([*send_all([torch.from_numpy(array) for array in arrays], device), tensors])


class _Writer:
    def __init__(self) -> None:
        self.ops: list[tuple[int, ...]] = []
        self.numbers: list[float] = []
        self.sources: dict[SourceImage, int] = {}
        self.grids: dict[Grid, int] = {}
        self.depth = 0

    def write(self, ops: Sequence[RenderOp], outer: Region, layer: int = 0, remaps: int = 0) -> None:
        """Add ops that begin on ``layer``, lie within ``remaps`` grids, and touch no pixel beyond ``outer``."""
        self.depth = max(self.depth, layer + remaps)
        for op in ops:
            while layer < op.layer + isinstance(op, Mix):
                self._add(SAVE, outer, outer)
                layer += 1
                self.depth = max(self.depth, layer + remaps)
            region = op.region
            reach = outer if remaps else region  # Under a grid, a region says nothing of the output's pixels.
            if isinstance(op, Paint):
                image = self.sources.setdefault(op.source, len(self.sources))
                self._add(PAINT, reach, region, np.ravel(op.matrix).tolist(), image)
            elif isinstance(op, Fill):
                self._add(FILL, reach, region, op.colour)
            elif isinstance(op, LookUp):
                self._add(LOOK_UP, reach, region, [op.table.hsv, *op.table.values.ravel().tolist()])
            elif isinstance(op, Mix):
                self._add(MIX, outer, region, [op.weight])  # It pops the stack, so it runs wherever its SAVE did.
                layer -= 1
            elif isinstance(op, Remap):
                grid = op.grid
                cells = np.divide(grid.displacement.shape[:2], grid.size)[::-1]
                arguments = [*np.ravel(op.matrix), *cells, *grid.scale]
                self._add(REMAP, reach, region, arguments, self.grids.setdefault(grid, len(self.grids)))
                self.write(op.ops, reach, layer, remaps + 1)
                self._add(END_REMAP, reach, region)
            else:
                raise unknown_op(op)

    def _add(self, kind: int, reach: Region, region: Region, arguments: Sequence[float] = (), image: int = 0) -> None:
        self.ops.append((kind, *reach[:4], len(self.numbers), len(region.edges), image))
        self.numbers += region[:4]
        for edge in region.edges:
            self.numbers += edge
        self.numbers += arguments


def render(images: Sequence[LazyImage], normalization: Normalization, out: Tensor) -> None:
    """Render each image into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    table = tabulate(images, normalization, out.device)
    if table is None:
        warnings.warn(
            f"renderer='triton' leaves a batch to the slower torch renderer if it nests more than {DEPTH} mixups and "
            'grids, has images of several dtypes, or shows no image at all.',
            stacklevel=1,
        )
        _torch.render(images, normalization, out)
    elif not out.is_meta:
        launch(table, normalization.pad_value, out)


def launch(table: OpTable, pad_value: float, out: Tensor) -> None:
    kernel = _kernel(out.device)
    count, channels, height, width = out.shape
    tiles = -(-height // kernel.TILE_HEIGHT.value) * -(-width // kernel.TILE_WIDTH.value)
    with torch.cuda.device_of(out):  # Triton launches on the current device, wherever its arguments are.
        kernel.render[tiles, count, -(-channels // 3)](
            out, table.tensors[0], *table[:4], channels, height, width, *out.stride(), float(pad_value), num_warps=8
        )
    if out.is_cuda:  # A cached partner may have come up on another stream, and be freed before the kernel has run.
        stream = torch.cuda.current_stream(out.device)
        for image in table.tensors:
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
