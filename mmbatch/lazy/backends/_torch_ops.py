"""Run the render ops of a whole batch with torch.

The ops of one kind that are due, in all the images, run together. Each one's region is cut into small square tiles, and
the tiles are the batch that torch sees. So an op works on its own region only, yet costs no launch of its own.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Tuple

import numpy as np
import torch
from torch import Tensor

from ..._utils import UINT16, send_all
from ...structures import Size
from ..plan import Fill, LookUp, Mix, Paint, Region, Remap, RenderOp, Window, as_window, footprint, unknown_op
from ._torch_sampling import Sampler, look_up, pools, upload

_ORDER = Fill, Remap, Paint, LookUp, Mix  # A later kind waits while an earlier one is due, so that more of it gathers.

_Place = Tuple[int, int]
"""The number of a program, and of a job within it."""
_TILE = 32
_FEWEST_TILES = 1024  # At once. Less than this saves no memory worth a launch.


class _Job(NamedTuple):
    """An op of the image ``row``, and the output pixels that it may touch."""

    row: int
    op: Any
    reach: Region


def _waves(programs: list[list[_Job]]) -> Iterator[tuple[Any, int, list[_Job]]]:
    """Yield a kind of op, a layer, and the jobs of that kind on it that wait for no other."""
    for job in itertools.chain(*programs):
        if type(job.op) not in _ORDER:
            raise unknown_op(job.op)
    waits_for: dict[_Place, set[_Place]] = {}
    for program, jobs in enumerate(programs):
        for number, job in enumerate(jobs):
            earlier = [before for before in range(number) if _interferes(jobs[before].op, job.op)]
            waits_for[program, number] = {(program, before) for before in earlier}

    while waits_for:
        due: dict[tuple[int, int], list[_Place]] = defaultdict(list)  # By the rank of their kind, and their layer.
        for (program, number), awaited in waits_for.items():
            if waits_for.keys().isdisjoint(awaited):
                op = programs[program][number].op
                due[_ORDER.index(type(op)), op.layer].append((program, number))
        rank, layer = min(due)
        yield _ORDER[rank], layer, [programs[program][number] for program, number in due[rank, layer]]
        for place in due[rank, layer]:
            del waits_for[place]


def _interferes(earlier: RenderOp, later: RenderOp) -> bool:
    if isinstance(earlier, Remap) or isinstance(later, Remap):
        return True
    if earlier.layer > _top_layer(later) or later.layer > _top_layer(earlier):
        return False
    one = earlier.region
    other = later.region
    return one.left < other.right and other.left < one.right and one.top < other.bottom and other.top < one.bottom


def _top_layer(op: RenderOp) -> int:
    """Return the highest layer that an op uses. A mix also reads the layer above its own."""
    return op.layer + 1 if isinstance(op, Mix) else op.layer


class _Tiles(NamedTuple):
    owners: np.ndarray
    """``(T,)``: the job of each tile."""
    pixels: Tensor
    """``(T, h, w)``: each pixel's place in a layer. Those outside the region have a spare place at its end."""
    x: Tensor
    y: Tensor
    """The centre of each pixel, or where a grid has sent it. They broadcast to ``(T, h, w)``."""


class Layers:
    """The float32 layers of ``count`` images, each ``(C, pixels)``."""

    def __init__(self, count: int, channels: int, size: Size, device: torch.device) -> None:
        self._shape = (channels, count, *size)
        self._device = device
        self._spare = count * math.prod(size)  # The place after the last pixel, which takes what must not be written.
        # A function that referred to `self` would make a cycle, and hold the layers until the collector next runs.
        new = functools.partial(torch.empty, channels, self._spare + 1, dtype=torch.float32, device=device)
        self._layers: dict[int, Tensor] = defaultdict(new)
        self._positions: Tensor | None = None  # Under a grid, `(2, pixels)`.

    def render(self, programs: Sequence[list[RenderOp]]) -> Tensor:
        """Return ``(B, C, H, W)`` images."""
        self._run([[_Job(row, op, op.region) for op in ops] for row, ops in enumerate(programs)])
        return self._images(0).transpose(0, 1)

    def _images(self, layer: int) -> Tensor:
        return self._layers[layer][:, :-1].view(self._shape)

    def _run(self, programs: list[list[_Job]]) -> None:
        runners = {Fill: self._fill, Remap: self._remap, Paint: self._paint, LookUp: self._look_up, Mix: self._mix}
        for kind, layer, jobs in _waves(programs):
            runners[kind](jobs, layer)

    def _fill(self, jobs: list[_Job], layer: int) -> None:
        rectangles, jobs = self._rectangles(jobs)
        if rectangles:
            colours = upload(np.array([op.colour for op, _ in rectangles]), self._device)
            for number, (_, window) in enumerate(rectangles):
                self._images(layer)[window] = colours[:, number, None]
        for tiles in self._tiles(jobs):
            colours = upload(np.array([job.op.colour for job in jobs])[tiles.owners], self._device)
            self._write(self._layers[layer], tiles, colours)

    def _mix(self, jobs: list[_Job], layer: int) -> None:
        rectangles, jobs = self._rectangles(jobs)
        for op, window in rectangles:
            self._images(layer)[window].lerp_(self._images(layer + 1)[window], op.weight)
        for tiles in self._tiles(jobs):
            weights = upload(np.array([job.op.weight for job in jobs])[tiles.owners], self._device)
            first = _read(self._layers[layer], tiles.pixels)
            second = _read(self._layers[layer + 1], tiles.pixels)
            self._write(self._layers[layer], tiles, first.lerp_(second, weights))

    def _look_up(self, jobs: list[_Job], layer: int) -> None:
        for hsv in (False, True):
            alike = [job for job in jobs if job.op.table.hsv == hsv]
            tables = [job.op.table for job in alike]
            pixels = self._layers[layer]
            for tiles in self._tiles(alike):
                self._write(pixels, tiles, look_up(_read(pixels, tiles.pixels), tables, tiles.owners))

    def _paint(self, jobs: list[_Job], layer: int) -> None:
        sampled = []
        images = []
        matrices = []
        for job in jobs:
            window = as_window([job.op]) if self._is_rectangle(job) else None
            if window is not None:
                left, top, right, bottom, _ = job.reach
                self._images(layer)[:, job.row, top:bottom, left:right] = _flipped(window)
                continue
            rows, columns = footprint(job.op)  # Positions in float32 are more exact from its corner.
            footprint_from_source = np.array([[1, 0, -0.5 - columns.start], [0, 1, -0.5 - rows.start], [0, 0, 1]])
            sampled.append(job)
            images.append(job.op.source.pixels[:, rows, columns])
            matrices.append(footprint_from_source @ job.op.matrix)
        for pool in pools(images, limit=4 * math.prod(self._shape)):
            sampler = Sampler([images[index] for index in pool])
            pool_matrices = np.array(matrices)[pool]
            for tiles in self._tiles([sampled[index] for index in pool]):
                positions = _project(pool_matrices[tiles.owners], tiles.x, tiles.y)
                self._write(self._layers[layer], tiles, sampler.sample(tiles.owners, *positions))

    def _remap(self, jobs: list[_Job], layer: int) -> None:
        grids = [job.op.grid for job in jobs]
        sampler = Sampler(send_all([torch.from_numpy(g.displacement).permute(2, 0, 1) for g in grids], self._device))
        matrices = np.array([job.op.matrix for job in jobs])
        factors = np.array([(*np.divide(grid.displacement.shape[:2], grid.size), *grid.scale) for grid in grids])
        positions = torch.full((2, self._spare + 1), -1.0, device=self._device)  # -1 is outside every region.
        for tiles in self._tiles(jobs):
            x, y = _project(matrices[tiles.owners], tiles.x, tiles.y)
            rows, columns, x_scale, y_scale = upload(factors[tiles.owners], self._device)
            shown = sampler.sample(tiles.owners, x * columns - 0.5, y * rows - 0.5)
            shown[0].addcmul_(x, x_scale)
            shown[1].addcmul_(y, y_scale)
            self._write(positions, tiles, shown)
        outer = self._positions
        self._positions = positions
        self._run([[_Job(job.row, op, job.reach) for op in job.op.ops] for job in jobs])
        self._positions = outer

    def _is_rectangle(self, job: _Job) -> bool:
        return self._positions is None and not job.op.region.edges

    def _rectangles(self, jobs: list[_Job]) -> tuple[list[tuple[Any, tuple[slice, ...]]], list[_Job]]:
        """Return the ops that a slice can do, each with that slice, and the other jobs.

        Images in a row that have the same op share one slice.
        """
        runs: list[list[_Job]] = []
        others = []
        for job in jobs:
            if not self._is_rectangle(job):
                others.append(job)
            elif runs and runs[-1][-1].op == job.op and runs[-1][-1].row + 1 == job.row:
                runs[-1].append(job)
            else:
                runs.append([job])
        rectangles: list[tuple[Any, tuple[slice, ...]]] = []
        for run in runs:
            op = run[0].op
            left, top, right, bottom, _ = op.region
            rectangles.append((op, np.s_[:, run[0].row : run[-1].row + 1, top:bottom, left:right]))
        return rectangles, others

    def _tiles(self, jobs: list[_Job]) -> Iterator[_Tiles]:
        """Yield tiles that cover the jobs, for about half as many pixels at once as the images have."""
        if not jobs:
            return
        owners, table = self._tile_table(jobs)
        simple = self._positions is None and not any(job.op.region.edges for job in jobs)
        # Anything else takes about twice the memory for each pixel.
        at_once = max(self._spare / _TILE**2 * (0.55 if simple else 0.275), _FEWEST_TILES)
        within_tile = torch.arange(_TILE, device=self._device)
        for part in np.array_split(np.arange(len(owners)), math.ceil(len(owners) / at_once)):
            corners = upload(table[part], self._device, np.int64)
            # A tile that overhangs its region does the last row or column again, which needs no mask.
            places = torch.minimum(corners[1:3] + within_tile, corners[3:])
            index = corners[0].add(places[1].mT, alpha=self._shape[3]) + places[0]
            if self._positions is None:
                centres = places + 0.5
                tiles = _Tiles(owners[part], index, centres[0], centres[1].mT)
            else:
                tiles = _Tiles(owners[part], index, *_read(self._positions, index))
            if not simple:
                self._exclude([job.op.region for job in jobs], tiles)
            yield tiles

    def _tile_table(self, jobs: list[_Job]) -> tuple[np.ndarray, np.ndarray]:
        """Return the job of each tile, and five numbers for each.

        The numbers are where its image starts in a layer, its left and top, and the last column and row of its region.
        """
        rows, lefts, tops, rights, bottoms = np.array([(job.row, *job.reach[:4]) for job in jobs]).T
        across = (rights - lefts + _TILE - 1) // _TILE
        down = (bottoms - tops + _TILE - 1) // _TILE
        counts = across * down
        owners = np.arange(len(jobs)).repeat(counts)
        within_job = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        tile_rows, tile_columns = np.divmod(within_job, across[owners])
        table = [
            rows[owners].astype(np.int64) * math.prod(self._shape[2:]),
            lefts[owners] + tile_columns * _TILE,
            tops[owners] + tile_rows * _TILE,
            rights[owners] - 1,
            bottoms[owners] - 1,
        ]
        return owners, np.column_stack(table)

    def _exclude(self, regions: Sequence[Region], tiles: _Tiles) -> None:
        """Send the pixels that lie outside their region to the spare place."""
        owners, index, x, y = tiles
        if self._positions is not None:
            left, top, right, bottom = upload(np.array([region[:4] for region in regions])[owners], self._device)
            index.masked_fill_(~((x >= left) & (x < right) & (y >= top) & (y < bottom)), self._spare)
        # An edge keeps the points where a * x + b * y + c >= 0, so one of zeros keeps all.
        edges = list(itertools.zip_longest(*(region.edges for region in regions), fillvalue=(0, 0, 0)))
        if edges:
            for a, b, c in upload(np.array(edges).swapaxes(0, 1)[owners], self._device):
                index.masked_fill_(a * x < -torch.addcmul(c, b, y), self._spare)

    def _write(self, layer: Tensor, tiles: _Tiles, values: Tensor) -> None:
        layer.index_copy_(1, tiles.pixels.flatten(), values.expand(len(layer), *tiles.pixels.shape).flatten(1))


def _flipped(window: Window) -> Tensor:
    axes = [axis for axis, reverses in ((1, window.upside_down), (2, window.mirrored)) if reverses]
    if not axes:
        return window.pixels
    pixels = window.pixels.float() if window.pixels.dtype == UINT16 else window.pixels
    return pixels.flip(axes)


def _read(layer: Tensor, index: Tensor) -> Tensor:
    return layer.index_select(1, index.flatten()).view(-1, *index.shape)


def _project(matrices: np.ndarray, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Warp the positions of each tile by its matrix. Upright warps keep rows and columns apart."""
    (a, b, c), (d, e, f), (g, h, i) = upload(matrices, x.device)
    affine = (matrices[:, 2] == (0, 0, 1)).all()
    upright = affine and not matrices[:, 0, 1].any() and not matrices[:, 1, 0].any()
    if upright:
        return torch.addcmul(c, a, x), torch.addcmul(f, e, y)
    across = torch.addcmul(c, b, y).addcmul(a, x)
    down = torch.addcmul(f, e, y).addcmul(d, x)
    if affine:
        return across, down
    depth = torch.addcmul(i, h, y).addcmul(g, x).clamp_(min=1e-9)
    return across.div_(depth), down.div_(depth)
