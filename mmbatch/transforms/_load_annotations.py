"""The steps that load targets: mmdet's and mmseg's ``LoadAnnotations``, faster."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Sequence

import cv2
import numpy as np
import torch

from .._utils import InputError
from ..registry import TRANSFORMS
from ..structures import CroppedMasks, MaskCrop, Size, decode_runs, run_lengths, run_lengths_of_all
from ._image_cache import CachedReader

_LOADERS = ('mmdet.LoadAnnotations', 'mmyolo.LoadAnnotations')
_IGNORED = 255
_PNG = b'\x89PNG\r\n\x1a\n'
_GREY_BYTES = b'\x08\x00'  # The bit depth and the colour type in its header.


class Codes(Sequence[MaskCrop]):
    """Masks that are each decoded as they are asked for. ``decode`` must pickle."""

    def __init__(self, codes: Sequence[Any], decode: Callable[[Any], MaskCrop]) -> None:
        self.codes = codes
        self.decode = decode

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: Any) -> Any:
        return self.decode(self.codes[row])


class CodedMasks(CroppedMasks):
    """Masks of which picking rows and pickling decode nothing, for as long as ``crops`` are ``Codes``."""

    def select(self, rows: np.ndarray) -> CroppedMasks:
        if not isinstance(self.crops, Codes):
            return super().select(rows)
        codes = [self.crops.codes[row] for row in rows.tolist()]
        return replace(self, crops=Codes(codes, self.crops.decode))

    def __reduce__(self) -> tuple[Any, ...]:
        return CodedMasks, (self.crops, self.size, self.dtype, self.container, self.lazy)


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
        crops = []
        for mask in masks:
            runs = next(of_polygons) if isinstance(mask, list) else _checked_runs(mask, size, results.get('img_path'))
            crops.append(decode_runs(runs, height))
        return CroppedMasks(crops, size, np.dtype(np.uint8), BitmapMasks, lazy=True).restore()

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


def _decoded(mask: Any, size: Size, path: str | None) -> MaskCrop:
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


@TRANSFORMS.register_module()
class LoadSegAnnotations:
    """mmseg's ``LoadAnnotations``, which renumbers the classes in one pass, and can keep the decoded maps.

    Args:
        reduce_zero_label: If it is given, the dataset's must be the same. Class 0 is then ignored, and 1 becomes 0.
        backend_args: Those of mmengine's file back end.
        imdecode_backend: Only Pillow reads the indices of a PNG with a palette.
        cache: True keeps the maps in memory, for the run, and a folder keeps them there.
        cache_size: The most that it may hold, in GB, with the images in it.
    """

    def __init__(
        self,
        reduce_zero_label: bool | None = None,
        backend_args: dict[str, Any] | None = None,
        imdecode_backend: str = 'pillow',
        *,
        cache: str | bool | None = None,
        cache_size: float = 20,
    ) -> None:
        self.reduce_zero_label = reduce_zero_label
        self._reader = CachedReader(
            ('map',),
            cache,
            cache_size,
            color_type='unchanged',
            imdecode_backend=imdecode_backend,
            backend_args=backend_args,
        )

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        path = results['seg_map_path']
        reduces = results['reduce_zero_label']
        if self.reduce_zero_label not in (None, reduces):
            raise InputError(
                f'{path}: the dataset has reduce_zero_label={reduces}, but its LoadAnnotations has '
                f'{self.reduce_zero_label}. Set it in the dataset alone.'
            )
        stored, _ = self._reader.load(os.fspath(path), self._decode)
        classes: np.ndarray = stored.squeeze().astype(np.uint8, copy=False)
        renumbered = results.get('label_map')
        if reduces or renumbered:
            classes = cv2.LUT(classes, _table(reduces, renumbered or {}))
        results['gt_seg_map'] = classes
        results['seg_fields'].append('gt_seg_map')
        return results

    def _decode(self, content: bytes, path: str) -> tuple[np.ndarray, Size]:
        """OpenCV gives the same values as Pillow for a PNG of grey bytes, and sooner."""
        if content.startswith(_PNG) and content[24:26] == _GREY_BYTES:
            classes = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
            if classes is not None and classes.ndim == 2:
                return classes, (classes.shape[0], classes.shape[1])
        return self._reader.decode(content, path)

    def __repr__(self) -> str:
        return f'LoadSegAnnotations(reduce_zero_label={self.reduce_zero_label}, loader={self._reader.loader})'


def _table(reduces: bool, renumbered: Mapping[int, int]) -> np.ndarray:
    """Return the class that each value in a file stands for."""
    reduced = np.arange(256)
    if reduces:
        reduced -= 1
        reduced[[0, _IGNORED]] = _IGNORED
    table = reduced.copy()
    for old, new in renumbered.items():
        table[reduced == old] = new
    return table.astype(np.uint8)
