"""The gradient of an averaging ``roi_align`` as matrix products, which give the same sums in every run."""

from __future__ import annotations

import torch
from torch import Tensor

_AT_ONCE = 64  # Regions. Each takes its channels times its rows times the width of the features.


def roi_align_gradient(
    grad: Tensor, rois: Tensor, shape: torch.Size, spatial_scale: float, sampling_ratio: int, aligned: bool
) -> Tensor:
    """Return the gradient of ``(B, C, H, W)`` features, given that of their ``(K, C, h, w)`` regions.

    A region is ``rows @ features @ columns.T``, since its samples lie on a grid and each is bilinear.
    """
    result = grad.new_zeros(shape)
    if not len(rois):
        return result
    boxes = rois[:, 1:].to(grad.dtype) * spatial_scale - 0.5 * aligned
    starts = boxes[:, :2]
    lengths = boxes[:, 2:] - starts
    if not aligned:
        lengths = lengths.clamp(min=1)
    columns = _weights(starts[:, 0], lengths[:, 0], grad.shape[3], shape[3], sampling_ratio)
    rows = _weights(starts[:, 1], lengths[:, 1], grad.shape[2], shape[2], sampling_ratio)
    for image in range(shape[0]):
        for own in (rois[:, 0] == image).nonzero()[:, 0].split(_AT_ONCE):
            spread = torch.einsum('kcij,kjx->kcix', grad[own], columns[own])
            result[image] += torch.einsum('kiy,kcix->cyx', rows[own], spread)
    return result


def _weights(starts: Tensor, lengths: Tensor, bins: int, extent: int, sampling_ratio: int) -> Tensor:
    """Return ``(K, bins, extent)``: the share of each pixel in each bin, along one axis."""
    starts = starts[:, None, None]
    widths = lengths[:, None, None] / bins
    counts = torch.full_like(widths, sampling_ratio) if sampling_ratio > 0 else widths.ceil()
    edges = starts + torch.arange(bins, device=starts.device)[:, None] * widths
    spacing = widths / counts.clamp(min=1)
    pixels = torch.arange(extent, device=starts.device)
    weights = starts.new_zeros(len(starts), bins, extent)
    for sample in range(int(counts.max())):
        places = edges + (sample + 0.5) * spacing
        counted = (sample < counts) & (places >= -1) & (places <= extent)
        weights += (1 - (places.clamp(0, extent - 1) - pixels).abs()).clamp(min=0) * counted
    return weights / counts.clamp(min=1)
