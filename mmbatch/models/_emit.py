"""Turn planned scenes into the targets that heads read: a list of samples, or the flat dict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.structures import BaseDataElement, InstanceData

from .._versions import lcm, zip_strict
from ..plan import coverage
from ..render import Raster
from ..structures import (
    FlatMasks,
    LazyMasks,
    Size,
    fields,
    flatten,
    is_box_type,
    is_polygons,
    lazy,
    mask_size,
    round_up,
    stride_of,
    updated,
)
from ..targets import Scene
from ..transport import Pool
from ._bits import as_bits

_UNBOXED = ('gt_instances', 'pred_instances', 'ignored_instances')


@dataclass
class Emitter:
    """Does for the targets what ``DetDataPreprocessor`` does, with its arguments. It never edits a sample in place."""

    pad_size_divisor: int = 1
    pad_mask: bool = False
    mask_pad_value: int = 0
    pad_seg: bool = False
    seg_pad_value: int = 255
    boxtype2tensor: bool = True
    _pool: Pool = field(default_factory=Pool)

    def _multiple(self, scene: Scene) -> Size:
        return lcm(scene.block[0], self.pad_size_divisor), lcm(scene.block[1], self.pad_size_divisor)

    def canvas(self, scenes: Sequence[Scene]) -> Size:
        heights, widths = zip_strict(*(scene.picture.size for scene in scenes))
        rows, columns = zip_strict(*{self._multiple(scene) for scene in scenes})
        return round_up((max(heights), max(widths)), (lcm(*rows), lcm(*columns)))

    def _shapes(self, scene: Scene, canvas: Size) -> dict[str, Size]:
        return {'batch_input_shape': canvas, 'pad_shape': round_up(scene.picture.size, self._multiple(scene))}

    def samples(self, scenes: Sequence[Scene], canvas: Size, pad: bool, bits: bool) -> list[BaseDataElement]:
        """``pad`` allows padding masks and maps. With ``bits``, bitmap masks stay packed for ``upload`` to finish."""
        samples = []
        unwritten: list[tuple[InstanceData, LazyMasks, Size]] = []
        for scene in scenes:
            sample = scene.to_sample()
            data: dict[str, Any] = {}
            for name, value in fields(sample).items():
                if isinstance(value, InstanceData):
                    unbox = self.boxtype2tensor and name in _UNBOXED and is_box_type(getattr(value, 'bboxes', None))
                    data[name] = group = updated(value, {'bboxes': value.bboxes.tensor} if unbox else None)
                    if 'masks' in group:
                        padded = pad and (scene.pads_targets or (self.pad_mask and name == 'gt_instances'))
                        size = _covering(mask_size(group.masks), scene, canvas) if padded else mask_size(group.masks)
                        if is_polygons(group.masks):
                            group.set_field(group.masks.pad(size), 'masks')
                        elif bits and (packed := self._packed(lazy(group.masks), size)) is not None:
                            group.set_field(packed, 'masks')
                        elif isinstance(group.masks, LazyMasks) or size != mask_size(group.masks):
                            unwritten.append((group, lazy(group.masks), size))
                elif name == 'gt_sem_seg' and pad and (self.pad_seg or scene.pads_targets):
                    height, width = own = value.sem_seg.shape[-2:]
                    size = _covering(own, scene, canvas)
                    classes = F.pad(
                        torch.as_tensor(value.sem_seg),
                        (0, size[1] - width, 0, size[0] - height),
                        value=self.seg_pad_value,
                    )
                    data[name] = updated(value, {'sem_seg': classes})
            if scene.padding_mask:
                data['padding_mask'] = _padding_masks([scene], canvas)[0]
            samples.append(updated(sample, data, self._shapes(scene, canvas)))
        self._write_masks(unwritten)
        return samples

    def _packed(self, masks: LazyMasks, size: Size) -> LazyMasks | None:
        return None if self.mask_pad_value else as_bits([masks], size, masks.dtype, masks.container, self._pool)

    def _write_masks(self, unwritten: Sequence[tuple[InstanceData, LazyMasks, Size]]) -> None:
        """Write all the bitmap masks of a batch, at their padded size, into one warm buffer."""
        lengths = [-(-len(masks) * math.prod(size) * masks.dtype.itemsize // 64) * 64 for _, masks, size in unwritten]
        memory = self._pool.empty((sum(lengths),), torch.uint8).numpy()
        for (group, masks, size), stop, length in zip_strict(unwritten, np.cumsum(lengths), lengths):
            out = np.ndarray((len(masks), *size), masks.dtype, memory[stop - length : stop])
            masks.write(out)
            if self.mask_pad_value:
                out[:, masks.size[0] :] = out[:, :, masks.size[1] :] = self.mask_pad_value
            group.set_field(masks.wrap(out), 'masks')

    def flat(self, scenes: Sequence[Scene], canvas: Size, bits: bool) -> dict[str, Any]:
        samples = [scene.to_sample() for scene in scenes]
        flat = flatten(samples)
        if masks := FlatMasks.of(samples, [scene.picture.size for scene in scenes], canvas):
            packed = None
            if bits and masks.dtype == torch.bool:
                packed = as_bits(masks.parts, masks.shape[1:], np.dtype(bool), torch.Tensor, self._pool)
            flat['masks'] = masks.write(self._pool.empty(masks.shape, masks.dtype)) if packed is None else packed
        if any(scene.padding_mask for scene in scenes):
            flat['padding_mask'] = _padding_masks(scenes, canvas)
        flat['img_metas'] = [
            {**sample.metainfo, **self._shapes(scene, canvas)} for scene, sample in zip_strict(scenes, samples)
        ]
        return flat


def _covering(size: Size, scene: Scene, canvas: Size) -> Size:
    """Return the size at which a map of ``size``, which may be downsampled, covers the canvas."""
    stride = stride_of(size, scene.picture.size) or 1
    return max(canvas[0] // stride, size[0]), max(canvas[1] // stride, size[1])


def _padding_masks(scenes: Sequence[Scene], canvas: Size) -> torch.Tensor:
    masks = np.ones((len(scenes), *canvas), np.uint8)
    for scene, mask in zip_strict(scenes, masks):
        height, width = scene.picture.size
        Raster((height, width)).render(coverage(scene.picture), mask[:height, :width, None])
    return torch.from_numpy(masks.view(bool))
