"""The one transform for the dataset's pipeline."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..registry import TRANSFORMS


@TRANSFORMS.register_module()
class PackDetInputs:
    """mmdet's ``PackDetInputs``, without its transposing copy of the image, which takes nearly as long as decoding it.

    ``inputs`` is a ``(C, H, W)`` view of the decoded image.

    Args:
        packer: The transform that packs the annotations. Use ``'mmyolo.PackDetInputs'`` for keypoints or overlap masks.
        **kwargs: Its arguments, such as ``meta_keys``.
    """

    def __init__(self, packer: Any = 'mmdet.PackDetInputs', **kwargs: Any) -> None:
        self._pack = TRANSFORMS.build({'type': packer, **kwargs})

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = self._pack({key: value for key, value in results.items() if key != 'img'})
        if 'img' in results:
            packed['inputs'] = torch.from_numpy(np.ascontiguousarray(np.atleast_3d(results['img']))).permute(2, 0, 1)
        return packed

    def __repr__(self) -> str:
        return f'mmbatch.{self._pack!r}'
