"""Turn lazy samples into the targets that heads read, as a list of samples or as the flat dict, on the device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor

from .._utils import Pool, lcm, send_all, zip_strict
from ..lazy.backends import Raster
from ..lazy.plan import coverage
from ..lazy.targets import LazySample
from ..structures import (
    CroppedMasks,
    FlatMasks,
    Size,
    fields,
    flatten,
    is_box_type,
    is_polygons,
    map_fields,
    mask_size,
    round_up,
    set_meta,
    stride_of,
    updated,
)
from ._recipe import to_data_sample

_BITS = Pool()
_UNBOXED = ('gt_instances', 'pred_instances', 'ignored_instances')
_ALIGNMENT = 64  # Bytes.


def _goes_as_bits(masks: CroppedMasks) -> bool:
    """Whether ``upload`` takes the masks as they are. A user's own subclass of ``BitmapMasks`` must stay what it is."""
    container = masks.container
    is_stock = container.__name__ == 'BitmapMasks' and container.__module__.startswith('mmdet.')
    return (container is Tensor or is_stock) and masks.is_binary


def upload(targets: Any, device: torch.device) -> Any:
    """Return a list of samples, or a flat dict, with its tensors on ``device``. Metainfo stays on the host."""
    on_host: dict[int, Tensor] = {}

    def gather(value: Any) -> Any:
        if isinstance(value, Tensor):
            on_host[id(value)] = value
        elif isinstance(value, CroppedMasks):
            bits = _BITS.empty(value.bits_shape, torch.uint8)
            value.write_bits(bits.numpy())
            on_host[id(value)] = bits
        elif is_box_type(value):
            on_host[id(value)] = value.tensor
        return value

    def replace(value: Any) -> Any:
        if id(value) not in on_device:
            return value.to(device) if hasattr(value, 'to') else value
        tensor = on_device[id(value)]
        if isinstance(value, Tensor):
            return tensor
        if isinstance(value, CroppedMasks):
            return value.on_device(tensor)
        return type(value)(tensor, clone=False)

    _map_values(targets, gather)
    on_device = dict(zip_strict(on_host, send_all(list(on_host.values()), device)))
    return _map_values(targets, replace)


def _map_values(targets: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(targets, dict):
        return {key: function(value) for key, value in targets.items()}
    return [map_fields(sample, function) if isinstance(sample, BaseDataElement) else sample for sample in targets]


class _Unwritten(NamedTuple):
    """Masks that ``group`` is still to get, padded to ``size``."""

    group: InstanceData
    masks: CroppedMasks
    size: Size

    @property
    def nbytes(self) -> int:
        needed = len(self.masks) * math.prod(self.size) * self.masks.dtype.itemsize
        return math.ceil(needed / _ALIGNMENT) * _ALIGNMENT


@dataclass
class Emitter:
    """Does for the targets what ``DetDataPreprocessor`` does, with its arguments. It edits no sample of a caller."""

    pad_size_divisor: int = 1
    pad_mask: bool = False
    mask_pad_value: int = 0
    pad_seg: bool = False
    seg_pad_value: int = 255
    boxtype2tensor: bool = True
    _pool: Pool = field(default_factory=Pool)

    def _multiple(self, sample: LazySample) -> Size:
        return _common_multiple(sample.padding.block, self.pad_size_divisor)

    def canvas(self, samples: Sequence[LazySample]) -> Size:
        heights, widths = zip_strict(*(sample.image.size for sample in samples))
        rows, columns = zip_strict(*{self._multiple(sample) for sample in samples})
        return round_up((max(heights), max(widths)), (lcm(*rows), lcm(*columns)))

    def _shapes(self, sample: LazySample, canvas: Size) -> dict[str, Size]:
        return {'batch_input_shape': canvas, 'pad_shape': round_up(sample.image.size, self._multiple(sample))}

    def add_shapes(self, lazy_samples: Sequence[LazySample], canvas: Size) -> list[BaseDataElement]:
        """Finish new samples in place, if they have neither masks nor maps, and boxes in the form that heads read."""
        samples = [to_data_sample(lazy_sample) for lazy_sample in lazy_samples]
        for lazy_sample, sample in zip_strict(lazy_samples, samples):
            set_meta(sample, self._shapes(lazy_sample, canvas))
        return samples

    def samples(self, lazy_samples: Sequence[LazySample], canvas: Size, pad: bool, bits: bool) -> list[BaseDataElement]:
        """Return the samples that the head gets.

        ``pad`` allows padding masks and maps. With ``bits``, bitmap masks stay cropped for ``upload`` to finish.
        """
        unwritten: list[_Unwritten] = []
        samples = []
        for lazy_sample in lazy_samples:
            sample = to_data_sample(lazy_sample)
            data: dict[str, Any] = {}
            for name, value in fields(sample).items():
                if isinstance(value, InstanceData):
                    data[name] = group = self._unboxed(name, value)
                    if not pad and isinstance(group.get('masks'), CroppedMasks) and group.masks.lazy:
                        group.set_field(group.masks.restore(), 'masks')  # Evaluation seldom reads them.
                    elif 'masks' in group:
                        size = mask_size(group.masks)
                        if pad and (lazy_sample.padding.pads_targets or (self.pad_mask and name == 'gt_instances')):
                            size = _covering(size, lazy_sample, canvas)
                        unwritten += self._place_masks(group, size, bits)
                elif name == 'gt_sem_seg' and pad and (self.pad_seg or lazy_sample.padding.pads_targets):
                    data[name] = updated(value, {'sem_seg': self._padded_classes(value.sem_seg, lazy_sample, canvas)})
            if lazy_sample.padding.mask:
                data['padding_mask'] = padding_masks([lazy_sample], canvas)[0]
            meta: dict[str, Any] = self._shapes(lazy_sample, canvas)
            if not pad and (lazy_sample.warps or lazy_sample.padding.pads_targets):
                meta['pad_param'] = _pad_param(sample, lazy_sample, canvas)
            samples.append(updated(sample, data, meta))
        self._write_masks(unwritten)
        return samples

    def _unboxed(self, name: str, group: InstanceData) -> InstanceData:
        """Return a copy of the group, with a plain tensor for its boxes where mmdet gives one."""
        if self.boxtype2tensor and name in _UNBOXED and is_box_type(getattr(group, 'bboxes', None)):
            return updated(group, {'bboxes': group.bboxes.tensor})
        return updated(group)

    def _padded_classes(self, classes: Any, sample: LazySample, canvas: Size) -> torch.Tensor:
        height, width = classes.shape[-2:]
        full_height, full_width = _covering((height, width), sample, canvas)
        padding = 0, full_width - width, 0, full_height - height
        return F.pad(torch.as_tensor(classes), padding, value=self.seg_pad_value)

    def _place_masks(self, group: InstanceData, size: Size, bits: bool) -> list[_Unwritten]:
        """Give the group its masks at ``size``, in place, or else return them for ``_write_masks``."""
        masks = group.masks
        if is_polygons(masks):
            group.set_field(masks.pad(size), 'masks')
            return []
        is_finished = not isinstance(masks, CroppedMasks) and mask_size(masks) == size
        if bits and not self.mask_pad_value:
            masks = CroppedMasks.of(masks)
            if _goes_as_bits(masks):
                group.set_field(masks.padded(size), 'masks')
                return []
        return [] if is_finished else [_Unwritten(group, CroppedMasks.of(masks, copy=False), size)]

    def _write_masks(self, unwritten: Sequence[_Unwritten]) -> None:
        """Write all the bitmap masks of a batch into one warm buffer."""
        memory = self._pool.empty((sum(each.nbytes for each in unwritten),), torch.uint8).numpy()
        start = 0
        for each in unwritten:
            group, masks, size = each
            out = np.ndarray((len(masks), *size), masks.dtype, memory[start : start + each.nbytes])
            start += each.nbytes
            masks.write(out)
            if self.mask_pad_value:
                height, width = masks.size
                out[:, height:] = self.mask_pad_value
                out[:, :, width:] = self.mask_pad_value
            group.set_field(masks.wrap(out), 'masks')

    def flat(self, lazy_samples: Sequence[LazySample], canvas: Size, bits: bool) -> dict[str, Any]:
        samples = [to_data_sample(lazy_sample) for lazy_sample in lazy_samples]
        flat = flatten(samples)
        masks = FlatMasks.of(samples, [lazy_sample.image.size for lazy_sample in lazy_samples], canvas)
        if masks is not None:
            flat['masks'] = self.flat_masks(masks, bits)
        if any(lazy_sample.padding.mask for lazy_sample in lazy_samples):
            flat['padding_mask'] = padding_masks(lazy_samples, canvas)
        flat['img_metas'] = [
            {**sample.metainfo, **self._shapes(lazy_sample, canvas)}
            for lazy_sample, sample in zip_strict(lazy_samples, samples)
        ]
        return flat

    def flat_masks(self, masks: FlatMasks, bits: bool) -> torch.Tensor | CroppedMasks:
        """Write the masks into warm memory. With ``bits``, bool ones stay cropped for ``upload`` to finish."""
        if bits and masks.dtype == torch.bool:
            return masks.cropped
        return masks.write(self._pool.empty(masks.shape, masks.dtype))


@functools.lru_cache(maxsize=64)
def _common_multiple(block: Size, divisor: int) -> Size:
    return lcm(block[0], divisor), lcm(block[1], divisor)


def _pad_param(sample: BaseDataElement, lazy_sample: LazySample, canvas: Size) -> np.ndarray:
    """Return the padding at the top, bottom, left and right of an image in evaluation, which mmyolo's heads undo."""
    matrix = lazy_sample.matrix()
    x_scale, y_scale = (1, 1) if matrix is None else matrix.diagonal()[:2]
    height, width = lazy_sample.input.size
    added = 0, canvas[0] - round(height * y_scale), 0, canvas[1] - round(width * x_scale)
    return np.add(sample.get('pad_param', 0), added, dtype=np.float32)


def _covering(size: Size, sample: LazySample, canvas: Size) -> Size:
    """Return the size at which a map of ``size``, which may be downsampled, covers the canvas."""
    stride = stride_of(size, sample.image.size) or 1
    return max(canvas[0] // stride, size[0]), max(canvas[1] // stride, size[1])


def padding_masks(samples: Sequence[LazySample], canvas: Size) -> torch.Tensor:
    masks = np.ones((len(samples), *canvas), np.uint8)
    for sample, mask in zip_strict(samples, masks):
        height, width = sample.image.size
        Raster((height, width)).render(coverage(sample.image), mask[:height, :width, None])
    return torch.from_numpy(masks.view(bool))
