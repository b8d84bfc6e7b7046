"""The flat dict that mmyolo's and YOLO-World's heads train on, from samples and back."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from torch import Tensor

from ._elements import Size, as_array, describe, fields, of_all, stride_of, updated
from ._masks import EMPTY_CROP, CroppedMasks, MaskCrop

_OWN_KEYS = ('bboxes_labels', 'masks', 'texts', 'is_detection', 'img_metas')
_USED_FIELDS = ('gt_instances', 'gt_panoptic_seg', 'padding_mask', *_OWN_KEYS)


def _rows(arrays: Sequence[np.ndarray], samples: Sequence[Any], field: str) -> np.ndarray:
    """Concatenate rows. An image without objects often has arrays of an arbitrary shape, which don't count."""
    filled = [index for index, array in enumerate(arrays) if len(array)]
    for index in filled:
        if arrays[index].shape[1:] != arrays[filled[0]].shape[1:]:
            raise ValueError(
                f'{describe(index, samples[index])} has gt_instances.{field} of shape {arrays[index].shape}, but '
                f'{describe(filled[0], samples[filled[0]])} has {arrays[filled[0]].shape}. Give all rows one shape.'
            )
    return np.concatenate([arrays[index] for index in filled] or arrays[:1])


def flatten(samples: Sequence[Any]) -> dict[str, Any]:
    """Return the flat targets other than the masks, which :class:`FlatMasks` writes where its caller wants them."""
    columns = [fields(sample.gt_instances) if hasattr(sample, 'gt_instances') else {} for sample in samples]
    for index, column in enumerate(columns):
        if 'bboxes' not in column or 'labels' not in column:
            raise ValueError(
                f'{describe(index, samples[index])} has no gt_instances.bboxes and gt_instances.labels, which flat '
                'batches need. Put LoadAnnotations in the pipeline. For validation, leave collate_fn unset.'
            )
    flat: dict[str, Any] = {}
    for name in sorted({name for column in columns for name in column} - {'masks'}):
        values = [column.get(name) for column in columns]
        of_all(samples, values, f'gt_instances.{name}', 'Load it for every image, with no rows where there are none.')
        if isinstance(values[0], (list, tuple)):
            flat[name] = [row for column in columns for row in column[name]]
        else:
            rows = _rows([as_array(value) for value in values], samples, name)
            flat[name] = torch.from_numpy(rows) if rows.dtype.kind in 'biuf' else rows.tolist()

    boxes = as_array(flat.pop('bboxes'))
    labels = as_array(flat.pop('labels'))
    table = np.empty((len(boxes), 2 + (boxes.shape[1] if boxes.ndim == 2 else 4)), np.float32)
    table[:, 0] = np.repeat(np.arange(len(samples)), [len(column['bboxes']) for column in columns])
    table[:, 1] = labels.reshape(-1)
    table[:, 2:] = boxes.reshape(table[:, 2:].shape)
    flat['bboxes_labels'] = torch.from_numpy(table)

    for name in ('texts', 'is_detection'):
        values = [getattr(sample, name, None) for sample in samples]
        if of_all(samples, values, name, f"Add '{name}' to the meta_keys of PackDetInputs in every dataset."):
            flat[name] = [list(texts or ()) for texts in values] if name == 'texts' else torch.tensor(values)
    _warn_of_unused_fields(samples)
    return flat


def _warn_of_unused_fields(samples: Sequence[Any]) -> None:
    unused = {
        name
        for sample in samples
        for name, value in fields(sample).items()
        if name not in _USED_FIELDS and _has_content(value)
    }
    if unused:
        warnings.warn(
            f"The flat format has no place for {sorted(unused)}. packed_collate and output='samples' keep them.",
            stacklevel=1,
        )


def _has_content(value: Any) -> bool:
    return not isinstance(value, InstanceData) or any(len(column) for column in fields(value).values())


def is_overlap_mask(masks: Tensor, counts: np.ndarray) -> bool:
    """Tell a mask for each image from one for each row, which mmyolo's own collate gives as uint8 too."""
    if masks.dtype == torch.bool or len(masks) != len(counts):
        return False
    return len(masks) != counts.sum() or not any(masks[index].any() for index in np.flatnonzero(counts == 0))


def unflatten(flat: Mapping[str, Any], sizes: Sequence[Size], sample_type: type[BaseDataElement]) -> list[Any]:
    """Split flat targets into one sample for each image of ``sizes``. A key of the user's own becomes metainfo."""
    table = as_array(flat['bboxes_labels'])
    owners = table[:, 0].astype(np.int64)
    if len(owners) and not (owners.min() >= 0 and owners.max() < len(sizes)):
        raise ValueError(f'bboxes_labels names images {sorted(set(owners.tolist()))}, but the batch has {len(sizes)}.')
    others = {key: value for key, value in flat.items() if key not in _OWN_KEYS}
    by_row = {key: value for key, value in others.items() if hasattr(value, '__len__') and len(value) == len(table)}
    masks = flat.get('masks')
    overlap = masks is not None and is_overlap_mask(masks, np.bincount(owners, minlength=len(sizes)))
    canvas = max(size[0] for size in sizes), max(size[1] for size in sizes)
    samples = []
    for index, size in enumerate(sizes):
        rows = np.flatnonzero(owners == index)
        columns = {
            key: [value[row] for row in rows] if isinstance(value, list) else value[rows]
            for key, value in by_row.items()
        }
        columns['bboxes'] = torch.from_numpy(table[rows, 2:])
        columns['labels'] = torch.from_numpy(table[rows, 1].astype(np.int64))
        data: dict[str, Any] = {}
        if masks is not None:
            stride = None if size == canvas else stride_of(masks.shape[1:], canvas)
            own = masks if stride is None else masks[:, : math.ceil(size[0] / stride), : math.ceil(size[1] / stride)]
            if overlap:
                data['gt_panoptic_seg'] = PixelData(pan_seg=own[index : index + 1])
            else:
                adjacent = len(rows) and rows[-1] - rows[0] + 1 == len(rows)  # A slice saves a copy of the masks.
                columns['masks'] = own[rows[0] : rows[-1] + 1] if adjacent else own[rows]
        meta = {'img_shape': size, **(flat['img_metas'][index] if 'img_metas' in flat else {})}
        meta.update({key: flat[key][index] for key in ('texts', 'is_detection') if key in flat})
        meta.update({key: value for key, value in others.items() if key not in by_row})
        samples.append(updated(sample_type(), {'gt_instances': updated(InstanceData(), columns), **data}, meta))
    return samples


@dataclass(frozen=True)
class FlatMasks:
    """All masks of a batch: bool ``(N, h, w)``, or mmyolo's overlap masks as ``(B, h, w)`` row numbers.

    Nothing is copied until they are written or pickled, so a worker may make them and send them on as bits.
    """

    cropped: CroppedMasks

    @classmethod
    def of(cls, samples: Sequence[Any], sizes: Sequence[Size], canvas: Size) -> FlatMasks | None:
        """Gather the masks of images of ``sizes``. They are padded at the bottom and right, to cover ``canvas``."""
        fix = 'Load masks for every image, with no rows where there are no objects.'
        parts = [getattr(getattr(sample, 'gt_panoptic_seg', None), 'pan_seg', None) for sample in samples]
        overlap = of_all(samples, parts, 'gt_panoptic_seg', fix)
        if not overlap:
            parts = [getattr(sample.gt_instances, 'masks', None) for sample in samples]
            if not of_all(samples, parts, 'gt_instances.masks', fix):
                return None
        counts = [len(sample.gt_instances.labels) for sample in samples]
        return cls.join(parts, counts, sizes, canvas, overlap, lambda index: describe(index, samples[index]))

    @classmethod
    def join(
        cls,
        parts: Sequence[Any],
        counts: Sequence[int],
        sizes: Sequence[Size],
        canvas: Size,
        overlap: bool,
        name: Callable[[int], str],
    ) -> FlatMasks:
        """Join the masks of each image.

        Args:
            parts: The masks of each image, in any container.
            counts: How many objects each image has.
            sizes: The size of each image.
            canvas: The size of the batch, which the masks are padded to cover.
            overlap: Whether each part is one overlap mask, and not a mask for each object.
            name: Names the image at an index, for an error.
        """
        parts = [CroppedMasks.of(part, copy=False) for part in parts]
        height, width = size = _common_size(parts, counts, sizes, canvas, name)
        crops: list[MaskCrop] = []
        for part in parts:
            fits = part.size[0] <= height and part.size[1] <= width  # Only that of an image without objects may not.
            crops += part.crops if fits else [EMPTY_CROP] * len(part)
        dtype = functools.reduce(np.promote_types, [part.dtype for part in parts]) if overlap else np.dtype(bool)
        return cls(CroppedMasks(crops, size, dtype, Tensor))

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = self.cropped.size
        return len(self.cropped), height, width

    @property
    def dtype(self) -> torch.dtype:
        return torch.from_numpy(np.empty(0, self.cropped.dtype)).dtype

    def write(self, out: Tensor) -> Tensor:
        """Overwrite ``out``, a CPU tensor of ``shape`` and ``dtype``, and return it."""
        self.cropped.write(out.numpy())
        return out


def _common_size(
    parts: Sequence[CroppedMasks],
    counts: Sequence[int],
    sizes: Sequence[Size],
    canvas: Size,
    name: Callable[[int], str],
) -> Size:
    # Pipelines don't always resize the masks of an image without objects, so those have no say.
    with_objects = [index for index, count in enumerate(counts) if count]
    own_sizes = {parts[index].size for index in with_objects}
    strides = {stride_of(parts[index].size, sizes[index]) for index in with_objects}
    if len(own_sizes) == 1 and (None in strides or len(strides) > 1):
        return own_sizes.pop()  # They are no maps of the images, but crops of the boxes, for example.

    first = with_objects[0] if with_objects else 0
    stride = stride_of(parts[first].size, sizes[first]) or 1
    for index in with_objects:
        if stride_of(parts[index].size, sizes[index]) != stride:
            raise ValueError(
                f'{name(index)} has masks of {parts[index].size} for an image of {sizes[index]}. All masks of a batch '
                'must have one size, or be downsampled from their images by one factor.'
            )
    heights, widths = zip((canvas[0] // stride, canvas[1] // stride), *own_sizes)
    return max(heights), max(widths)
