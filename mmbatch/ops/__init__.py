"""Pure tensor functions."""

from ._grid_sample import grid_sample
from ._pad import pad_images

__all__ = ['grid_sample', 'pad_images']
