"""The compiled kernels as functions of arrays, and the choice between them and OpenCV."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Tuple

import numpy as np
from torch.utils.data import get_worker_info

from ..._utils import InputError
from ...structures import Box

Axis = Tuple[float, float]
"""The step and the offset that lead from a pixel of the box to one of the source."""

_WORTH_COMPILING = 100_000  # Values. A run on smaller images would only pay for the compiler.
_SWITCH = 'MMBATCH_JIT'
_NAMES = ('scale', 'warp', 'recolour', 'fill', 'blend', 'to_float')
_BYTE = np.dtype(np.uint8)
_FLOAT = np.dtype(np.float32)


class Kernels:
    """The kernels for one instruction set, each compiled at its first use.

    They write raw memory, so every array and box is checked here first. ``out`` is contiguous uint8 ``(3, H, W)``, of
    which a kernel writes the ``box``: left, top, right and bottom. ``hsv`` is a ``ColourTable.fixed_point``, or None.
    """

    def __init__(self, instruction_set: str) -> None:
        from . import _kernels, _vectors

        self.instruction_set = instruction_set
        self.max_side = _kernels.MAX_SIDE
        self.max_step = _kernels.MAX_STEP
        self._scratch_bytes = _kernels.SCRATCH_BYTES
        self._threads = threading.local()
        self.compiled: Callable[[str], Callable[..., None]] = functools.lru_cache(maxsize=None)(
            lambda name: _vectors.compile_kernel(getattr(_kernels, name), instruction_set)
        )

    def scale(
        self, source: np.ndarray, is_planar: bool, out: np.ndarray, box: Box, across: Axis, down: Axis, hsv: Any = None
    ) -> None:
        """Scale a source into ``box`` of ``out``.

        ``source`` is ``(3, H, W)`` or ``(H, W, 3)``. The step ``across`` is at most ``max_step``.
        """
        height, width = self._size(source, is_planar)
        plane_bytes = height * width if is_planar else 0
        self._require(abs(across[0]) <= self.max_step)
        target = self._scratch(), *self._window(out, box), _address(hsv)
        self.compiled('scale')(*target, source.ctypes.data, plane_bytes, width, height, *across, *down)

    def warp(
        self, source: np.ndarray, out: np.ndarray, box: Box, rows: Sequence[Sequence[float]], hsv: Any = None
    ) -> None:
        """Warp an ``(H, W, 3)`` source into ``box`` of ``out``.

        Each row ``a, b, c`` stands for ``a * x + b * y + c`` of a pixel of the box. The first two give its position in
        the source. It is written only if none of the others is negative.
        """
        if 1 in source.shape[:2]:  # The kernel reads pairs of neighbours.
            source = np.pad(source, [(0, int(side == 1)) for side in source.shape], 'edge')
        height, width = self._size(source, is_planar=False)
        numbers = np.array(rows, np.float64)
        self._require(len(numbers) >= 2 and numbers.shape[1:] == (3,))
        target = self._scratch(), *self._window(out, box), _address(hsv)
        self.compiled('warp')(*target, source.ctypes.data, width, height, _address(numbers), len(numbers) - 2)

    def recolour(self, out: np.ndarray, box: Box, hsv: np.ndarray) -> None:
        self.compiled('recolour')(self._scratch(), *self._window(out, box), _address(hsv))

    def fill(self, out: np.ndarray, box: Box, levels: Sequence[int]) -> None:
        self.compiled('fill')(*self._window(out, box), int.from_bytes(bytes(levels), 'little'))

    def blend(self, out: np.ndarray, other: np.ndarray, box: Box, share: float) -> None:
        """Blend in ``share`` of other planes, to within one level."""
        self._require(other.shape == out.shape)
        other_address, *_ = self._window(other, box)
        self.compiled('blend')(*self._window(out, box), other_address, round(share * 256))

    def can_convert(self, plane: np.ndarray, out: np.ndarray) -> bool:
        """Whether :meth:`to_float` takes these two-dimensional arrays."""
        height, width = plane.shape
        out_height, out_width = out.shape
        fits = height <= out_height and width <= out_width <= self.max_side
        is_ready = out.dtype == _FLOAT and out.flags.carray
        return fits and is_ready and plane.dtype == _BYTE and plane.strides[1] == 1

    def to_float(self, plane: np.ndarray, out: np.ndarray, gain: float, offset: float, padding: float) -> None:
        """Write ``plane * gain + offset`` into the top left of ``out``, and ``padding`` around it."""
        self._require(self.can_convert(plane, out))
        target = self._scratch(), _address(out), *out.shape[::-1]
        self.compiled('to_float')(
            *target, plane.ctypes.data, plane.strides[0], *plane.shape[::-1], gain, offset, padding
        )

    def _size(self, image: np.ndarray, is_planar: bool) -> tuple[int, int]:
        if is_planar:
            channels, height, width = image.shape
        else:
            height, width, channels = image.shape
        fits = channels == 3 and 0 < height <= self.max_side and 0 < width <= self.max_side
        self._require(fits and image.dtype == _BYTE and image.flags.c_contiguous)
        return height, width

    def _window(self, out: np.ndarray, box: Box) -> tuple[int, int, int, int, int]:
        """Return the address of the box, the bytes of a plane and of a row, and the box's width and height."""
        height, width = self._size(out, is_planar=True)
        left, top, right, bottom = box
        self._require(0 <= left < right <= width and 0 <= top < bottom <= height and out.flags.writeable)
        return _address(out) + top * width + left, height * width, width, right - left, bottom - top

    def _scratch(self) -> int:
        """Return the address of this thread's scratch memory. Only the pages that a kernel touches take up room."""
        threads = self._threads
        if not hasattr(threads, 'address'):
            threads.memory = np.empty(self._scratch_bytes + 64, _BYTE)
            threads.address = (threads.memory.ctypes.data + 63) // 64 * 64
        return threads.address

    @staticmethod
    def _require(condition: bool) -> None:
        if not condition:
            raise ValueError('A kernel was given an array or a box that it cannot take. This is a fault in mmbatch.')


def _address(writable: np.ndarray | None) -> int:
    """Return the address of an array, or 0. It takes a third as long as ``writable.ctypes.data``."""
    return 0 if writable is None else ctypes.addressof(ctypes.c_char.from_buffer(writable))  # type: ignore[arg-type]


def kernels_for(value_count: int) -> Kernels | None:
    """Return the kernels, if an image of so many values is worth them and ``MMBATCH_JIT`` isn't 0."""
    return _load(os.environ.get(_SWITCH, '1')) if value_count >= _WORTH_COMPILING else None


def load_kernels() -> None:
    """Compile the kernels before the workers start, so that forked ones share them."""
    kernels = kernels_for(_WORTH_COMPILING)
    for name in _NAMES if kernels else ():
        kernels.compiled(name)  # type: ignore[union-attr]


@functools.lru_cache(maxsize=None)
def _load(choice: str) -> Kernels | None:
    """Return the kernels, or None if they are turned off or fail to load.

    Whatever is wrong with llvmlite, OpenCV does the work.
    """
    if choice == '0':
        return None
    try:
        from ._vectors import supported_instruction_sets

        supported = supported_instruction_sets()
        kernels = Kernels(choice if choice in supported else supported[0])
        kernels.compiled('fill')
    except Exception as error:
        worker = get_worker_info()
        if worker is None or worker.id == 0:
            cause = f'{type(error).__name__}: {error}'.partition('\n')[0]
            message = f'llvmlite does not work ({cause}), so OpenCV renders the images, more slowly.'
            warnings.warn(f'{message} To mend it: pip install --upgrade llvmlite', stacklevel=1)
        return None
    if choice not in ('1', *supported):
        raise InputError(f'{_SWITCH} is {choice!r}, but on this processor it can be 0, 1, {", ".join(supported)}.')
    return kernels
