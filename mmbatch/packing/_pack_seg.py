"""The last step of one of mmseg's pipelines."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from mmengine.structures import PixelData

from ..registry import TRANSFORMS
from ..structures import lazy_copy
from ._pack import PackDetInputs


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
