"""Turn planned scenes into the targets that heads read: a list of samples, or the flat dict."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.structures import BaseDataElement, InstanceData

from .._versions import lcm, zip_strict
from ..plan import coverage
from ..recipes import to_sample
from ..render import Raster
from ..structures import (
    CroppedMasks,
    FlatMasks,
    Size,
    fields,
    flatten,
    is_box_type,
    is_polygons,
    mask_size,
    round_up,
    set_meta,
    stride_of,
    updated,
)
from ..targets import Scene
from ..transport import Pool
from ._upload import goes_as_bits

_UNBOXED = ('gt_instances', 'pred_instances', 'ignored_instances')
_ALIGNMENT = 64  # Bytes.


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

    def _multiple(self, scene: Scene) -> Size:
        return _common_multiple(scene.padding.block, self.pad_size_divisor)

    def canvas(self, scenes: Sequence[Scene]) -> Size:
        heights, widths = zip_strict(*(scene.picture.size for scene in scenes))
        rows, columns = zip_strict(*{self._multiple(scene) for scene in scenes})
        return round_up((max(heights), max(widths)), (lcm(*rows), lcm(*columns)))

    def _shapes(self, scene: Scene, canvas: Size) -> dict[str, Size]:
        return {'batch_input_shape': canvas, 'pad_shape': round_up(scene.picture.size, self._multiple(scene))}

    def add_shapes(self, scenes: Sequence[Scene], canvas: Size) -> list[BaseDataElement]:
        """Finish new samples in place, if they have neither masks nor maps, and boxes in the form that heads read."""
        samples = [to_sample(scene) for scene in scenes]
        for scene, sample in zip_strict(scenes, samples):
            set_meta(sample, self._shapes(scene, canvas))
        return samples

    def samples(self, scenes: Sequence[Scene], canvas: Size, pad: bool, bits: bool) -> list[BaseDataElement]:
        """``pad`` allows padding masks and maps. With ``bits``, bitmap masks stay cropped for ``upload`` to finish."""
        unwritten: list[_Unwritten] = []
        samples = []
        for scene in scenes:
            sample = to_sample(scene)
            data: dict[str, Any] = {}
            for name, value in fields(sample).items():
                if isinstance(value, InstanceData):
                    data[name] = group = self._unboxed(name, value)
                    if not pad and isinstance(group.get('masks'), CroppedMasks) and group.masks.lazy:
                        group.set_field(group.masks.restore(), 'masks')  # Evaluation seldom reads them.
                    elif 'masks' in group:
                        size = mask_size(group.masks)
                        if pad and (scene.padding.pads_targets or (self.pad_mask and name == 'gt_instances')):
                            size = _covering(size, scene, canvas)
                        unwritten += self._place_masks(group, size, bits)
                elif name == 'gt_sem_seg' and pad and (self.pad_seg or scene.padding.pads_targets):
                    data[name] = updated(value, {'sem_seg': self._padded_classes(value.sem_seg, scene, canvas)})
            if scene.padding.mask:
                data['padding_mask'] = padding_masks([scene], canvas)[0]
            meta: dict[str, Any] = self._shapes(scene, canvas)
            if not pad and (scene.moves or scene.padding.pads_targets):
                meta['pad_param'] = _pad_param(sample, scene, canvas)
            samples.append(updated(sample, data, meta))
        self._write_masks(unwritten)
        return samples

    def _unboxed(self, name: str, group: InstanceData) -> InstanceData:
        """Return a copy of the group, with a plain tensor for its boxes where mmdet gives one."""
        if self.boxtype2tensor and name in _UNBOXED and is_box_type(getattr(group, 'bboxes', None)):
            return updated(group, {'bboxes': group.bboxes.tensor})
        return updated(group)

    def _padded_classes(self, classes: Any, scene: Scene, canvas: Size) -> torch.Tensor:
        height, width = classes.shape[-2:]
        full_height, full_width = _covering((height, width), scene, canvas)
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
            if goes_as_bits(masks):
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

    def flat(self, scenes: Sequence[Scene], canvas: Size, bits: bool) -> dict[str, Any]:
        samples = [to_sample(scene) for scene in scenes]
        flat = flatten(samples)
        masks = FlatMasks.of(samples, [scene.picture.size for scene in scenes], canvas)
        if masks is not None:
            flat['masks'] = self.flat_masks(masks, bits)
        if any(scene.padding.mask for scene in scenes):
            flat['padding_mask'] = padding_masks(scenes, canvas)
        flat['img_metas'] = [
            {**sample.metainfo, **self._shapes(scene, canvas)} for scene, sample in zip_strict(scenes, samples)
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


def _pad_param(sample: BaseDataElement, scene: Scene, canvas: Size) -> np.ndarray:
    """Return the padding at the top, bottom, left and right of an image in evaluation, which mmyolo's heads undo."""
    matrix = scene.matrix()
    x_scale, y_scale = (1, 1) if matrix is None else matrix.diagonal()[:2]
    height, width = scene.origin.size
    added = 0, canvas[0] - round(height * y_scale), 0, canvas[1] - round(width * x_scale)
    return np.add(sample.get('pad_param', 0), added, dtype=np.float32)


def _covering(size: Size, scene: Scene, canvas: Size) -> Size:
    """Return the size at which a map of ``size``, which may be downsampled, covers the canvas."""
    stride = stride_of(size, scene.picture.size) or 1
    return max(canvas[0] // stride, size[0]), max(canvas[1] // stride, size[1])


def padding_masks(scenes: Sequence[Scene], canvas: Size) -> torch.Tensor:
    masks = np.ones((len(scenes), *canvas), np.uint8)
    for scene, mask in zip_strict(scenes, masks):
        height, width = scene.picture.size
        Raster((height, width)).render(coverage(scene.picture), mask[:height, :width, None])
    return torch.from_numpy(masks.view(bool))
