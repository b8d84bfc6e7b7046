"""The data preprocessor: plan on the host, render on the device, and give the head its targets."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Callable, List

import numpy as np
import torch
from mmengine.model import BaseDataPreprocessor
from mmengine.structures import BaseDataElement
from torch import Tensor, nn

from .._utils import never_compiled, qualified_name, send
from ..collate import SampleTable, read_batch
from ..lazy.backends import RENDERERS, Normalization
from ..lazy.targets import LazySample
from ..registry import MODELS
from ..structures import Size, are_sound_boxes, is_overlap_mask
from ..transforms import TransformConfig
from ._images import ImageWriter, require_choice
from ._recipe import Clock, Recipe, SampleOptions, from_data_sample
from ._targets import Emitter, upload

_RESIZERS = ('mmdet.BatchSyncRandomResize', 'mmyolo.YOLOXBatchSyncRandomResize')
_ROWS = ('keypoints', 'keypoints_visible')
_OF_EACH_IMAGE = ('texts', 'is_detection')
_KNOWN = {'bboxes_labels', 'masks', *_ROWS, *_OF_EACH_IMAGE}
_Finish = Callable[[List[LazySample], Size], Any]


@MODELS.register_module()
class BatchPreprocessor(BaseDataPreprocessor):
    """A faster ``DetDataPreprocessor`` that can also run a recipe of batch transforms in one resample.

    It takes the output of ``packed_collate``, ``flat_collate`` and ``pseudo_collate``. The arguments up to
    ``batch_augments`` are ``DetDataPreprocessor``'s, and ``mean`` and ``std`` may have any number of channels.

    Its output lies in memory that is used again once nothing refers to it, so ``clone()`` a part that you keep long.

    Args:
        transforms: Batch transforms, which run before normalisation. The random ones run in training only.
        output: ``'samples'`` for mmdet's heads, or ``'flat'`` for mmyolo's and YOLO-World's in training.
            That is the dict of ``flat_collate``, with ``img_metas``.
        channels_last: Return the images in ``torch.channels_last`` memory format.
        dtype: Of the images returned: ``'float32'``, ``'float16'`` or ``'bfloat16'``.
        renderer: ``'auto'`` picks by device. The others force one.
        flip_indices: The mirror image of each keypoint, for samples whose metainfo doesn't say.
        fixed_fields: Fields of your own that look like coordinates or maps, but needn't follow the image.
    """

    def __init__(
        self,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        pad_size_divisor: int = 1,
        pad_value: float = 0,
        pad_mask: bool = False,
        mask_pad_value: int = 0,
        pad_seg: bool = False,
        seg_pad_value: int = 255,
        bgr_to_rgb: bool = False,
        rgb_to_bgr: bool = False,
        boxtype2tensor: bool = True,
        non_blocking: bool | None = False,
        batch_augments: Sequence[Mapping[str, Any]] | None = None,
        *,
        transforms: Sequence[TransformConfig] | None = None,
        output: str = 'samples',
        channels_last: bool = False,
        dtype: str = 'float32',
        renderer: str = 'auto',
        flip_indices: Sequence[int] | None = None,
        fixed_fields: Sequence[str] = (),
    ) -> None:
        super().__init__(non_blocking)
        if bgr_to_rgb and rgb_to_bgr:
            raise ValueError('data_preprocessor: set only one of bgr_to_rgb and rgb_to_bgr.')
        if pad_size_divisor < 1:
            raise ValueError(f'data_preprocessor: pad_size_divisor must be 1 or more, but got {pad_size_divisor}.')
        self._channel_conversion = bgr_to_rgb or rgb_to_bgr
        self._images = ImageWriter(mean, std, self._channel_conversion, dtype)
        if mean is not None:  # For hooks and tools that read them. The renderers don't.
            for name, values in (('mean', self._images.mean), ('std', self._images.std)):
                self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.pad_size_divisor = pad_size_divisor
        self.pad_value = pad_value
        self.channels_last = channels_last
        self.output = require_choice('output', output, ('samples', 'flat'))
        self.renderer = require_choice('renderer', renderer, RENDERERS)
        self.transforms = Recipe(transforms or ())
        self.batch_augments = None if batch_augments is None else nn.ModuleList(map(_build_augment, batch_augments))
        self._options = SampleOptions(
            False, seg_fill=seg_pad_value, flip_indices=flip_indices, fixed_fields=tuple(fixed_fields)
        )
        self._emitter = Emitter(pad_size_divisor, pad_mask, mask_pad_value, pad_seg, seg_pad_value, boxtype2tensor)
        self._clock = Clock()

    # Planning is Python on numpy, with new shapes in each batch: nothing to trace.
    @never_compiled
    def forward(self, data: Any, training: bool = False) -> dict[str, Any]:
        """Return ``inputs``, ``(B, C, H, W)``, and ``data_samples``, both on the model's device."""
        images, samples, finish = self._read(data, training)
        lazy_samples, normalization = self._plan(images, samples, training)
        canvas = self._emitter.canvas(lazy_samples)
        fixed = self._fixed_size(canvas) if training else None
        canvas = fixed or canvas
        inputs = self._images.write(lazy_samples, canvas, normalization, self.device, self.renderer, self.channels_last)
        targets = finish(lazy_samples, canvas)
        if targets is not None and self.device.type != 'cpu':
            targets = upload(targets, self.device)

        if fixed:
            for sample in targets or ():
                sample.set_metainfo({'pad_shape': fixed})
        if training:
            for augment in self.batch_augments or ():
                inputs, targets = self._augmented(augment, inputs, targets)
        if inputs.shape[-2:] != canvas:
            if lazy_samples[0].padding.mask:
                raise ValueError(
                    "data_preprocessor: batch_augments resized the images, and would leave PadToBlock's padding_mask "
                    'stale. Resize with mmbatch.MultiScale in transforms instead.'
                )
            for meta in targets['img_metas'] if isinstance(targets, dict) else ():
                meta['batch_input_shape'] = tuple(inputs.shape[-2:])
        return {'inputs': inputs, 'data_samples': targets}

    def _augmented(self, augment: nn.Module, inputs: Tensor, targets: Any) -> tuple[Tensor, Any]:
        """Run a batch augment. On the CPU, YOLOX's would take as long over the pixels as its whole recipe does."""
        is_plain = inputs.device.type == 'cpu' and inputs.dtype == torch.float32 and inputs.is_contiguous()
        if not is_plain or inputs.requires_grad or qualified_name(type(augment)) not in _RESIZERS:
            return augment(inputs, targets)
        no_images, targets = augment(inputs[:0], targets)  # It picks the size and scales the targets all the same.
        return self._images.resized(inputs, (no_images.shape[2], no_images.shape[3])), targets

    def _read(self, data: Any, training: bool) -> tuple[list[Tensor], Sequence[Any] | None, _Finish]:
        """Return the images, the samples, and what makes the head's targets of their lazy samples.

        If no transform runs here, what a worker has finished is not taken apart again.
        """
        is_flat = training and self.output == 'flat'
        has_transforms = bool(self.transforms.transforms)
        if is_flat and not has_transforms:
            flat = _finished_flat_targets(data, self.pad_size_divisor)
            if flat is not None:
                return list(send(data['inputs'], self.device).unbind()), None, lambda lazy_samples, canvas: flat

        images, samples = read_batch(data, self.device, training, self.output)
        if samples is None:
            return images, None, lambda lazy_samples, canvas: None
        if isinstance(samples, SampleTable):
            if not (is_flat or has_transforms):
                return images, samples.samples(unboxed=self._emitter.boxtype2tensor), self._emitter.add_shapes
            samples = samples.samples()
        bits = training and self.device.type != 'cpu'
        if is_flat:
            return images, samples, functools.partial(self._emitter.flat, bits=bits)
        return images, samples, functools.partial(self._emitter.samples, pad=training, bits=bits)

    def _plan(
        self, images: Sequence[Tensor], samples: Sequence[Any] | None, training: bool
    ) -> tuple[list[LazySample], Normalization]:
        samples = samples or [BaseDataElement()] * len(images)
        normalization = self._images.normalization(len(images[0]), samples[0], self.pad_value)
        options = self._options._replace(move_targets=training, blank=normalization.blank())
        lazy_samples = [from_data_sample(image, samples[index], index, options) for index, image in enumerate(images)]
        if self.transforms.transforms:
            lazy_samples = self.transforms.run(lazy_samples, self._clock.context(training))
        return lazy_samples, normalization

    def _fixed_size(self, canvas: Size) -> Size | None:
        """Return the size to which a leading ``BatchFixedSizePad`` would pad, if it pads with the same values as we do.

        Rendering at that size leaves it nothing to do. It would copy every image, and unpack and copy every mask.
        """
        if not self.batch_augments or self.output == 'flat':
            return None
        from mmdet.models import BatchFixedSizePad

        pad: Any = self.batch_augments[0]
        if type(pad) is not BatchFixedSizePad or pad.img_pad_value != self.pad_value:
            return None
        names = 'pad_mask', 'mask_pad_value', 'pad_seg', 'seg_pad_value'
        alike = all(getattr(pad, name) == getattr(self._emitter, name) for name in names)
        height, width = size = tuple(pad.size)
        return (height, width) if alike and canvas != size and canvas[0] <= height and canvas[1] <= width else None


def _finished_flat_targets(data: Any, size_divisor: int) -> dict[str, Any] | None:
    """Return the head's targets on the host, or None if the batch has to be padded, sorted, converted or refused."""
    if type(data) is not dict or not isinstance(data.get('data_samples'), Mapping):
        return None
    images = data.get('inputs')
    flat = data['data_samples']
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.numel() or not flat.keys() <= _KNOWN:
        return None
    count, _, height, width = images.shape
    if height % size_divisor or width % size_divisor or not _is_sound(flat, count):
        return None

    size = height, width
    targets = dict(flat)
    for key in targets.keys() & {'bboxes_labels', *_ROWS}:  # Heads and batch_augments overwrite these.
        targets[key] = targets[key].clone()
    targets['img_metas'] = [
        {
            'img_shape': size,
            'batch_input_shape': size,
            'pad_shape': size,
            **{key: flat[key][index] for key in _OF_EACH_IMAGE if key in flat},
        }
        for index in range(count)
    ]
    return targets


def _is_sound(flat: Mapping[str, Any], count: int) -> bool:
    table = flat.get('bboxes_labels')
    if not isinstance(table, Tensor) or table.dtype != torch.float32 or table.ndim != 2 or not table.is_cpu:
        return False
    rows = table.numpy()
    owners = rows[:, 0].astype(int)
    order = [0, *owners.tolist(), count - 1]
    if order != sorted(order) or not are_sound_boxes(rows[:, 2:]):
        return False
    if any(key in flat and not (isinstance(flat[key], Tensor) and len(flat[key]) == len(rows)) for key in _ROWS):
        return False
    if 'texts' in flat:
        limits = np.array([len(texts) for texts in flat['texts']])
        if len(limits) != count or (rows[:, 1] < 0).any() or (rows[:, 1] >= limits[owners]).any():
            return False
    masks = flat.get('masks')
    if masks is None:
        return True
    has_one_a_row = masks.dtype == torch.bool and len(masks) == len(rows)
    return has_one_a_row or is_overlap_mask(masks, np.bincount(owners, minlength=count))


def _build_augment(config: Mapping[str, Any]) -> nn.Module:
    from mmdet.registry import MODELS as DETECTION_MODELS

    return DETECTION_MODELS.build(config)
