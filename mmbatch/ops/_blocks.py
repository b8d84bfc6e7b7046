"""Space-to-batch and batch-to-space, as TensorFlow defines them."""

from __future__ import annotations

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from .._versions import zip_strict
from ._block_shapes import Margins, batch_to_space_shape, block_paddings, margins, space_to_batch_shape, spatial_blocks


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
    blocks = spatial_blocks(x.shape, block_shape, channels_first)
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
    blocks = spatial_blocks(x.shape, block_shape, channels_first)
    shape = batch_to_space_shape(x.shape, block_shape, crops, channels_first)
    split, order = _split((shape[0], *x.shape[1:]), blocks)
    whole = [shape[0]] + [x.shape[axis] * blocks.get(axis, 1) for axis in range(1, x.ndim)]
    inverse = [order.index(axis) for axis in range(len(order))]
    x = x.reshape([split[axis] for axis in order]).permute(inverse).reshape(whole)
    for axis, (before, _) in zip_strict(blocks, margins('crops', crops, blocks, 0)):
        x = x.narrow(axis, before, shape[axis])
    return x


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
