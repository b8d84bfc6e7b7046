"""The torch renderer: batched ``grid_sample`` in float32, on any device. It is the reference for the others."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops import grid_sample
from ..plan import (
    Bend,
    ColourTable,
    Fill,
    LookUp,
    Mix,
    Paint,
    Picture,
    Region,
    Step,
    as_window,
    compile_picture,
    footprint,
    unknown_step,
)
from ..transport import send, send_all
from ._normalization import Normalization


def render(pictures: Sequence[Picture], normalization: Normalization, out: Tensor) -> None:
    """Draw each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    programs = [compile_picture(picture) for picture in pictures]
    windows = enumerate(map(as_window, programs))
    images = {index: w.pixels for index, w in windows if w and not (w.mirrored or w.upside_down)}
    drawn = [index for index in range(len(programs)) if index not in images]
    with torch.autocast(out.device.type, enabled=False):
        if drawn:
            height, width = (max(pictures[index].size[axis] for index in drawn) for axis in (0, 1))
            x = (torch.arange(width, device=out.device) + 0.5).expand(len(drawn), height, width)
            y = (torch.arange(height, device=out.device) + 0.5)[:, None].expand_as(x)
            layers: dict[int, Tensor] = defaultdict(lambda: x.new_zeros(len(drawn), out.shape[1], height, width))
            _run({row: programs[index] for row, index in enumerate(drawn)}, x, y, layers)
            images.update(zip(drawn, layers[0], strict=True))
        mean, std = _upload([normalization.mean, normalization.std], out)[..., None, None]
        order = _upload(normalization.order, out, np.int64)
        out.fill_(normalization.pad_value)
        for index, image in images.items():
            height, width = pictures[index].size
            out[index, :, :height, :width] = (image[:, :height, :width].float().index_select(0, order) - mean) / std


def _upload(values: Any, like: Tensor, dtype: type = np.float32) -> Tensor:
    return send(torch.from_numpy(np.array(values, dtype)), like.device)


def _run(programs: dict[int, list[Step]], all_x: Tensor, all_y: Tensor, layers: dict[int, Tensor]) -> None:
    """Run the programs of some images in lockstep, with pixels at ``(B, H, W)`` positions. Like steps are batched."""
    for turn in itertools.zip_longest(*programs.values()):
        groups: dict[tuple[type, int], dict[int, Any]] = defaultdict(dict)
        for row, step in zip(programs, turn, strict=True):
            if step is not None:
                groups[type(step), step.layer][row] = step
        for (kind, layer), group in groups.items():
            steps, rows = list(group.values()), _upload(list(group), all_x, np.int64)
            x, y = all_x.index_select(0, rows), all_y.index_select(0, rows)
            inside = _inside([step.region for step in steps], x, y)
            if kind is Bend:
                x, y = _bend(steps, x, y)
                bent = all_x.index_copy(0, rows, x.masked_fill(~inside, -1)), all_y.index_copy(0, rows, y)
                _run({row: step.steps for row, step in group.items()}, *bent, layers)
                continue
            old = layers[layer].index_select(0, rows)
            if kind is Fill:
                new = _upload([step.colour for step in steps], x)[..., None, None]
            elif kind is Paint:
                new = _paint(steps, x, y)
            elif kind is LookUp:
                new = _look_up(old, [step.table for step in steps])
            elif kind is Mix:
                weights = _upload([step.weight for step in steps], x)[:, None, None, None]
                new = old * (1 - weights) + layers[layer + 1].index_select(0, rows) * weights
            else:
                raise unknown_step(steps[0])
            layers[layer].index_copy_(0, rows, torch.where(inside[:, None], new, old))


def _inside(regions: Sequence[Region], x: Tensor, y: Tensor) -> Tensor:
    left, top, right, bottom = _upload([region[:4] for region in regions], x).T[..., None, None]
    inside = (x >= left) & (x < right) & (y >= top) & (y < bottom)
    for edges in itertools.zip_longest(*(region.edges for region in regions), fillvalue=(0, 0, 0)):
        a, b, c = _upload(edges, x).T[..., None, None]
        inside &= a * x + b * y + c >= 0
    return inside


def _project(matrices: Sequence[np.ndarray], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    across, down, depth = (a * x + b * y + c for a, b, c in _upload(matrices, x).permute(1, 2, 0)[..., None, None])
    depth = depth.clamp(min=1e-9)
    return across / depth, down / depth


def _sample(images: Sequence[Tensor], x: Tensor, y: Tensor) -> Tensor:
    """Sample ``(C, h, w)`` images of unequal size at positions in pixels, repeating their outermost pixels."""
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
    stack = x.new_zeros(len(images), len(images[0]), height, width)
    for image, place in zip(images, stack, strict=True):
        place[:, : image.shape[1], : image.shape[2]] = image
    bottom, right = _upload([image.shape[1:] for image in images], x).T[..., None, None] - 0.5
    x, y = x.minimum(right).clamp(min=0.5), y.minimum(bottom).clamp(min=0.5)
    return grid_sample(stack, torch.stack([x * (2 / width) - 1, y * (2 / height) - 1], dim=-1))


def _paint(steps: Sequence[Paint], x: Tensor, y: Tensor) -> Tensor:
    images, matrices = [], []
    for step in steps:  # Only the part that is read becomes float, which matters for tiles of a huge image.
        rows, columns = footprint(step)
        images.append(step.source.pixels[:, rows, columns])
        matrices.append([[1, 0, -columns.start], [0, 1, -rows.start], [0, 0, 1]] @ step.matrix)
    return _sample(images, *_project(matrices, x, y))


def _bend(steps: Sequence[Bend], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    x, y = _project([step.matrix for step in steps], x, y)
    grids = [step.grid for step in steps]
    fields = send_all([torch.from_numpy(grid.displacement).permute(2, 0, 1) for grid in grids], x.device)
    factors = [(*np.divide(grid.displacement.shape[:2], grid.size), *grid.scale) for grid in grids]
    rows, columns, x_scale, y_scale = _upload(factors, x).T[..., None, None]
    shift = _sample(fields, x * columns, y * rows)
    return x * x_scale + shift[:, 0], y * y_scale + shift[:, 1]


def _look_up(images: Tensor, tables: Sequence[ColourTable]) -> Tensor:
    images = images.round().clamp(0, 255)
    in_hsv = _upload([table.hsv for table in tables], images, np.bool_)[:, None, None, None]
    levels = torch.where(in_hsv, _to_hsv(images), images).long()
    images = _upload([table.values for table in tables], images).gather(2, levels.flatten(2)).view_as(images)
    return torch.where(in_hsv, _from_hsv(images), images)


def _to_hsv(images: Tensor) -> Tensor:
    """Follow OpenCV's 8-bit HSV, which rounds hue to 180 steps."""
    blue, green, red = images.unbind(1)
    value = images.amax(1)
    spread = value - images.amin(1)
    saturation = (255 * spread / value.clamp(min=1) + 0.5).floor()
    sextants = torch.where(
        value == red, green - blue, torch.where(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    )
    return torch.stack([(30 * sextants / spread.clamp(min=1) + 0.5).floor() % 180, saturation, value], dim=1)


def _from_hsv(images: Tensor) -> Tensor:
    hue, saturation, value = images.unbind(1)
    turns = torch.stack([hue / 30 + 1, hue / 30 + 3, hue / 30 + 5], dim=1) % 6
    return value[:, None] * (1 - saturation[:, None] / 255 * turns.minimum(4 - turns).clamp(0, 1))
