"""See finished images as one tensor, in a number of calls that doesn't grow with the batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._versions import storage_id
from ..structures import Size
from ..transport import send
from ._torch_sampling import gatherable, offset_of


def stack(images: Sequence[Tensor], size: Size) -> Tensor | None:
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
