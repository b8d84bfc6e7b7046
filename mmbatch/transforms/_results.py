"""The adapter for a pipeline: mmdet's ``results``, as its steps pass it on, to a lazy sample and back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from .._utils import UINT16, TargetError
from ..lazy.backends import Unrendered, render_array
from ..lazy.plan import SourceImage, sources
from ..lazy.targets import PROMPT_KEYS, Annotations, LazySample, SampleInput
from ..structures import CroppedMasks, Deferred, peek
from ._checks import refuse_unknown_keys

_GROUPS = {
    'gt_instances': {
        'gt_bboxes': 'bboxes',
        'gt_bboxes_labels': 'labels',
        'gt_ignore_flags': 'ignore_flags',
        'gt_masks': 'masks',
        'gt_keypoints': 'keypoints',
        'gt_keypoints_visible': 'keypoints_visible',
        'gt_instances_ids': 'ids',
    },
    'proposals': {'proposals': 'bboxes', 'proposals_scores': 'scores'},
    'ignored_regions': {'gt_bboxes_ignore': 'bboxes', 'gt_labels_ignore': 'labels', 'gt_masks_ignore': 'masks'},
}
"""For each group of instances, the field that each key of ``results`` becomes."""
_WARPED_KEYS = {'img', 'gt_seg_map', 'gt_panoptic_seg', *(key for keys in _GROUPS.values() for key in keys)}
_META = ('img_path', 'img_id', 'flip_direction', 'flip_indices', 'batch_shape', 'scale_factor', 'pad_param')
_MOST_WAITING = 4  # Times the pixels of the result. A worker must not keep a whole batch of full photos.
_DTYPES = {np.dtype(np.uint8): torch.uint8, np.dtype(np.uint16): UINT16 or torch.float32}


def from_results(results: dict[str, Any]) -> LazySample:
    """Return the lazy sample of ``results``. Nothing in them is edited, now or later."""
    values = {key: value for key, value in dict.items(results) if value is not None}
    meta = {key: values[key] for key in _META if key in values}
    points: Any = values.get('gt_keypoints')
    if _is_keypoints(points):
        values['gt_keypoints'] = points.keypoints
        values['gt_keypoints_visible'] = points.keypoints_visible
        meta['flip_indices'] = points.flip_indices

    image: Any = values.get('img')
    is_unseen = isinstance(image, Deferred)
    if is_unseen:
        image = image.read()
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3) or not image.size:
        raise ValueError(
            f"{SampleInput((0, 0), meta).name}: mmbatch.Fused needs an (H, W, C) array in 'img', but got "
            f'{getattr(image, "shape", type(image).__name__)}. Put it between loading and packing.'
        )
    source = SourceImage(image if image.ndim == 3 else image[..., None], own=is_unseen)
    sample_input = _ResultsInput(source.size, meta, _annotations(values))
    sample_input.image_dtype = image.dtype
    sample_input.image_ndim = image.ndim
    return LazySample(source, source.channels, _DTYPES.get(image.dtype, torch.float32), sample_input, {})


class _ResultsInput(SampleInput):
    image_dtype: np.dtype
    image_ndim: int


def _annotations(values: dict[str, Any]) -> Annotations:
    groups = {}
    for name, keys in _GROUPS.items():
        counts = {key: len(values[key]) for key in keys if key in values}
        if len(set(counts.values())) > 1:
            raise ValueError(
                f'{values.get("img_path", values.get("img_id"))} has {counts} rows, but each field needs one for each '
                'instance. A step before mmbatch.Fused removed rows from one and not the other.'
            )
        if counts:
            groups[name] = {keys[key]: values[key] for key in counts}
    prompts = {key: values[key] for key in PROMPT_KEYS if key in values}
    semantic = values['gt_seg_map'][None] if 'gt_seg_map' in values else None
    return Annotations(groups, prompts, semantic, values.get('gt_panoptic_seg'))


def to_results(sample: LazySample, entered: LazySample, results: dict[str, Any]) -> dict[str, Any]:
    """Write ``sample`` into the ``results`` that ``entered`` was made from. A cache shares no array with them."""
    if sample.warps:
        try:
            refuse_unknown_keys(results, _WARPED_KEYS)
        except TargetError as error:
            raise ValueError(f'{sample.name} {error}') from None
        _write_matrix(sample, results)
    results.update(sample.meta, img=_image(sample, entered, results))
    if sample.warps or 'img_shape' not in results:  # mmpose's is that of the file, also after a crop.
        results['img_shape'] = sample.size
    if sample.new_targets is not None:
        _write_annotations(sample.targets.restore(sample.size), results)
    return results


def _image(sample: LazySample, entered: LazySample, results: dict[str, Any]) -> np.ndarray | Unrendered:
    sample_input: Any = entered.input
    dtype: np.dtype[Any] = sample_input.image_dtype if sample.dtype == entered.dtype else np.dtype(np.float32)
    if sample_input.image_ndim == 3 and dtype in (np.uint8, np.float32) and _may_wait(sample, entered, results):
        return Unrendered(sample.image, sample.channels, dtype)
    image = render_array(sample.image)
    if np.issubdtype(dtype, np.integer) and image.dtype.kind == 'f':  # It was rendered in floats, and mustn't wrap.
        image = np.rint(image).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    image = image.astype(dtype, copy=False)
    return image if sample_input.image_ndim == 3 else image[..., 0]


def _may_wait(sample: LazySample, entered: LazySample, results: dict[str, Any]) -> bool:
    """Whether the image may be left for the collate to render, once the rest of its batch is planned."""
    if not isinstance(peek(results, 'img'), Deferred):  # Some step has seen it, and may overwrite it until then.
        return False
    is_large = math.prod(entered.size) > _MOST_WAITING * math.prod(sample.size)
    return not (is_large and any(source is entered.image for source in sources(sample.image)))


def _write_matrix(sample: LazySample, results: dict[str, Any]) -> None:
    matrix = sample.matrix()
    earlier = results.pop('homography_matrix', None)
    if matrix is not None:
        results['homography_matrix'] = (matrix if earlier is None else matrix @ earlier).astype(np.float32)


def _write_annotations(annotations: Annotations, results: dict[str, Any]) -> None:
    points: Any = results.get('gt_keypoints')
    for name, fields in annotations.groups.items():
        for key, field in _GROUPS[name].items():
            if field in fields:
                value = fields[field]
                results[key] = value.restore() if isinstance(value, CroppedMasks) else value
    if _is_keypoints(points):
        visible = results.pop('gt_keypoints_visible')
        keypoints = results['gt_keypoints']
        results['gt_keypoints'] = type(points)(keypoints, visible, clone=False, flip_indices=points.flip_indices)
    if annotations.semantic is not None:
        results['gt_seg_map'] = annotations.semantic[0]
    if annotations.overlap is not None:
        results['gt_panoptic_seg'] = annotations.overlap
    results.update(annotations.prompts)


def _is_keypoints(value: Any) -> bool:
    """Whether it is mmyolo's structure, and not an array."""
    return hasattr(value, 'keypoints_visible')
