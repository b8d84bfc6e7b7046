"""The torch renderer: plain tensor operations in float32, on any device. It is the reference for the others.

It is built to keep launches few and memory in proportion to the output. It calls nothing that autocast changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .._versions import zip_strict
from ..plan import Picture, Shared, Source, Stroke, as_window, compile_picture
from ..structures import Size
from ..transport import send
from ._normalization import Normalization
from ._torch_layers import Layers
from ._torch_stack import stack

_kept: WeakKeyDictionary[Shared, Source] = WeakKeyDictionary()
"""The pixels of shared pictures, for as long as a cache holds those. They are unrounded, unlike the CPU renderer's."""


def render(pictures: Sequence[Picture], normalization: Normalization, out: Tensor) -> None:
    """Render each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    sizes = [picture.size for picture in pictures]
    height = max(size[0] for size in sizes)
    width = max(size[1] for size in sizes)
    size = height, width
    programs = _compile(pictures, size, out)
    content = out[:, :, :height, :width]
    _normalise(_pixels(programs, sizes, size, out), normalization, content)
    if len(set(sizes)) > 1:
        heights, widths = send(torch.tensor(sizes), out.device).T[..., None, None, None]
        places = torch.arange(max(size), device=out.device)
        content.masked_fill_((places[:height, None] >= heights) | (places[:width] >= widths), normalization.pad_value)
    for margin in (out[:, :, height:], out[:, :, :height, width:]):
        if margin.numel():
            margin.fill_(normalization.pad_value)


def _compile(pictures: Sequence[Picture], size: Size, out: Tensor) -> list[list[Stroke]]:
    """Return the strokes of each picture. An image that mixup will use again is rendered now, once for all."""
    new: dict[Shared, Source] = {}
    # `reuse` may outlive this call, so it must not refer to `out`.
    shape = (out.shape[1], *size)
    device = out.device

    def reuse(shared: Shared) -> Any:
        if shared.size != size:  # Rendering all of it could cost far more than the part that shows.
            return shared.child
        if shared not in _kept and shared not in new:
            new[shared] = Source(torch.empty(shape, dtype=torch.float32, device=device))
        return _kept.get(shared) or new[shared]

    programs = [compile_picture(picture, reuse) for picture in pictures]
    if new:
        images = _run(_compile([shared.child for shared in new], size, out), size, out)
        for source, image in zip_strict(new.values(), images):
            source.pixels.copy_(image)
        _kept.update(new)
    return programs


def _pixels(programs: Sequence[list[Stroke]], sizes: list[Size], size: Size, out: Tensor) -> Tensor:
    """Return ``(B, C, *size)``. Images that only need cutting out are taken from where they lie, without layers."""
    windows = [window for window in map(as_window, programs) if window is not None]
    cut_outs = [window.pixels for window in windows if not window.mirrored and not window.upside_down]
    all_are_cut_outs = [pixels.shape[1:] for pixels in cut_outs] == sizes
    images = stack(cut_outs, size) if all_are_cut_outs else None
    return _run(programs, size, out) if images is None else images


def _run(programs: Sequence[list[Stroke]], size: Size, out: Tensor) -> Tensor:
    return Layers(len(programs), out.shape[1], size, out.device).render(programs)


def _normalise(images: Tensor, normalization: Normalization, out: Tensor) -> None:
    floats = out if out.dtype == torch.float32 else torch.empty_like(out, dtype=torch.float32)
    if images.dtype not in (torch.uint8, torch.float32):
        images = images.float()
    # Filling needs no upload. Given a plain number, CUDA would multiply by its inverse, which rounds differently.
    stds = floats.new_empty(len(normalization.std), 1, 1)
    for channel, (source, mean, std) in enumerate(
        zip_strict(normalization.order, normalization.mean, normalization.std)
    ):
        torch.sub(images[:, source], float(mean), out=floats[:, channel])
        stds[channel].fill_(std)
    torch.div(floats, stds, out=out)
