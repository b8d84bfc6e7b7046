"""A batch of samples in two flat buffers."""

from __future__ import annotations

import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..transport import send
from ._elements import map_fields
from ._masks import LazyMasks


class ImageLayout(NamedTuple):
    """Where one image lies in a buffer of bytes. An interleaved one is stored as ``(H, W, C)``."""

    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    interleaved: bool

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def view(self, pixels: Tensor) -> Tensor:
        """Return the image as a ``(C, H, W)`` view of ``pixels``."""
        channels, height, width = self.shape
        strides = (1, width * channels, channels) if self.interleaved else (height * width, width, 1)
        return pixels[self.offset : self.end].view(self.dtype).as_strided(self.shape, strides)


class Batch(Mapping[str, Any]):
    """What :func:`mmbatch.packed_collate` returns, for :class:`mmbatch.BatchPreprocessor`.

    It also reads like the result of ``pseudo_collate``, so hooks and stock preprocessors can use it:
    ``batch['inputs']`` is a list of ``(C, H, W)`` views of its pixels, and ``batch['data_samples']`` a list of samples.
    """

    def __init__(self, pixels: Tensor, layouts: Sequence[ImageLayout], annotations: Tensor) -> None:
        self._pixels = pixels
        self._layouts = layouts
        self._annotations = annotations  # A pickle of the lists of everything else, by key.

    def __reduce__(self) -> tuple[Any, ...]:
        # A wrapper around the collate may have edited what it read, and then only the plain form is up to date.
        if '_unpacked' in self.__dict__:
            return dict, (self._unpacked,)
        return Batch, (self._pixels, self._layouts, self._annotations)

    def pin_memory(self) -> Batch:
        """Return a copy with its pixels in page-locked memory. It doesn't refer to the worker's slot."""
        if '_unpacked' in self.__dict__:
            return self
        return Batch(self._pixels.pin_memory(), self._layouts, self._annotations.clone())

    def _unpack(self, device: torch.device | None = None) -> dict[str, Any]:
        """Return images on ``device``, after one copy at most, and new samples whose masks are still packed."""
        if '_unpacked' in self.__dict__:
            return self._unpacked
        pixels = send(self._pixels, device)
        return {
            'inputs': [layout.view(pixels) for layout in self._layouts],
            **pickle.loads(self._annotations.numpy().data),
        }

    @cached_property
    def _unpacked(self) -> dict[str, Any]:
        def restore(value: Any) -> Any:
            return value.restore() if isinstance(value, LazyMasks) else value

        batch = self._unpack()
        if 'data_samples' in batch:
            batch['data_samples'] = [
                map_fields(sample, restore) if isinstance(sample, BaseDataElement) else sample
                for sample in batch['data_samples']
            ]
        return batch

    def __getitem__(self, key: str) -> Any:
        return self._unpacked[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._unpacked)

    def __len__(self) -> int:
        return len(self._unpacked)

    def __repr__(self) -> str:
        return f'Batch({len(self._layouts)} images, {len(self._pixels)} bytes of pixels)'
