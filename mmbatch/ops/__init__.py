"""Pure tensor functions."""

from ._grid_sample import grid_sample

__all__ = ['grid_sample']
