"""The flat dict that mmyolo's and YOLO-World's heads train on, from samples and back."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from torch import Tensor

from ._elements import Size, as_array, describe, fields, of_all, stride_of, updated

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
