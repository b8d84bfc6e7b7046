"""The last steps of a pipeline: from ``results`` to what a collate takes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData

from .._utils import Pool, fit_for_torch
from ..collate import detection_sample
from ..lazy.backends import Unrendered, UnrenderedPlanes, split
from ..registry import TRANSFORMS
from ..structures import (
    EMPTY_CROP,
    CroppedMasks,
    Deferred,
    DeferringDict,
    MaskCrop,
    Size,
    as_deferred,
    boxes_of,
    is_box_type,
    is_polygons,
    lazy_copy,
    new_element,
    peek,
)

_LARGEST_BATCH = 256  # Beyond it, some images of a batch go to fresh memory.
_USUAL = ('gt_bboxes', 'gt_bboxes_labels', 'gt_ignore_flags')
_RARE = ('gt_keypoints_visible', 'gt_seg_map', 'gt_panoptic_seg', 'proposals')
_FROZEN = {str, int, float, np.float64, bool, type(None)}


@TRANSFORMS.register_module()
class PackDetInputs:
    """mmdet's ``PackDetInputs``, several times faster. Its transposing copy takes nearly as long as decoding the image.

    Args:
        packer: The transform that packs the annotations. Use ``'mmyolo.PackDetInputs'`` for keypoints or overlap masks.
        **kwargs: Its arguments, such as ``meta_keys``.
    """

    def __init__(self, packer: Any = 'mmdet.PackDetInputs', **kwargs: Any) -> None:
        self._pack = TRANSFORMS.build({'type': packer, **kwargs})
        package = type(self._pack).__module__.partition('.')[0]
        self._is_stock = package in ('mmdet', 'mmyolo') and type(self._pack).__name__ == 'PackDetInputs'
        self._packs_keypoints = package == 'mmyolo'
        self._pool = Pool(patience=_LARGEST_BATCH)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        values = as_deferred(results)
        if self._is_stock and _is_usual(values, self._pack.meta_keys, self._packs_keypoints):
            packed = {'data_samples': _usual_sample(values, self._pack.meta_keys)}
        else:
            packed = self._pack({key: results[key] for key in results if key != 'img'})
        image = peek(results, 'img')
        if isinstance(image, Unrendered):
            return DeferringDict(packed, inputs=UnrenderedPlanes(image, self._pool))
        if 'img' in results:
            # A batch's worth of decoded images makes the heap grow and shrink each time. Copying each one out at once
            # costs less than those page faults.
            image = np.atleast_3d(fit_for_torch(image.read() if isinstance(image, Deferred) else image))
            planes = self._pool.array((image.shape[2], *image.shape[:2]), image.dtype)
            split(image, planes)
            packed['inputs'] = torch.from_numpy(planes)
        return packed

    def __repr__(self) -> str:
        return f'mmbatch.{self._pack!r}'


def _is_usual(results: dict[str, Any], meta_keys: Sequence[str], packs_keypoints: bool) -> bool:
    """Whether ``results`` has boxes, labels and perhaps masks or keypoints, in equal numbers, and all its metainfo."""
    keys = results.keys()
    if not keys >= {*_USUAL, *meta_keys} or not keys.isdisjoint(_RARE) or 'img' in meta_keys:
        return False
    boxes = results['gt_bboxes']
    labels = results['gt_bboxes_labels']
    flags = results['gt_ignore_flags']
    if not (is_box_type(boxes) and isinstance(labels, np.ndarray) and isinstance(flags, np.ndarray)):
        return False
    if 'gt_keypoints' in keys:
        visible = getattr(results['gt_keypoints'], 'keypoints_visible', None)  # mmyolo's structure has it.
        if not packs_keypoints or visible is None or len(visible) != len(flags):
            return False
    return flags.dtype == bool and boxes.tensor.shape[0] == len(labels) == len(flags) == len(
        results.get('gt_masks', flags)
    )


def _usual_sample(results: dict[str, Any], meta_keys: Sequence[str]) -> BaseDataElement:
    """Return what the stock packers would, at a quarter of the cost of their checks and copies."""
    from mmdet.structures import DetDataSample

    flags = results['gt_ignore_flags']
    boxes = results['gt_bboxes']
    columns = boxes.tensor.numpy(), results['gt_bboxes_labels'], results.get('gt_masks'), results.get('gt_keypoints')
    objects = _group(type(boxes), *columns, (~flags).nonzero()[0])
    ignored = _group(type(boxes), *columns, flags.nonzero()[0])
    meta = {key: results[key] for key in meta_keys}
    for key, value in meta.items():
        if not _is_frozen(value):
            meta[key] = copy.deepcopy(value)
    return detection_sample(DetDataSample, objects, ignored, meta)


def _group(
    box_type: type, boxes: np.ndarray, labels: np.ndarray, masks: Any, points: Any, rows: np.ndarray
) -> InstanceData:
    fields = {
        'bboxes': boxes_of(box_type, torch.from_numpy(boxes.take(rows, 0))),
        'labels': torch.from_numpy(labels.take(rows, 0)),
    }
    if masks is not None:
        fields['masks'] = masks if len(rows) == len(masks) > 0 else masks[rows]
    if points is not None:
        for name in ('keypoints', 'keypoints_visible'):
            fields[name] = torch.from_numpy(getattr(points, name).numpy().take(rows, 0))
    return new_element(InstanceData, fields, {})


def _is_frozen(value: Any) -> bool:
    return _FROZEN.issuperset(map(type, value)) if type(value) is tuple else type(value) in _FROZEN


@TRANSFORMS.register_module()
class PackSegInputs(PackDetInputs):
    """mmseg's ``PackSegInputs``, for ``mmbatch.SegPreprocessor``. A map of bytes stays one, at an eighth of the size.

    Args:
        **kwargs: Those of mmseg's, such as ``meta_keys``.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__('mmseg.PackSegInputs', **kwargs)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        classes = results.get('gt_seg_map')
        if not (isinstance(classes, np.ndarray) and classes.dtype == np.uint8 and classes.ndim == 2):
            return super().__call__(results)
        others = lazy_copy(results)
        del others['gt_seg_map']
        packed = super().__call__(others)
        packed['data_samples'].gt_sem_seg = PixelData(data=torch.from_numpy(np.ascontiguousarray(classes)[None]))
        return packed


@TRANSFORMS.register_module()
class Polygon2Mask:
    """mmyolo's ``Polygon2Mask`` with ``coco_style=False``, which fills and shrinks only a window around each polygon.

    Args:
        downsample_ratio: How many times smaller than the image the masks are.
        mask_overlap: Give one overlap mask in ``gt_panoptic_seg``, with the rows sorted by area and the smallest on
            top. Otherwise ``gt_masks`` becomes a uint8 tensor.
    """

    def __init__(self, downsample_ratio: int = 4, mask_overlap: bool = True) -> None:
        if not (isinstance(downsample_ratio, int) and downsample_ratio > 0):
            raise ValueError(
                f'mmbatch.Polygon2Mask: downsample_ratio must be a positive whole number, but got {downsample_ratio!r}.'
            )
        self.downsample_ratio = downsample_ratio
        self.mask_overlap = mask_overlap

    def __repr__(self) -> str:
        return f'Polygon2Mask(downsample_ratio={self.downsample_ratio}, mask_overlap={self.mask_overlap})'

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        polygons: Any = results.pop('gt_masks', None)
        if not is_polygons(polygons):
            raise ValueError(
                f"{results.get('img_path')} has no polygons in 'gt_masks' for mmbatch.Polygon2Mask. Set with_mask=True "
                'and poly2mask=False in LoadAnnotations.'
            )
        size = polygons.height, polygons.width
        small = polygons.height // self.downsample_ratio, polygons.width // self.downsample_ratio
        crops = [_filled(rings, size, self.downsample_ratio) for rings in polygons.masks]
        if not self.mask_overlap:
            results['gt_masks'] = CroppedMasks(crops, small, np.dtype(np.uint8), torch.Tensor).restore()
            return results

        order = _largest_first(crops)
        for key in ('gt_bboxes', 'gt_bboxes_labels', 'gt_ignore_flags'):
            if key in results:
                results[key] = results[key][order]
        numbers = MaskCrop(np.zeros(small, np.uint8 if len(crops) < 256 else np.int32))
        for number, row in enumerate(order.tolist(), start=1):
            crop = crops[row]
            numbers.within(crop.box)[crop.pixels.view(bool)] = number
        results['gt_panoptic_seg'] = torch.from_numpy(numbers.pixels[None])
        return results


def _filled(rings: Sequence[np.ndarray], size: Size, stride: int) -> MaskCrop:
    """Fill the rings of a mask as one, at the image's ``size``, and shrink the result by ``stride``."""
    points = np.concatenate(rings).astype(np.int32).reshape(-1, 2)
    height, width = size
    x, y, points_width, points_height = cv2.boundingRect(points)
    left, right, columns = _window(x, x + points_width, width, stride)
    top, bottom, rows = _window(y, y + points_height, height, stride)
    if rows <= 0 or columns <= 0:
        return EMPTY_CROP
    pixels = np.zeros((bottom - top, right - left), np.uint8)
    cv2.fillPoly(pixels, [points - np.array([left, top], np.int32)], (1,))
    return MaskCrop(cv2.resize(pixels, (columns, rows)), top // stride, left // stride)


def _window(start: int, stop: int, side: int, stride: int) -> tuple[int, int, int]:
    """Along one side of the image, widen a range to whole pixels of the mask. Return it, and how many those are."""
    if side % stride:  # No window shrinks by the same factor as the whole side.
        return 0, side, side // stride
    first = max(start, 0) // stride
    last = (min(stop, side) - 1) // stride
    return first * stride, (last + 1) * stride, last + 1 - first


def _largest_first(crops: Sequence[MaskCrop]) -> np.ndarray:
    """Masks without a pixel come before all others, as in mmyolo."""
    areas = np.array([np.count_nonzero(crop.pixels) for crop in crops], np.uint64)
    return np.argsort(-areas)
