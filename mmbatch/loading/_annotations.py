"""mmdet's ``LoadAnnotations``, without a canvas for each mask."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from ..registry import TRANSFORMS
from ..structures import CroppedMasks, Patch, Size
from ._coded_masks import CodedMasks, Codes
from ._run_lengths import decode_runs, run_lengths, run_lengths_of_all

_LOADERS = ('mmdet.LoadAnnotations', 'mmyolo.LoadAnnotations')


@TRANSFORMS.register_module()
class LoadAnnotations:
    """mmdet's ``LoadAnnotations``, which gathers boxes in numpy, and decodes each bitmap mask only where it is set.

    ``gt_masks`` are ``BitmapMasks`` as ever. Their canvases are made only if a step reads them. mmbatch's don't.

    Args:
        loader: The step that this stands for: ``'mmdet.LoadAnnotations'`` or ``'mmyolo.LoadAnnotations'``.
        defer_masks: Decode bitmap masks only when something reads them, in whichever process. It suits evaluation.
        **kwargs: Its arguments.
    """

    def __init__(self, *, loader: str = _LOADERS[0], defer_masks: bool = False, **kwargs: Any) -> None:
        from mmdet.structures.bbox import HorizontalBoxes

        if loader not in _LOADERS:
            raise ValueError(f'mmbatch.LoadAnnotations: loader must be one of {_LOADERS}, but got {loader!r}.')
        stock = TRANSFORMS.build({'type': loader, **kwargs})
        vars(self).update(vars(stock))  # Other steps look at what it loads.
        self._arguments = kwargs if loader == _LOADERS[0] else {'loader': loader, **kwargs}
        self._stock = stock
        self._defer_masks = defer_masks

        self._decodes = stock.with_mask and stock.poly2mask
        if self._decodes:
            stock.with_mask = False
        # Stock goes through torch for a list of boxes, and through Python for each polygon. Both take far longer.
        self._box_class = HorizontalBoxes
        self._boxes_from_masks = getattr(stock, 'mask2bbox', False) and not stock.with_keypoints
        if self._boxes_from_masks:
            stock.mask2bbox = False
            stock.with_bbox = False
            stock.with_seg = False  # mmyolo ignores it then.
        self._wraps_boxes = stock.with_bbox and stock.box_type == 'hbox' and not stock.with_keypoints
        if self._wraps_boxes:
            stock.box_type = None

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        results = self._stock.transform(results)
        if self._boxes_from_masks:
            results['gt_bboxes'] = self._wrapped(_polygon_bounds(results['gt_masks']))
        elif self._wraps_boxes:
            results['gt_bboxes'] = self._wrapped(_checked_corners(results))
        if self._decodes:
            results['gt_masks'] = self._load_masks(results)
        return results

    def _wrapped(self, corners: np.ndarray) -> Any:
        boxes = object.__new__(self._box_class)  # The constructor would check and copy them again.
        boxes.tensor = torch.from_numpy(corners)
        return boxes

    def _load_masks(self, results: dict[str, Any]) -> Any:
        from mmdet.structures.mask import BitmapMasks
        from pycocotools import mask as coco

        height, width = results['ori_shape']
        size = height, width
        masks = self._stock._process_masks(results)
        if self._defer_masks:
            decode = functools.partial(_decoded, size=size, path=results.get('img_path'))
            return CodedMasks(Codes(masks, decode), size, np.dtype(np.uint8), BitmapMasks, lazy=True).restore()
        polygons = [mask for mask in masks if isinstance(mask, list)]
        codes = [coco.merge(coco.frPyObjects(rings, height, width)) for rings in polygons]
        of_polygons = iter(run_lengths_of_all([code['counts'] for code in codes]))
        patches = []
        for mask in masks:
            runs = next(of_polygons) if isinstance(mask, list) else _checked_runs(mask, size, results.get('img_path'))
            patches.append(decode_runs(runs, height))
        return CroppedMasks(patches, size, np.dtype(np.uint8), BitmapMasks, lazy=True).restore()

    def __repr__(self) -> str:
        arguments = ', '.join(f'{name}={value!r}' for name, value in self._arguments.items())
        return f'LoadAnnotations({arguments})'


def _checked_corners(results: dict[str, Any]) -> np.ndarray:
    corners = results['gt_bboxes']
    if len(corners) != len(results['gt_ignore_flags']):
        raise ValueError(
            f"{results.get('img_path')} has a 'bbox' that isn't four numbers. Give [x1, y1, x2, y2], or set the "
            'box_type of LoadAnnotations.'
        )
    return corners


def _polygon_bounds(masks: Any) -> np.ndarray:
    """Return the corners that ``PolygonMasks.get_bboxes`` gives, for masks that all have points."""
    if not len(masks):
        return np.empty((0, 4), np.float32)
    points = np.concatenate([ring for mask in masks.masks for ring in mask]).reshape(-1, 2)
    counts = np.array([sum(map(len, mask)) // 2 for mask in masks.masks])
    starts = counts.cumsum() - counts
    # mmdet starts its search from these limits.
    low = np.minimum(np.minimum.reduceat(points, starts), (2 * masks.width, 2 * masks.height))
    high = np.maximum(np.maximum.reduceat(points, starts), 0)
    return np.concatenate([low, high], axis=1).astype(np.float32)


def _decoded(mask: Any, size: Size, path: str | None) -> Patch:
    """``mask`` is a list of polygons, or a run-length code."""
    from pycocotools import mask as coco

    height, width = size
    code = coco.merge(coco.frPyObjects(mask, height, width)) if isinstance(mask, list) else mask
    return decode_runs(_checked_runs(code, size, path), height)


def _checked_runs(code: dict[str, Any], size: Size, path: str | None) -> np.ndarray:
    height, width = size
    runs = run_lengths(code['counts'])
    if tuple(code['size']) != size or runs.min(initial=0) < 0 or runs.sum() > height * width:
        raise ValueError(
            f'{path} is {size} (height, width), but has a run-length mask of {code["size"]} that counts {runs.sum()} '
            'pixels. Export the masks at the size of their image.'
        )
    return runs
