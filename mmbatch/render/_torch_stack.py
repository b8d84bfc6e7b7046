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
    gaps = set(np.diff(offsets).tolist()) or {0}
    if len({(image.shape, image.stride()) for image in images}) == len(gaps) == 1 and min(gaps) >= 0:
        return first.as_strided((len(images), *first.shape), (*gaps, *first.stride()))
    channels = len(first)
    if all(image.stride(2) == 1 for image in images):
        return _gather_rows(images, offsets, size, interleaved=False)
    if all(image.stride()[::2] == (1, channels) for image in images):
        return _gather_rows(images, offsets, size, interleaved=True)
    return None


def _gather_rows(images: Sequence[Tensor], offsets: np.ndarray, size: Size, interleaved: bool) -> Tensor | None:
    """Copy every row at the full width. A shorter one brings along whatever follows it in the buffer."""
    (height, width), channels = size, len(images[0])
    planes, length = (1, width * channels) if interleaved else (channels, width)
    layouts = np.array([(image.shape[1], *image.stride()[:2]) for image in images])
    heights, plane_strides, row_strides = layouts.T[..., None, None]
    starts = np.arange(planes)[:, None] * plane_strides + np.minimum(np.arange(height), heights - 1) * row_strides
    starts += offsets[:, None, None]
    last = images[0].untyped_storage().nbytes() // images[0].element_size() - length
    if last < 0:
        return None
    rows = gatherable(images[0]).as_strided((last + 1, length), (1, 1), 0)
    # Unlike `index_select`, indexing doesn't first make the overlapping rows contiguous on a CPU.
    batch = rows[send(torch.from_numpy(np.minimum(starts, last)), rows.device)].view(images[0].dtype)
    batch = batch.view(-1, height, width, channels).permute(0, 3, 1, 2) if interleaved else batch
    for index in np.flatnonzero(starts.max(axis=(1, 2)) > last).tolist():  # Nothing follows the last image.
        batch[index, :, : images[index].shape[1], : images[index].shape[2]] = images[index]
    return batch
