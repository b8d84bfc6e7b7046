"""mmdet's ``LoadAnnotations``, without a canvas for each mask."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..registry import TRANSFORMS
from ..structures import CroppedMasks
from ._run_lengths import decode_runs, run_lengths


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
        results = self._stock(results)
        if self._decodes:
            results['gt_masks'] = self._load_masks(results)
        return results

    def _load_masks(self, results: dict[str, Any]) -> Any:
        from mmdet.structures.mask import BitmapMasks
        from pycocotools import mask as coco

        height, width = size = tuple(results['ori_shape'])
        patches = []
        for mask in self._stock._process_masks(results):
            code = coco.merge(coco.frPyObjects(mask, height, width)) if isinstance(mask, list) else mask
            runs = run_lengths(code['counts'])
            if tuple(code['size']) != size or runs.min(initial=0) < 0 or runs.sum() > height * width:
                raise ValueError(
                    f'{results.get("img_path")} is {size} (height, width), but has a run-length mask of '
                    f'{code["size"]} that counts {runs.sum()} pixels. Export the masks at the size of their image.'
                )
            patches.append(decode_runs(runs, height))
        return CroppedMasks(patches, (height, width), np.dtype(np.uint8), BitmapMasks, lazy=True).restore()

    def __repr__(self) -> str:
        return f'LoadAnnotations({", ".join(f"{name}={value!r}" for name, value in self._arguments.items())})'
