"""Resampling through a grid, with torch's kernel or without it."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def grid_sample(
    input: Tensor,
    grid: Tensor,
    padding_mode: str = 'zeros',
    align_corners: bool = False,
    backend: str = 'auto',
    mode: str = 'bilinear',
) -> Tensor:
    """Sample ``input`` at the points of ``grid``, as ``torch.nn.functional.grid_sample`` does, on any device.

    Args:
        input: ``(B, C, H, W)``, floating point.
        grid: ``(B, H_out, W_out, 2)``, the source ``(x, y)`` of each output pixel. The image spans -1 to 1.
        padding_mode: What lies outside the image: ``'zeros'``, or its ``'border'`` repeated.
        align_corners: Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges.
        backend: ``'torch'`` for torch's kernel, ``'gather'`` for plain indexing. ``'auto'`` gathers on MPS only.
        mode: ``'bilinear'`` or ``'nearest'``.

    Returns:
        ``(B, C, H_out, W_out)`` in the dtype of ``input``, under autocast too. Differentiable in both arguments.
    """
    _check_choice('mode', mode, ('bilinear', 'nearest'))
    _check_choice('padding_mode', padding_mode, ('zeros', 'border'))
    _check_choice('backend', backend, ('auto', 'torch', 'gather'))
    if input.ndim != 4 or grid.ndim != 4 or grid.shape[3] != 2 or grid.shape[0] != input.shape[0]:
        raise ValueError(
            'grid_sample takes an input of (B, C, H, W) and a grid of (B, H_out, W_out, 2), '
            f'but got {tuple(input.shape)} and {tuple(grid.shape)}.'
        )
    if not (input.is_floating_point() and grid.is_floating_point()):
        raise TypeError(f'grid_sample takes floating-point tensors, but got {input.dtype} and {grid.dtype}.')

    # bfloat16 can't tell pixel 256 from pixel 257, so coordinates are never less than float32.
    dtype = torch.float64 if torch.float64 in (input.dtype, grid.dtype) else torch.float32
    gather = backend == 'gather' or (backend == 'auto' and input.device.type == 'mps')
    sample = _gather_sample if gather else F.grid_sample
    return sample(input.to(dtype), grid.to(dtype), mode, padding_mode, align_corners).to(input.dtype)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f'{name} must be one of {choices}, but got {value!r}.')


def _gather_sample(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    batch, channels, height, width = input.shape
    pixels = input.flatten(2)
    points = grid.flatten(1, 2).unsqueeze(1)
    columns = _taps(points[..., 0], width, mode, padding_mode, align_corners)
    rows = _taps(points[..., 1], height, mode, padding_mode, align_corners)
    zero = pixels.new_zeros(())  # Older exporters make a double of a plain number.
    output = zero
    for y, y_weight, y_inside in rows:
        for x, x_weight, x_inside in columns:
            values = pixels.gather(2, (y * width + x).expand(-1, channels, -1))
            # A weight of zero wouldn't hide an infinite pixel.
            output = output + torch.where(y_inside & x_inside, values, zero) * (y_weight * x_weight)
    return output.reshape(batch, channels, grid.shape[1], grid.shape[2])


def _taps(
    normalised: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return, for each pixel that is read along one axis, a safe index, its weight and whether it is in the image."""
    position = (normalised + 1) * (size - 1) / 2 if align_corners else (normalised + 1) * size / 2 - 0.5
    margin = 0 if padding_mode == 'border' else 2
    # Unlike clamp, this has no gradient on the limit itself, as torch's kernel hasn't, and it lets no NaN through.
    lowest = torch.full_like(position, -margin)
    position = torch.where(position > lowest, position, lowest)
    last = torch.zeros_like(position) + (size - 1 + margin)
    position = torch.where(position < last, position, last)
    if mode == 'nearest':
        position = position.round()
    floor = position.detach().floor()
    first = floor.long()
    fraction = position - floor
    taps = [(first, 1 - fraction)]
    if mode == 'bilinear':
        taps.append((first + 1, fraction))
    result = []
    for index, weight in taps:
        inside = (index >= 0) & (index < size)
        result.append((index * inside, weight, inside))
    return result
