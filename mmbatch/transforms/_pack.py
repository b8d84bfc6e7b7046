"""The one transform for the dataset's pipeline."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..registry import TRANSFORMS
from ..transport import Pool

_LARGEST_BATCH = 256  # Beyond it, some images of a batch go to fresh memory.


@TRANSFORMS.register_module()
class PackDetInputs:
    """mmdet's ``PackDetInputs``, without its transposing copy of the image, which takes nearly as long as decoding it.

    ``inputs`` is ``(C, H, W)`` all the same, with its channels interleaved in memory.

    Args:
        packer: The transform that packs the annotations. Use ``'mmyolo.PackDetInputs'`` for keypoints or overlap masks.
        **kwargs: Its arguments, such as ``meta_keys``.
    """

    def __init__(self, packer: Any = 'mmdet.PackDetInputs', **kwargs: Any) -> None:
        self._pack = TRANSFORMS.build({'type': packer, **kwargs})
        self._pool = Pool(patience=_LARGEST_BATCH)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = self._pack({key: value for key, value in results.items() if key != 'img'})
        if 'img' in results:
            # A batch's worth of decoded images makes the heap grow and shrink each time. Copying each one out at once
            # costs less than those page faults.
            image = np.atleast_3d(results['img'])
            warm = np.ndarray(image.shape, image.dtype, self._pool.take(image.nbytes)[1])
            warm[:] = image
            packed['inputs'] = torch.from_numpy(warm).permute(2, 0, 1)
        return packed

    def __repr__(self) -> str:
        return f'mmbatch.{self._pack!r}'
