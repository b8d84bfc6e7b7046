"""The fast collate for every detector."""

from __future__ import annotations

import math
import pickle
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from mmengine.dataset import COLLATE_FUNCTIONS, pseudo_collate
from mmengine.structures import BaseDataElement

from .._versions import zip_strict
from ..structures import Batch, CroppedMasks, ImageLayout, SampleTable, check_targets, is_polygons, peek, updated
from ..transport import TensorPickler, allocate
from ._samples import read_samples, write_pixels

_ALIGNMENT = 64  # Bytes.


@COLLATE_FUNCTIONS.register_module()
def packed_collate(data_batch: Sequence[Mapping[str, Any]], *, _scope_: str | None = None) -> Mapping[str, Any]:
    """Pack samples into one buffer, for :class:`mmbatch.BatchPreprocessor`.

    Pixels keep their dtype and size, bitmap masks are packed to bits, and every other field is kept as it is. Samples
    with several views (test-time augmentation, semi-supervised branches) are collated as ``pseudo_collate`` does it.

    Args:
        data_batch: Dicts of ``inputs``, a ``(C, H, W)`` tensor, and ``data_samples``.
        _scope_: Ignored. mmengine adds it to configs that are inherited from a package.
    """
    first = data_batch[0] if data_batch else None
    if isinstance(first, Mapping) and isinstance(peek(first, 'inputs'), (list, tuple, dict)):
        return pseudo_collate(data_batch)
    images, columns = read_samples(data_batch)
    rest: dict[str, Any] = dict(columns)
    if 'data_samples' in columns:
        samples = columns['data_samples']
        rest['data_samples'] = SampleTable.of(samples) or _checked(images, samples)
    chunks = _pickle(rest)

    layouts = []
    offset = 0
    for image in images:
        shape = tuple(image.shape)
        interleaved = isinstance(image, torch.Tensor) and shape[0] > 1 and image.stride(0) == 1
        layouts.append(ImageLayout(offset, shape, image.dtype, interleaved))
        offset = math.ceil(layouts[-1].end / _ALIGNMENT) * _ALIGNMENT
    pixels, annotations = allocate([((offset,), torch.uint8), ((sum(map(len, chunks)),), torch.uint8)])
    np.concatenate(chunks, out=annotations.numpy())
    for image, out in zip_strict(images, [layout.view(pixels) for layout in layouts]):
        write_pixels(out, image)
    return Batch(pixels, layouts, annotations)


def _checked(images: Sequence[Any], samples: Sequence[Any]) -> list[Any]:
    check_targets(images, samples)
    return [_with_packed_masks(sample) for sample in samples]


def _with_packed_masks(sample: Any) -> Any:
    if not isinstance(sample, BaseDataElement):
        return sample
    packed = {
        name: updated(group, {'masks': CroppedMasks.of(group.masks)})
        for name in ('gt_instances', 'ignored_instances')
        if isinstance(group := getattr(sample, name, None), BaseDataElement)
        and 'masks' in group
        and not is_polygons(group.masks)
    }
    return updated(sample, packed) if packed else sample


def _pickle(value: Any) -> list[np.ndarray]:
    """Return a pickle in pieces. Large arrays are pieces of their own, and aren't copied."""
    chunks: list[Any] = []
    TensorPickler(SimpleNamespace(write=chunks.append), protocol=5).dump(value)
    return [np.frombuffer(pickle.PickleBuffer(chunk).raw(), np.uint8) for chunk in chunks]
