"""A picture in the place of ``results['img']``, and of the packed ``inputs``."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..plan import Picture
from ..structures import Deferred, DeferredPlanes
from ..transport import Pool
from ._host import render_array, render_planes


class Unrendered(Deferred):
    """Becomes an ``(H, W, C)`` array, of uint8 or float32."""

    def __init__(self, picture: Picture, channels: int, dtype: np.dtype) -> None:
        self.picture = picture
        self.channels = channels
        self.dtype = dtype

    def make(self) -> np.ndarray:
        return render_array(self.picture)


class UnrenderedPlanes(DeferredPlanes):
    """The same image, which becomes a ``(C, H, W)`` tensor in memory from ``pool``."""

    def __init__(self, image: Unrendered, pool: Pool) -> None:
        self._image = image
        self._pool = pool
        self.shape = (image.channels, *image.picture.size)
        self.dtype = torch.uint8 if image.dtype == np.uint8 else torch.float32

    def write(self, out: np.ndarray) -> None:
        render_planes(self._image.picture, out)

    def make(self) -> Tensor:
        planes = self._pool.array(self.shape, self._image.dtype)
        self.write(planes)
        return torch.from_numpy(planes)
