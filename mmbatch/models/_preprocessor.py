"""The data preprocessor: plan on the host, render on the device, emit the targets."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from mmengine.structures import BaseDataElement
from torch import Tensor, nn

from ..plan._scene import MAX_SIDE, Scene, Setting
from ..registry import MODELS
from ..render import RENDERERS, render
from ..render._finish import Finish
from ..structures._elements import Size, describe
from ..structures._pool import Pool
from ..transforms._base import Compose, TransformConfig
from ..transforms._context import Clock
from ._emit import Emitter
from ._inputs import read_batch
from ._upload import upload

_MAX_VALUES = 2**32
_DTYPES = {'float32': torch.float32, 'float16': torch.float16, 'bfloat16': torch.bfloat16}


@MODELS.register_module()
class BatchPreprocessor(BaseDataPreprocessor):
    """A faster ``DetDataPreprocessor`` that can also run a recipe of batch transforms in one resample.

    It takes the output of ``packed_collate``, ``flat_collate`` and ``pseudo_collate``. The arguments up to
    ``batch_augments`` are ``DetDataPreprocessor``'s, and ``mean`` and ``std`` may have any number of channels.

    Args:
        transforms: Batch transforms, which run before normalisation. The random ones run in training only.
        output: ``'samples'`` for mmdet's heads, or ``'flat'`` for mmyolo's and YOLO-World's in training.
        channels_last: Return the images in ``torch.channels_last`` memory format.
        dtype: Of the images returned: ``'float32'``, ``'float16'`` or ``'bfloat16'``.
        renderer: ``'auto'`` picks by device. The others force one.
        flip_indices: The mirror image of each keypoint, for samples whose metainfo doesn't say.
        fixed_fields: Fields of your own that look like coordinates or maps, but needn't follow the image.
    """

    _uploads_bits = True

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
        for name, value, allowed in (
            ('output', output, ('samples', 'flat')),
            ('dtype', dtype, tuple(_DTYPES)),
            ('renderer', renderer, RENDERERS),
        ):
            if value not in allowed:
                raise ValueError(f'data_preprocessor: {name} must be one of {allowed}, but got {value!r}.')
        if (mean is None) != (std is None) or (std is not None and not all(std)):
            raise ValueError(
                f'data_preprocessor: give both mean and a std without zeros, or neither. Got {mean} and {std}.'
            )
        if bgr_to_rgb and rgb_to_bgr:
            raise ValueError('data_preprocessor: set only one of bgr_to_rgb and rgb_to_bgr.')
        if pad_size_divisor < 1:
            raise ValueError(f'data_preprocessor: pad_size_divisor must be 1 or more, but got {pad_size_divisor}.')
        # Renderers read these, and not the buffers, which may be on a device.
        self._statistics: dict[str, tuple[float, ...]] = {'mean': (0.0,), 'std': (1.0,)}
        for name, values in (('mean', mean), ('std', std)):
            if values is not None:
                self._statistics[name] = tuple(map(float, values))
                self.register_buffer(name, torch.tensor(self._statistics[name]).view(-1, 1, 1), persistent=False)
        self.pad_size_divisor, self.pad_value = pad_size_divisor, pad_value
        self.output, self.channels_last, self.renderer = output, channels_last, renderer
        self.transforms = Compose(transforms or ())
        self.batch_augments = None if batch_augments is None else nn.ModuleList(map(_build_augment, batch_augments))
        self._channel_conversion = bgr_to_rgb or rgb_to_bgr
        self._dtype = _DTYPES[dtype]
        self._setting = Setting(
            False, seg_fill=seg_pad_value, flip_indices=flip_indices, fixed_fields=tuple(fixed_fields)
        )
        self._emitter = Emitter(pad_size_divisor, pad_mask, mask_pad_value, pad_seg, seg_pad_value, boxtype2tensor)
        self._clock = Clock()
        self._pool = Pool()

    def forward(self, data: Any, training: bool = False) -> dict[str, Any]:
        """Return ``inputs``, ``(B, C, H, W)``, and ``data_samples``, both on the model's device."""
        images, samples = read_batch(data, self.device, training, self.output)
        scenes = self._plan(images, samples, training)
        canvas = self._emitter.canvas(scenes)
        inputs = self._render(scenes, canvas)
        targets = None if samples is None else self._emit(scenes, canvas, training)
        if training:
            for augment in self.batch_augments or ():
                inputs, targets = augment(inputs, targets)
        if inputs.shape[-2:] != canvas:
            if scenes[0].padding_mask:
                raise ValueError(
                    "data_preprocessor: batch_augments resized the images, and would leave PadToBlock's padding_mask "
                    'stale. Resize with mmbatch.MultiScale in transforms instead.'
                )
            for meta in targets['img_metas'] if isinstance(targets, dict) else ():
                meta['batch_input_shape'] = tuple(inputs.shape[-2:])
        return {'inputs': inputs, 'data_samples': targets}

    def _plan(self, images: Sequence[Tensor], samples: Sequence[Any] | None, training: bool) -> list[Scene]:
        samples = samples or [BaseDataElement() for _ in images]
        channels = len(images[0])
        for name, values in self._statistics.items():
            if len(values) not in (1, channels):
                raise ValueError(
                    f"{describe(0, samples[0])}: 'inputs' has {channels} channels, but data_preprocessor.{name} has "
                    f'{len(values)} values. Give one for each channel.'
                )
        setting = self._setting._replace(training=training, blank=self._finish(channels).blank())
        scenes = [Scene.of(image, samples[index], index, setting) for index, image in enumerate(images)]
        return self.transforms.run(scenes, self._clock.context(training)) if self.transforms.transforms else scenes

    def _finish(self, channels: int) -> Finish:
        order = (2, 1, 0, *range(3, channels)) if self._channel_conversion and channels >= 3 else tuple(range(channels))
        mean, std = (values * (channels // len(values)) for values in self._statistics.values())
        return Finish(order, mean, std, self.pad_value)

    def _render(self, scenes: Sequence[Scene], canvas: Size) -> Tensor:
        count, channels = len(scenes), scenes[0].channels
        shape = (count, *canvas, channels) if self.channels_last else (count, channels, *canvas)
        if max(canvas) > MAX_SIDE or math.prod(shape) > _MAX_VALUES:
            largest = max(scenes, key=lambda scene: math.prod(scene.size))
            raise ValueError(
                f'A batch of {count} images of {channels}x{canvas[0]}x{canvas[1]} is past the limits of {MAX_SIDE} '
                f'pixels a side and {_MAX_VALUES} values. The largest is {largest.name}. '
                'Resize or tile the images, or check the sizes in transforms.'
            )
        on_host = self.device.type == 'cpu'
        out = (
            self._pool.empty(shape, self._dtype)
            if on_host
            else torch.empty(shape, dtype=self._dtype, device=self.device)
        )
        if self.channels_last:
            out = out.permute(0, 3, 1, 2)
        render([scene.picture for scene in scenes], self._finish(channels), out, self.renderer)
        return out

    def _emit(self, scenes: Sequence[Scene], canvas: Size, training: bool) -> Any:
        flat, emitter = training and self.output == 'flat', self._emitter
        bits = self._uploads_bits and training and self.device.type != 'cpu'
        targets = emitter.flat(scenes, canvas, bits) if flat else emitter.samples(scenes, canvas, training, bits)
        return targets if self.device.type == 'cpu' else upload(targets, self.device)


def _build_augment(config: Mapping[str, Any]) -> nn.Module:
    from mmdet.registry import MODELS as DETECTION_MODELS

    return DETECTION_MODELS.build(config)
