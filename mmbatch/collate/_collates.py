"""The collates for a Runner: ``packed_collate`` for every detector, and ``flat_collate`` for mmyolo and YOLO-World.

A collate takes its samples apart with :func:`read_samples`, gets shared memory from :func:`allocate`, and renders into
that with :func:`write_images`. Reading ``item['inputs']`` would render the image elsewhere first, and cost a copy.
"""

from __future__ import annotations

import functools
import math
import pickle
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from mmengine.dataset import COLLATE_FUNCTIONS, pseudo_collate
from mmengine.structures import BaseDataElement
from torch import Tensor

from .._utils import TensorPickler, zip_strict
from ..structures import (
    CroppedMasks,
    DeferredPlanes,
    FlatMasks,
    check_batch_size,
    check_images,
    check_prompts,
    check_targets,
    describe,
    flatten,
    is_polygons,
    peek,
    updated,
)
from ._batch import Batch, ImageLayout, SampleTable
from ._transport import Spec, allocate, small

_ALIGNMENT = 64  # Bytes.


def read_samples(data_batch: Sequence[Mapping[str, Any]]) -> tuple[list[Any], dict[str, list[Any]]]:
    """Return the checked images, and a list of values for each other key.

    An image is a tensor, or ``DeferredPlanes`` for :func:`write_images` to render.
    """
    if not data_batch:
        raise ValueError('The batch has no samples. Check the batch sampler.')
    for index, item in enumerate(data_batch):
        if not isinstance(item, Mapping) or 'inputs' not in item:
            found = f'the keys {list(item)}' if isinstance(item, Mapping) else f'a {type(item).__name__}'
            raise ValueError(
                f"sample {index} must be a dict of 'inputs' and 'data_samples', but got {found}. End the pipeline with "
                'PackDetInputs. For (image, target) pairs, use padded_collate or typed_collate.'
            )
        if item.keys() != data_batch[0].keys():
            raise ValueError(
                f'{describe(index, item.get("data_samples"))} has the keys {list(item)}, but sample 0 has '
                f'{list(data_batch[0])}. End the pipelines of all datasets with the same packing step.'
            )
    rest = {key: [item[key] for item in data_batch] for key in data_batch[0] if key != 'inputs'}
    samples = rest.get('data_samples', [None] * len(data_batch))
    images = [peek(item, 'inputs') for item in data_batch]
    check_batch_size([getattr(image, 'shape', ()) for image in images], lambda index: describe(index, samples[index]))
    return check_images(images, samples), rest


def write_images(outs: Sequence[Tensor], images: Sequence[Tensor | DeferredPlanes]) -> None:
    """Like ``out.copy_(image)`` for each pair."""
    # Torch is slow to enter after a render has passed through the processor's caches, so all the views are taken first.
    arrays = [out.numpy() if _is_written_by_numpy(out, image) else None for out, image in zip_strict(outs, images)]
    for out, array, image in zip_strict(outs, arrays, images):
        if array is None:
            out.copy_(image.make() if isinstance(image, DeferredPlanes) else image)
        elif isinstance(image, DeferredPlanes):
            image.write(array)
        else:
            np.copyto(array, image.numpy())  # It calls memcpy, which takes a third less time.


def _is_written_by_numpy(out: Tensor, image: Tensor | DeferredPlanes) -> bool:
    if isinstance(image, DeferredPlanes):
        return out.dtype == image.dtype
    return out.dtype == image.dtype == torch.uint8 and image.is_cpu and out.stride() == image.stride()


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
    write_images([layout.view(pixels) for layout in layouts], images)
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


@COLLATE_FUNCTIONS.register_module()
def flat_collate(
    data_batch: Sequence[Mapping[str, Any]], use_ms_training: bool = False, *, _scope_: str | None = None
) -> dict[str, Any]:
    """Collate samples into the flat dict that mmyolo's and YOLO-World's heads train on.

    Args:
        data_batch: Dicts of ``inputs``, a ``(C, H, W)`` tensor, and ``data_samples``.
        use_ms_training: Return the images as a list, so that their sizes may differ. For a GPU, the training thread
            then joins them, which ``packed_collate`` spares it.
        _scope_: Ignored. mmengine adds it to configs that are inherited from a package.

    Returns:
        ``inputs``, and ``data_samples``: a dict of ``bboxes_labels``, float32 ``[image, label, x1, y1, x2, y2]`` rows,
        and, where the samples have them, ``masks``, ``keypoints``, ``keypoints_visible``, ``texts``, ``is_detection``
        and the other fields of ``gt_instances``. The texts are not padded: ``PadTexts`` does that.
    """
    images, rest = read_samples(data_batch)
    samples = rest.pop('data_samples', [None] * len(images))
    check_targets(images, samples)
    check_prompts(samples)
    sizes = [(image.shape[1], image.shape[2]) for image in images]
    specs: list[Spec] = [(image.shape, image.dtype) for image in images]
    if not use_ms_training:
        for index, size in enumerate(sizes):
            if size != sizes[0]:
                raise ValueError(
                    f'{describe(index, samples[index])} is {size[0]}x{size[1]}, but {describe(0, samples[0])} is '
                    f'{sizes[0][0]}x{sizes[0][1]} (height x width), so they cannot be stacked. Resize or pad them in '
                    'the pipeline, or set use_ms_training=True in collate_fn.'
                )
        specs = [((len(images), *images[0].shape), functools.reduce(torch.promote_types, {i.dtype for i in images}))]

    targets = {key: small(value) if isinstance(value, Tensor) else value for key, value in flatten(samples).items()}
    masks = FlatMasks.of(samples, sizes, (max(size[0] for size in sizes), max(size[1] for size in sizes)))
    buffers = allocate(specs if masks is None else [*specs, (masks.shape, masks.dtype)])
    if masks is not None:
        targets['masks'] = masks.write(buffers.pop())
    inputs = buffers if use_ms_training else buffers[0]
    write_images(list(inputs), images)
    return {'inputs': inputs, 'data_samples': targets, **rest}
