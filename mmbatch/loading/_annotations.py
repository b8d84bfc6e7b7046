"""mmdet's ``LoadAnnotations``, without a canvas for each mask."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from ..registry import TRANSFORMS
from ..structures import Size
from ..targets import unread
from ._run_lengths import run_lengths


@TRANSFORMS.register_module()
class LoadAnnotations:
    """mmdet's ``LoadAnnotations``, which decodes each bitmap mask only where it is set.

    ``gt_masks`` are the same ``BitmapMasks``. Their canvases are made only if a step reads them. mmbatch's don't.

    Args:
        **kwargs: Those of mmdet's.
    """

    _arguments: dict[str, Any]

    def __init__(self, **kwargs: Any) -> None:
        self._stock = TRANSFORMS.build({'type': 'mmdet.LoadAnnotations', **kwargs})
        vars(self).update(vars(self._stock), _arguments=kwargs)  # Other steps look at what it loads.
        self._decodes = self._stock.with_mask and self._stock.poly2mask
        self._stock.with_mask = self._stock.with_mask and not self._decodes

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        from mmdet.structures.mask import BitmapMasks

        results = self._stock(results)
        if self._decodes:
            size, masks = tuple(results['ori_shape']), self._stock._process_masks(results)
            crops = [_decode(mask, size, results.get('img_path')) for mask in masks]
            results['gt_masks'] = unread(crops, size, BitmapMasks)
        return results

    def __repr__(self) -> str:
        return f'LoadAnnotations({", ".join(f"{name}={value!r}" for name, value in self._arguments.items())})'


def _decode(mask: Any, size: Size, name: str | None) -> tuple[np.ndarray, int, int]:
    """Return the part of a polygon's or a run-length code's mask that is set, with its top and left."""
    from pycocotools import mask as coco

    code = coco.merge(coco.frPyObjects(mask, *size)) if isinstance(mask, list) else mask
    runs, height = run_lengths(code['counts']), size[0]
    if tuple(code['size']) != size or runs.min(initial=0) < 0 or runs.sum() > height * size[1]:
        raise ValueError(
            f'{name} is {size} (height, width), but has a run-length mask of {code["size"]} that counts {runs.sum()} '
            'pixels. Export the masks at the size of their image.'
        )
    # Runs go down the columns. One that crosses from a column to the next spans the whole height.
    edges = runs.cumsum()[: len(runs) // 2 * 2].reshape(-1, 2)
    edges = edges[edges[:, 0] < edges[:, 1]]
    if not len(edges):
        return np.zeros((0, 0), np.uint8), 0, 0
    columns, rows = np.divmod(edges - (0, 1), height)
    top, bottom = (rows[:, 0].min(), rows[:, 1].max() + 1) if np.array_equal(*columns.T) else (0, height)
    left, shape = columns[0, 0], (columns[-1, 1] + 1 - columns[0, 0], bottom - top)
    places = (columns - left) * shape[1] + rows - top + (0, 1)
    lengths = np.diff(places.ravel(), prepend=0, append=shape[0] * shape[1])
    values = (np.arange(len(lengths)) % 2).astype(np.uint8)
    return cv2.transpose(values.repeat(lengths).reshape(shape)), int(top), int(left)
