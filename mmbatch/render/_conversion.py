"""From planes on the host to normalised floats, in one pass."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from .._versions import zip_strict
from ._compiled import kernels_for
from ._normalization import Normalization

Planes = Any
"""A ``(C, H, W)`` array, or a sequence of its channels."""

_OPENCV_READS = (np.dtype(np.uint8), np.dtype(np.float32))


class Conversion:
    def __init__(self, normalization: Normalization) -> None:
        self._pad_value = normalization.pad_value
        self._channels = list(zip_strict(normalization.order, normalization.mean, normalization.std))
        # One pass multiplies instead of dividing, which is within 1e-5 while results stay below 32.
        self._may_multiply = [
            max(abs(mean), 255) < 16 * abs(std) or (mean, std) == (0, 1) for _, mean, std in self._channels
        ]

    def write(self, first: Planes, second: Planes, out: np.ndarray) -> None:
        """Write the mean of two images, which may be the same, into the top left of ``(C, H, W)``, and pad the rest."""
        if first is second and self._with_kernel(first, out):
            return
        height, width = size = first[0].shape
        if out.shape[1:] != size:
            out[:, height:] = self._pad_value
            out[:, :height, width:] = self._pad_value
            out = out[:, :height, :width]
        is_interleaved = out.strides[0] == out.itemsize and len(out) > 1 and size != (1, 1)
        if not is_interleaved:
            self._write_planes(first, second, out)
            return
        planes = np.empty(out.shape, np.float32)
        self._write_planes(first, second, planes)
        if len(out) <= 4:
            cv2.merge(list(planes), out.transpose(1, 2, 0))
        else:
            out[:] = planes

    def _with_kernel(self, planes: Planes, out: np.ndarray) -> bool:
        kernels = kernels_for(out.size)
        if kernels is None or not all(self._may_multiply) or not kernels.can_convert(planes[0], out[0]):
            return False
        for target, (source, mean, std) in zip_strict(out, self._channels):
            kernels.to_float(planes[source], target, 1 / std, -mean / std, self._pad_value)
        return True

    def _write_planes(self, first: Planes, second: Planes, out: np.ndarray) -> None:
        for channel, (source, mean, std) in enumerate(self._channels):
            one = first[source]
            other = one if second is first else second[source]
            target = out[channel]
            if self._may_multiply[channel] and one.dtype in _OPENCV_READS:
                cv2.addWeighted(one, 0.5 / std, other, 0.5 / std, -mean / std, target, cv2.CV_32F)
            else:
                values = one if one is other else np.add(one, other, dtype=np.float32) / 2
                np.subtract(values, mean, out=target, dtype=np.float32, casting='unsafe')
                target /= std
