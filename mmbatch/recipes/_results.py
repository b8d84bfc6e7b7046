"""mmdet's ``results``, as the steps of a pipeline pass it on, to a scene and back."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData

from .._versions import UINT16
from ..plan import Source
from ..render import render_array
from ..structures import CroppedMasks, describe, fields, updated
from ..targets import Scene, SceneOptions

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
}
_READ = ('img_path', 'img_id', 'flip_direction', 'flip_indices', 'batch_shape', 'scale_factor', 'pad_param')
_PROMPTS = ('texts', 'text', 'tokens_positive')
_OPTIONS = SceneOptions(move_targets=True, in_pipeline=True)
_DTYPES = {np.dtype(np.uint8): torch.uint8, np.dtype(np.uint16): UINT16 or torch.float32}
_EMPTY = {kind: kind() for kind in (BaseDataElement, InstanceData, PixelData)}


def to_scene(results: dict[str, Any]) -> Scene:
    """Nothing in ``results`` is edited, now or later."""
    meta = {key: results[key] for key in (*_READ, *_PROMPTS) if results.get(key) is not None}
    name = meta.get('img_path', meta.get('img_id'))
    image = results.get('img')
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3) or not image.size:
        raise ValueError(
            f"{describe(0, updated(BaseDataElement(), meta=meta))}: mmbatch.Fused needs an (H, W, C) array in 'img', "
            f'but got {getattr(image, "shape", type(image).__name__)}. Put it between loading and packing.'
        )
    data = {}
    for group, keys in _GROUPS.items():
        columns = {key: results[key] for key in keys if results.get(key) is not None}
        points: Any = columns.get('gt_keypoints')
        if _is_keypoints(points):
            columns.update(gt_keypoints=points.keypoints, gt_keypoints_visible=points.keypoints_visible)
            meta['flip_indices'] = points.flip_indices
        if len(set(map(len, columns.values()))) > 1:
            raise ValueError(
                f'{name} has { {key: len(column) for key, column in columns.items()} } rows, but each field needs one '
                'for each instance. A step before mmbatch.Fused removed rows from one and not the other.'
            )
        if columns:
            data[group] = updated(_EMPTY[InstanceData], {keys[key]: column for key, column in columns.items()})
    if results.get('gt_seg_map') is not None:
        data['gt_sem_seg'] = updated(_EMPTY[PixelData], {'sem_seg': results['gt_seg_map'][None]})
    if results.get('gt_panoptic_seg') is not None:
        data['gt_panoptic_seg'] = updated(_EMPTY[PixelData], {'pan_seg': results['gt_panoptic_seg']})
    sample, source = updated(_EMPTY[BaseDataElement], data, meta), Source(np.atleast_3d(image))
    dtype, origin = _DTYPES.get(image.dtype, torch.float32), object() if name is None else name
    return Scene(source, sample, 0, source.size, source.array.shape[2], dtype, _OPTIONS, {}, origin)


def to_results(scene: Scene, original: Scene, results: dict[str, Any]) -> dict[str, Any]:
    """Write ``scene`` into the ``results`` that ``original`` was made from. A cache shares no array with them."""
    image, before = render_array(scene.picture), results['img']
    image = image.astype(before.dtype, copy=False) if scene.dtype == original.dtype else image
    results.update(scene.meta, img=image if before.ndim == 3 else image[..., 0], img_shape=scene.size)
    if scene.matrix is not None:
        earlier = results.get('homography_matrix')
        results['homography_matrix'] = (scene.matrix if earlier is None else scene.matrix @ earlier).astype(np.float32)
    elif scene.has_moved:
        results.pop('homography_matrix', None)
    if scene.loaded_targets is None:
        return results

    data = scene.targets.restore(original.sample, original.size, scene.size)
    points: Any = results.get('gt_keypoints')
    for group, keys in _GROUPS.items():
        columns = fields(data[group]) if group in data else {}
        for key, column in keys.items():
            if (value := columns.get(column)) is not None:
                results[key] = value.restore() if isinstance(value, CroppedMasks) else value
    if _is_keypoints(points):
        moved = results['gt_keypoints'], results.pop('gt_keypoints_visible')
        results['gt_keypoints'] = type(points)(*moved, clone=False, flip_indices=points.flip_indices)
    if 'gt_sem_seg' in data:
        results['gt_seg_map'] = data['gt_sem_seg'].sem_seg[0]
    if 'gt_panoptic_seg' in data:
        results['gt_panoptic_seg'] = data['gt_panoptic_seg'].pan_seg
    results.update(scene.targets.prompts)
    return results


def _is_keypoints(value: Any) -> bool:
    """Whether it is mmyolo's structure, and not an array."""
    return hasattr(value, 'keypoints_visible')
