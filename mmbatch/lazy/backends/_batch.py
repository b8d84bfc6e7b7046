"""Pick the renderer for a batch."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..plan import LazyImage, SourceImage, compute, sources
from . import _cpu, _torch, _triton
from ._normalization import Normalization

_BACK_ENDS = {'cpu': _cpu.render, 'torch': _torch.render, 'triton': _triton.render}
RENDERERS = ('auto', *_BACK_ENDS)


def render(images: Sequence[LazyImage], normalization: Normalization, out: Tensor, renderer: str = 'auto') -> None:
    """Render each image into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    if torch.jit.is_tracing():
        raise RuntimeError(
            "mmbatch renders images outside of torch's graph, so a trace would hold this batch as a constant. Trace "
            "or export the model's forward on a tensor, or with the stock data_preprocessor in the place of mmbatch's."
        )
    if renderer == 'auto':
        renderer = 'cpu' if out.is_cpu else 'torch'
    if renderer == 'cpu' and not out.is_cpu:
        raise ValueError(f"renderer='cpu' can't render on {out.device}. Remove it from data_preprocessor.")
    if renderer != 'cpu':  # That one computes them on its threads.
        for image in images:
            compute(image, functools.partial(_pixels, renderer=renderer))
    _BACK_ENDS[renderer](images, normalization, out)


def _pixels(image: LazyImage, renderer: str) -> Tensor:
    """Return an image as ``(C, H, W)``, in the dtype of its sources and on their device."""
    like = next(sources(image)).pixels
    if isinstance(image, SourceImage):
        return like
    channels = len(like)
    out = torch.empty(1, channels, *image.size, dtype=torch.float32, device=like.device)
    _BACK_ENDS[renderer]([image], Normalization(tuple(range(channels)), (0.0,) * channels, (1.0,) * channels), out)
    return (out[0] if like.is_floating_point() else out[0].round_()).to(like.dtype)
