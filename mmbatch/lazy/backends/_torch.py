"""Render a batch with plain tensor operations in float32, on any device. This is the reference for the others.

It is built to keep launches few and memory in proportion to the output. It calls nothing that autocast changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ..._utils import send, storage_id, zip_strict
from ...structures import Size
from ..plan import LazyImage, RenderOp, Shared, SourceImage, as_window, compile_image
from ._normalization import Normalization
from ._torch_ops import Layers
from ._torch_sampling import gatherable, offset_of

_kept: WeakKeyDictionary[Shared, SourceImage] = WeakKeyDictionary()
"""The pixels of shared images, for as long as a cache holds those. They are unrounded, unlike the CPU renderer's."""


def render(images: Sequence[LazyImage], normalization: Normalization, out: Tensor) -> None:
    """Render each image into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    sizes = [image.size for image in images]
    height = max(size[0] for size in sizes)
    width = max(size[1] for size in sizes)
    size = height, width
    programs = _compile(images, size, out)
    content = out[:, :, :height, :width]
    _normalise(_pixels(programs, sizes, size, out), normalization, content)
    if len(set(sizes)) > 1:
        heights, widths = send(torch.tensor(sizes), out.device).T[..., None, None, None]
        places = torch.arange(max(size), device=out.device)
        content.masked_fill_((places[:height, None] >= heights) | (places[:width] >= widths), normalization.pad_value)
    for margin in (out[:, :, height:], out[:, :, :height, width:]):
        if margin.numel():
            margin.fill_(normalization.pad_value)


def _compile(lazy_images: Sequence[LazyImage], size: Size, out: Tensor) -> list[list[RenderOp]]:
    """Return the ops of each image. An image that mixup will use again is rendered now, once for all."""
    new: dict[Shared, SourceImage] = {}
    # `reuse` may outlive this call, so it must not refer to `out`.
    shape = (out.shape[1], *size)
    device = out.device

    def reuse(shared: Shared) -> Any:
        if shared.size != size:  # Rendering all of it could cost far more than the part that shows.
            return shared.child
        if shared not in _kept and shared not in new:
            new[shared] = SourceImage(torch.empty(shape, dtype=torch.float32, device=device))
        return _kept.get(shared) or new[shared]

    programs = [compile_image(lazy_image, reuse) for lazy_image in lazy_images]
    if new:
        images = _run(_compile([shared.child for shared in new], size, out), size, out)
        for source, image in zip_strict(new.values(), images):
            source.pixels.copy_(image)
        _kept.update(new)
    return programs


def _pixels(programs: Sequence[list[RenderOp]], sizes: list[Size], size: Size, out: Tensor) -> Tensor:
    """Return ``(B, C, *size)``. Images that only need cutting out are taken from where they lie, without layers."""
    windows = [window for window in map(as_window, programs) if window is not None]
    cut_outs = [window.pixels for window in windows if not window.mirrored and not window.upside_down]
    all_are_cut_outs = [pixels.shape[1:] for pixels in cut_outs] == sizes
    images = _stack(cut_outs, size) if all_are_cut_outs else None
    return _run(programs, size, out) if images is None else images


def _run(programs: Sequence[list[RenderOp]], size: Size, out: Tensor) -> Tensor:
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


def _stack(images: Sequence[Tensor], size: Size) -> Tensor | None:
    """Return ``(B, C, *size)`` with each image at the top left and anything beyond it, if they lie in one buffer."""
    first = images[0]
    if len({(storage_id(image), image.dtype) for image in images}) > 1:
        return None
    offsets = np.array([offset_of(image) for image in images])
    gap = int(offsets[1] - offsets[0]) if len(images) > 1 else 0
    evenly_spaced = gap >= 0 and (np.diff(offsets) == gap).all()
    if evenly_spaced and len({(image.shape, image.stride()) for image in images}) == 1:
        return first.as_strided((len(images), *first.shape), (gap, *first.stride()))
    channels = len(first)
    if all(image.stride(2) == 1 for image in images):
        return _gather_rows(images, offsets, size, interleaved=False)
    if all(image.stride()[::2] == (1, channels) for image in images):
        return _gather_rows(images, offsets, size, interleaved=True)
    return None


def _gather_rows(images: Sequence[Tensor], offsets: np.ndarray, size: Size, interleaved: bool) -> Tensor | None:
    """Copy every row at the full width. A shorter one brings along whatever follows it in the buffer."""
    height, width = size
    channels = len(images[0])
    planes = 1 if interleaved else channels
    length = width * channels if interleaved else width
    layouts = np.array([(image.shape[1], *image.stride()[:2]) for image in images], np.int64)
    heights, plane_strides, row_strides = layouts.T[..., None, None]
    starts = np.arange(planes)[:, None] * plane_strides + np.minimum(np.arange(height), heights - 1) * row_strides
    starts += offsets[:, None, None]
    last = images[0].untyped_storage().nbytes() // images[0].element_size() - length
    if last < 0:
        return None
    rows = gatherable(images[0]).as_strided((last + 1, length), (1, 1), 0)
    # Unlike `index_select`, indexing doesn't first make the overlapping rows contiguous on a CPU.
    batch = rows[send(torch.from_numpy(np.minimum(starts, last)), rows.device)].view(images[0].dtype)
    if interleaved:
        batch = batch.view(-1, height, width, channels).permute(0, 3, 1, 2)
    for index in np.flatnonzero(starts.max(axis=(1, 2)) > last).tolist():  # Nothing follows the last image.
        batch[index, :, : images[index].shape[1], : images[index].shape[2]] = images[index]
    return batch
