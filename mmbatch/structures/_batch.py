"""A batch of samples in two flat buffers."""

from __future__ import annotations

import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, MutableMapping, NamedTuple

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._versions import item_size
from ..transport import list_parcel, parcel, part_of, send
from ._elements import map_fields
from ._masks import CroppedMasks
from ._sample_table import SampleTable


class ImageLayout(NamedTuple):
    """Where one image lies in a buffer of bytes. An interleaved one is stored as ``(H, W, C)``."""

    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    interleaved: bool

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * item_size(self.dtype)

    def view(self, pixels: Tensor) -> Tensor:
        """Return the image as a ``(C, H, W)`` view of ``pixels``."""
        channels, height, width = self.shape
        strides = (1, width * channels, channels) if self.interleaved else (height * width, width, 1)
        if self.dtype == pixels.dtype:
            return pixels.as_strided(self.shape, strides, pixels.storage_offset() + self.offset)
        return pixels[self.offset : self.end].view(self.dtype).as_strided(self.shape, strides)


class Batch(MutableMapping[str, Any]):
    """What :func:`mmbatch.packed_collate` returns, for :class:`mmbatch.BatchPreprocessor`.

    It also reads like the result of ``pseudo_collate``, so hooks and stock preprocessors can use it:
    ``batch['inputs']`` is a list of ``(C, H, W)`` views of its pixels, and ``batch['data_samples']`` a list of samples.
    A collate of your own may add to it, as in ``batch['weights'] = weights``.
    """

    def __init__(
        self, pixels: Tensor, layouts: Sequence[ImageLayout], annotations: Tensor, added: Iterable[tuple[str, Any]] = ()
    ) -> None:
        self._pixels = pixels
        self._layouts = layouts
        self._annotations = annotations  # A pickle of the lists of everything else, by key.
        self._added = dict(added)
        self._opened: dict[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        added = parcel(self._added.items()) if self._added else ()
        if self.is_packed:
            return Batch, (self._pixels, self._layouts, self._annotations, added)
        kept = {key: value for key, value in self._open().items() if key not in self._added}
        return _plain, (kept, added)

    @property
    def is_packed(self) -> bool:
        """Whether the buffers are up to date. Whoever has read the images or samples may have edited them."""
        return self._opened is None

    def pin_memory(self) -> Batch:
        """Return a copy with its pixels in page-locked memory. It doesn't refer to the worker's slot."""
        if not self.is_packed:
            return self
        added = tree_map_only(Tensor, lambda tensor: tensor.pin_memory(), self._added)
        return Batch(self._pixels.pin_memory(), self._layouts, self._annotations.clone(), added.items())

    def unpack(self, device: torch.device | None = None) -> dict[str, Any]:
        """Return images on ``device``, after one copy at most, and new samples: a table, or with cropped masks."""
        if not self.is_packed:
            return dict(self)
        pixels = send(self._pixels, device)
        images = [part_of(pixels, layout.view(pixels)) for layout in self._layouts]
        return {'inputs': images, **pickle.loads(self._annotations.numpy().data)}

    def _open(self) -> dict[str, Any]:
        def restore(value: Any) -> Any:
            return value.restore() if isinstance(value, CroppedMasks) else value

        if self._opened is None:
            batch = self.unpack()
            if isinstance(batch.get('data_samples'), SampleTable):
                batch['data_samples'] = batch['data_samples'].samples()
            elif 'data_samples' in batch:
                batch['data_samples'] = [
                    map_fields(sample, restore) if isinstance(sample, BaseDataElement) else sample
                    for sample in batch['data_samples']
                ]
            self._opened = {key: value if key == 'inputs' else list_parcel(value) for key, value in batch.items()}
        return self._opened

    def __getitem__(self, key: str) -> Any:
        return self._added[key] if key in self._added else self._open()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        (self._open() if key in ('inputs', 'data_samples') else self._added)[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._open().pop(key, None)
        self._added.pop(key, None)

    def __iter__(self) -> Iterator[str]:
        return iter({**self._open(), **self._added})

    def __len__(self) -> int:
        return len({**self._open(), **self._added})

    def __repr__(self) -> str:
        return f'Batch({len(self._layouts)} images, {len(self._pixels)} bytes of pixels)'


def _plain(kept: dict[str, Any], added: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {**kept, **dict(added)}
