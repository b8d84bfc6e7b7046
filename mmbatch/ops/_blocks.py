"""Space-to-batch and batch-to-space, as TensorFlow defines them, with their shapes and checks.

A size is a number, None if it is unknown, or whatever stands for one while a model is exported.
"""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any, Optional, Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from .._utils import zip_strict

Shape = Sequence[Optional[int]]
Margins = Optional[Sequence[Sequence[Optional[int]]]]


def space_to_batch(
    x: Tensor, block_shape: Sequence[int], paddings: Margins = None, channels_first: bool = False
) -> Tensor:
    """Pad with zeros, and make a batch entry of each position within a block.

    For the blocks ``(a, b)``, entry ``(i * b + j) * N + n`` of the result is ``padded[n, i::a, j::b]``. Like
    ``reshape``, it returns a view where nothing has to move.

    Args:
        x: ``(N, *spatial, *rest)``, or with ``channels_first`` ``(N, C, *spatial, *rest)``.
        block_shape: The block of each spatial axis.
        paddings: ``(before, after)`` for each spatial axis. One of the two may be None, and is then the least that
            reaches a multiple of the block. The default is ``(0, None)``.
    """
    blocks = _spatial_blocks(x.shape, block_shape, channels_first)
    shape = space_to_batch_shape(x.shape, block_shape, paddings, channels_first)
    if any(isinstance(size, int) and size == 0 for size in x.shape):  # torch 2.3 can't pad an empty tensor.
        return x.new_zeros(shape)
    solved = dict(zip_strict(blocks, block_paddings(x.shape, block_shape, paddings, channels_first)))
    sides = [side for axis in range(x.ndim - 1, 0, -1) for side in solved.get(axis, (0, 0))]
    if not all(isinstance(side, int) and side == 0 for side in sides):  # An exported graph pads at other sizes.
        x = F.pad(x, sides)
    split, order = _split((x.shape[0], *shape[1:]), blocks)
    return x.reshape(split).permute(order).reshape(shape)


def batch_to_space(
    x: Tensor, block_shape: Sequence[int], crops: Margins = None, channels_first: bool = False
) -> Tensor:
    """Undo :func:`space_to_batch`: interleave batch entries, and remove ``(before, after)`` from each spatial axis.

    The crops cost no copy, so a cropped result isn't contiguous.
    """
    blocks = _spatial_blocks(x.shape, block_shape, channels_first)
    shape = batch_to_space_shape(x.shape, block_shape, crops, channels_first)
    split, order = _split((shape[0], *x.shape[1:]), blocks)
    whole = [shape[0]] + [x.shape[axis] * blocks.get(axis, 1) for axis in range(1, x.ndim)]
    inverse = [order.index(axis) for axis in range(len(order))]
    x = x.reshape([split[axis] for axis in order]).permute(inverse).reshape(whole)
    for axis, (before, _) in zip_strict(blocks, _checked_margins('crops', crops, blocks, 0)):
        x = x.narrow(axis, before, shape[axis])
    return x


def block_paddings(
    shape: Shape, block_shape: Sequence[int], paddings: Margins = None, channels_first: bool = False
) -> list[tuple[Any, Any]]:
    """Return ``paddings`` with each open side solved. As ``crops``, the result undoes :func:`space_to_batch`.

    An open side stays None where the size of its axis is unknown.
    """
    blocks = _spatial_blocks(shape, block_shape, channels_first)
    solved = []
    for (axis, block), (before, after) in zip_strict(
        blocks.items(), _checked_margins('paddings', paddings, blocks, None)
    ):
        if before is None and after is None:
            raise ValueError(f'The paddings of axis {axis} are open on both sides. Give a number for one of them.')
        size = shape[axis]
        if size is not None:
            size = size + (0 if before is None else before) + (0 if after is None else after)
            missing = (size + block - 1) // block * block - size
            if before is None:
                before = missing
            elif after is None:
                after = missing
            elif missing != 0:
                raise ValueError(
                    f'Axis {axis} has the size {shape[axis]}, or {size} with its paddings ({before}, {after}), which '
                    f'is no multiple of its block, {block}. Change the paddings, or leave one open with None.'
                )
        solved.append((before, after))
    return solved


def space_to_batch_shape(
    shape: Shape, block_shape: Sequence[int], paddings: Margins = None, channels_first: bool = False
) -> tuple[Any, ...]:
    """Return the shape that :func:`space_to_batch` gives. None stands for an unknown size."""
    blocks = _spatial_blocks(shape, block_shape, channels_first)
    solved = block_paddings(shape, block_shape, paddings, channels_first)
    result = list(shape)
    if shape[0] is not None:
        result[0] = shape[0] * math.prod(list(blocks.values()))
    for (axis, block), (before, after) in zip_strict(blocks.items(), solved):
        if shape[axis] is not None:
            result[axis] = (shape[axis] + before + after) // block
    return tuple(result)


def batch_to_space_shape(
    shape: Shape, block_shape: Sequence[int], crops: Margins = None, channels_first: bool = False
) -> tuple[Any, ...]:
    """Return the shape that :func:`batch_to_space` gives. None stands for an unknown size."""
    blocks = _spatial_blocks(shape, block_shape, channels_first)
    count = math.prod(list(blocks.values()))
    result = list(shape)
    if shape[0] is not None:
        if shape[0] % count != 0:
            raise ValueError(
                f'Axis 0, the batch, has the size {shape[0]}, which is no multiple of {count}, the product of '
                'block_shape. Use the block_shape that space_to_batch had.'
            )
        result[0] = shape[0] // count
    for (axis, block), (before, after) in zip_strict(blocks.items(), _checked_margins('crops', crops, blocks, 0)):
        if before is None or after is None:
            raise ValueError(f"The crops of axis {axis} can't be left open. Take them from block_paddings.")
        size = shape[axis]
        if size is not None:
            if before + after > size * block:
                raise ValueError(
                    f'The crops of axis {axis}, ({before}, {after}), take more than its {size * block} elements.'
                )
            result[axis] = size * block - before - after
    return tuple(result)


def _spatial_blocks(shape: Shape, block_shape: Sequence[int], channels_first: bool) -> dict[int, int]:
    """Check ``block_shape`` against ``shape``, and return the block of each spatial axis, by axis."""
    blocks = _listed(block_shape)
    first = 2 if channels_first else 1
    if not isinstance(blocks, (list, tuple)):
        raise ValueError(f'block_shape must have a number for each spatial axis, as in (2, 2), but got {blocks!r}.')
    if len(shape) < first + len(blocks):
        raise ValueError(
            f'The shape {tuple(shape)} has no axis {len(shape)}, but block_shape {blocks} needs {len(blocks)} spatial '
            f'axes after the batch{" and the channels" if channels_first else ""}.'
        )
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size < 0:
            raise ValueError(f'Axis {axis} has the size {size}. Give None for a size that is unknown.')
    for axis, block in enumerate(blocks, first):
        if not isinstance(block, (int, Integral)) or block < 1:
            raise ValueError(f'The block of axis {axis} must be a whole number of 1 or more, but got {block!r}.')
    return {axis: int(block) for axis, block in enumerate(blocks, first)}


def _checked_margins(name: str, pairs: Margins, blocks: dict[int, int], after: int | None) -> Sequence[Sequence[Any]]:
    """Return checked paddings or crops, which are ``(0, after)`` unless given."""
    pairs = [(0, after)] * len(blocks) if pairs is None else _listed(pairs)
    if not isinstance(pairs, (list, tuple)) or len(pairs) != len(blocks):
        raise ValueError(f'{name} must have a pair for each of the spatial axes {list(blocks)}, but got {pairs!r}.')
    for axis, pair in zip_strict(blocks, pairs):
        is_pair = isinstance(pair, (list, tuple)) and len(pair) == 2
        if not is_pair or any(map(_is_bad_side, pair)):
            raise ValueError(
                f'The {name} of axis {axis} must be (before, after), whole numbers of 0 or more, but got {pair!r}.'
            )
    return pairs


def _is_bad_side(side: Any) -> bool:
    return side is not None and (isinstance(side, (float, str)) or side < 0)


def _listed(values: Any) -> Any:
    return values.tolist() if isinstance(values, (Tensor, np.ndarray)) else values


def _split(shape: Sequence[int], blocks: dict[int, int]) -> tuple[list[int], list[int]]:
    """Return ``shape`` with its block after each spatial axis, and the permutation that puts the blocks first."""
    split: list[int] = []
    block_axes = []
    other_axes = []
    for axis, size in enumerate(shape):
        other_axes.append(len(split))
        split.append(size)
        if axis in blocks:
            block_axes.append(len(split))
            split.append(blocks[axis])
    return split, block_axes + other_axes
