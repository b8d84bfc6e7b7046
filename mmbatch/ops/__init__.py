"""Functions on plain tensors: padding, grid sampling, space-to-batch, and fitting masks to their image."""

from __future__ import annotations

from ._blocks import batch_to_space, batch_to_space_shape, block_paddings, space_to_batch, space_to_batch_shape
from ._fit_masks import fit_masks, fit_predicted_masks
from ._grid_sample import grid_sample
from ._pad import check_block_size, pad_images, padded_size

__all__ = [
    'batch_to_space',
    'batch_to_space_shape',
    'block_paddings',
    'grid_sample',
    'pad_images',
    'space_to_batch',
    'space_to_batch_shape',
]
