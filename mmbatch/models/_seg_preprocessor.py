"""``SegPreprocessor``, which does the work of mmseg's preprocessor in one pass over each image and each map."""

from __future__ import annotations

from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from .._utils import Pool, never_compiled
from ..collate import read_batch
from ..registry import MODELS
from ._images import ImageWriter
from ._recipe import SampleOptions, from_data_sample

_TARGETS_STAY = SampleOptions(move_targets=False)


def suit_seg_preprocessor(arguments: dict[str, Any]) -> bool:
    """Whether ``SegPreprocessor`` can take these arguments of mmseg's ``SegDataPreProcessor``."""
    return arguments.get('batch_augments') is None and arguments.get('seg_pad_val', 255) in range(256)


@MODELS.register_module()
class SegPreprocessor(BaseDataPreprocessor):
    """A stand-in for mmseg's ``SegDataPreProcessor`` that normalises and pads training images in one pass.

    It also takes maps of bytes, as ``mmbatch.PackSegInputs`` leaves them. mmseg's own does all of evaluation.

    Args:
        **kwargs: Those of ``SegDataPreProcessor``, without ``batch_augments`` and with a ``seg_pad_val`` from 0 to 255.
    """

    def __init__(self, **kwargs: Any) -> None:
        from mmseg.models import SegDataPreProcessor

        super().__init__()
        if not suit_seg_preprocessor(kwargs):
            raise ValueError('mmbatch.SegPreprocessor takes no batch_augments, and a seg_pad_val from 0 to 255.')
        self.stock = SegDataPreProcessor(**kwargs)
        self._images = ImageWriter(kwargs.get('mean'), kwargs.get('std'), self.stock.channel_conversion)
        self._maps = Pool()

    def __getattr__(self, name: str) -> Any:
        """Return a setting of the stock preprocessor, such as ``mean`` or ``size``, for hooks and tools."""
        stock = super().__getattr__('stock')
        return stock if name == 'stock' else getattr(stock, name)

    @never_compiled
    def forward(self, data: Any, training: bool = False) -> dict[str, Any]:
        from mmseg.utils import stack_batch

        stock = self.stock
        if not training:
            return stock(data, False)
        images, samples = read_batch(data, self.device, training, 'samples')
        if max(len(self._images.mean), len(self._images.std)) == 3:  # mmseg spreads a grey image over three means.
            images = [image.repeat(3, 1, 1) if len(image) == 1 else image for image in images]
        # Given images without channels, mmseg pads the maps, writes the metainfo and tells the size of the batch.
        without_channels = [image[:0] for image in images]
        empty, samples = stack_batch(
            without_channels, self.cast_data(samples), stock.size, stock.size_divisor, stock.pad_val, stock.seg_pad_val
        )
        for sample in samples:
            if 'gt_sem_seg' in sample:
                sample.gt_sem_seg.data = self._widened(sample.gt_sem_seg.data)

        channels = len(images[0])
        normalization = self._images.normalization(channels, samples[0], stock.pad_val)
        if channels != 3:  # mmseg swaps no others.
            normalization = normalization._replace(order=tuple(range(channels)))
        lazy_samples = [
            from_data_sample(image, samples[index], index, _TARGETS_STAY) for index, image in enumerate(images)
        ]
        inputs = self._images.write(lazy_samples, tuple(empty.shape[2:]), normalization, self.device, 'auto')
        return {'inputs': inputs, 'data_samples': samples}

    def _widened(self, classes: Tensor) -> Tensor:
        """Return a map of bytes as int64, which the losses need, and any other map as it is."""
        if classes.dtype == torch.uint8 and classes.is_cpu:
            return self._maps.empty(tuple(classes.shape), torch.int64).copy_(classes)
        return classes.long() if classes.dtype == torch.uint8 else classes
