"""The programs of a batch, as the arrays that the Triton kernel interprets. This needs no Triton.

The kernel holds one colour and one position for each pixel, and a short stack. A layer above the first begins with
``SAVE``, which pushes the colour, and ends with ``MIX``. ``BEND`` pushes the position, and ``UNBEND`` restores it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._versions import zip_strict
from ..plan import (
    Bend,
    Fill,
    Grid,
    LookUp,
    Mix,
    Paint,
    Picture,
    Region,
    Source,
    Stroke,
    compile_picture,
    unknown_stroke,
)
from ..transport import send_all
from ._normalization import Normalization

FILL, PAINT, LOOK_UP, SAVE, MIX, BEND, UNBEND = range(7)
DEPTH = 3
"""Of the stack: how many mixups and grids may lie within one another."""


class Table(NamedTuple):
    pictures: Tensor
    """int64 ``(B, 4)``: the first stroke, the one after the last, height and width."""
    strokes: Tensor
    """int64 ``(S, 8)``: the operation, the left, top, right and bottom of the output pixels that it may touch, the
    start of its numbers, how many edges it has, and the row of its image."""
    images: Tensor
    """int64 ``(I, 7)``, for sources and grids alike: the address, three sizes and three strides."""
    numbers: Tensor
    """float32. For each source channel its output channel, mean and std. Then, for each stroke, the rectangle of its
    region, its edges and its arguments."""
    held: list[Tensor]
    """What the addresses point to. The first is a source."""


def tabulate(pictures: Sequence[Picture], normalization: Normalization, device: torch.device) -> Table | None:
    """Return the table on ``device``, or None if the pictures nest too deeply or their sources aren't alike."""
    writer = _Writer()
    order = normalization.order
    for _, output_channel, mean, std in sorted(
        zip_strict(order, range(len(order)), normalization.mean, normalization.std)
    ):
        writer.numbers += [output_channel, mean, std]
    spans = []
    for picture in pictures:
        start = len(writer.strokes)
        writer.write(compile_picture(picture), Region(0, 0, *picture.size[::-1]))
        spans.append((start, len(writer.strokes), *picture.size))

    sources = [source.pixels for source in writer.sources]
    kinds = {(pixels.device, pixels.shape[0], pixels.dtype) for pixels in sources}
    if writer.depth > DEPTH or not sources or kinds != {(device, len(normalization.order), sources[0].dtype)}:
        return None
    fields = send_all([torch.from_numpy(grid.displacement).permute(2, 0, 1) for grid in writer.grids], device)
    held = [*sources, *fields]
    strokes = np.array(writer.strokes, np.int64)
    strokes[strokes[:, 0] == BEND, -1] += len(sources)
    images = np.array([(image.data_ptr(), *image.shape, *image.stride()) for image in held], np.int64)
    arrays = np.array(spans, np.int64), strokes, images, np.array(writer.numbers, np.float32)
    return Table._make([*send_all([torch.from_numpy(array) for array in arrays], device), held])


class _Writer:
    def __init__(self) -> None:
        self.strokes: list[tuple[int, ...]] = []
        self.numbers: list[float] = []
        self.sources: dict[Source, int] = {}
        self.grids: dict[Grid, int] = {}
        self.depth = 0

    def write(self, strokes: Sequence[Stroke], outer: Region, layer: int = 0, bends: int = 0) -> None:
        """Add strokes that begin on ``layer``, lie within ``bends`` grids, and touch no pixel beyond ``outer``."""
        self.depth = max(self.depth, layer + bends)
        for stroke in strokes:
            while layer < stroke.layer + isinstance(stroke, Mix):
                self._add(SAVE, outer, outer)
                layer += 1
                self.depth = max(self.depth, layer + bends)
            region = stroke.region
            reach = outer if bends else region  # Under a grid, a region says nothing of the output's pixels.
            if isinstance(stroke, Paint):
                image = self.sources.setdefault(stroke.source, len(self.sources))
                self._add(PAINT, reach, region, stroke.matrix.ravel().tolist(), image)
            elif isinstance(stroke, Fill):
                self._add(FILL, reach, region, stroke.colour)
            elif isinstance(stroke, LookUp):
                self._add(LOOK_UP, reach, region, [stroke.table.hsv, *stroke.table.values.ravel().tolist()])
            elif isinstance(stroke, Mix):
                self._add(MIX, outer, region, [stroke.weight])  # It pops the stack, so it runs wherever its SAVE did.
                layer -= 1
            elif isinstance(stroke, Bend):
                grid = stroke.grid
                cells = np.divide(grid.displacement.shape[:2], grid.size)[::-1]
                arguments = [*stroke.matrix.ravel(), *cells, *grid.scale]
                self._add(BEND, reach, region, arguments, self.grids.setdefault(grid, len(self.grids)))
                self.write(stroke.strokes, reach, layer, bends + 1)
                self._add(UNBEND, reach, region)
            else:
                raise unknown_stroke(stroke)

    def _add(self, kind: int, reach: Region, region: Region, arguments: Sequence[float] = (), image: int = 0) -> None:
        self.strokes.append((kind, *reach[:4], len(self.numbers), len(region.edges), image))
        self.numbers += region[:4]
        for edge in region.edges:
            self.numbers += edge
        self.numbers += arguments
