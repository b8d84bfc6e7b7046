"""Everything in a sample that has to follow its image."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from torch import Tensor

from .._versions import zip_strict
from ..plan import Move, Picture, Projection, Source, Stack, Warp, compile_picture, sources
from ..render import Raster
from ..structures import Size, as_array, fields, is_bitmaps, is_box_type, is_polygons, stride_of, updated
from ._instances import MOVED_COLUMNS, Border, Instances, TargetError
from ._masks import masks_column
from ._prompts import PROMPT_KEYS, cat_prompts

ANNOTATED = ('gt_instances', 'ignored_instances')
_COORDINATES = (2, 3, 4, 5, 8)  # How many numbers a point or a box has.


@dataclass(eq=False)
class Targets:
    """Groups of instances by field name, the semantic map at the image's size, and the text prompts.

    mmyolo's overlap mask, in which the value ``k`` marks row ``k - 1``, is held as one mask for each row.
    """

    groups: dict[str, Instances]
    semantic: Picture | None
    prompts: dict[str, Any]

    @classmethod
    def of(cls, sample: BaseDataElement, size: Size, fixed_fields: Collection[str]) -> Targets:
        data = fields(sample)
        _refuse_unknown_geometry(data, size, fixed_fields)
        groups = {name: Instances.of(value, size) for name, value in data.items() if isinstance(value, InstanceData)}
        if 'gt_panoptic_seg' in data:
            truth, numbers = groups['gt_instances'], as_array(data['gt_panoptic_seg'].pan_seg)
            if numbers.max() > len(truth) or 'masks' in truth.columns:
                raise TargetError(
                    f"has a gt_panoptic_seg that isn't an overlap mask of its {len(truth)} instances, so transforms "
                    "can't renumber it. Give masks in gt_instances.masks, and stuff in gt_sem_seg."
                )
            groups['gt_instances'] = truth.with_masks(
                masks_column(numbers == np.arange(1, len(truth) + 1)[:, None, None], size, hidden=True)
            )
        semantic: Picture | None = None
        if 'gt_sem_seg' in data:
            semantic = Source(torch.from_numpy(as_array(data['gt_sem_seg'].sem_seg).copy()))
            if stride_of(semantic.size, size) is None:
                raise TargetError(
                    f'has a gt_sem_seg of {semantic.size} for an image of {size}. Load the annotations before any step '
                    'that resizes the image.'
                )
            semantic = Warp(semantic, Projection.resize(semantic.size, size), None)
        prompts = {key: value for key in PROMPT_KEYS if (value := getattr(sample, key, None)) is not None}
        return cls(groups, semantic, prompts)

    @property
    def is_background(self) -> bool:
        return not any(map(len, self.annotated))

    @property
    def annotated(self) -> list[Instances]:
        """The objects and the regions to ignore, which mmdet's steps hold in one table."""
        return [self.groups[name] for name in ANNOTATED if name in self.groups]

    def boxes(self) -> np.ndarray:
        """Return the ``(N, 4)`` upright boxes of the ``annotated`` rows. Tighten them first."""
        return np.concatenate([np.empty((0, 4)), *(group.upright_boxes() for group in self.annotated)])

    def select(self, kept: np.ndarray) -> Targets:
        """Keep the ``annotated`` rows where ``kept`` is true."""
        groups, start = dict(self.groups), 0
        for name in (name for name in ANNOTATED if name in groups):
            groups[name], start = groups[name].select(kept[start:][: len(groups[name])]), start + len(groups[name])
        return Targets(groups, self.semantic, self.prompts)

    def each(self, function: Callable[[Instances], Instances]) -> Targets:
        return Targets({name: function(group) for name, group in self.groups.items()}, self.semantic, self.prompts)

    def moved(self, move: Move, border: Border, seg_fill: float | None, flip_indices: Sequence[int] | None) -> Targets:
        # However little shows of a region to ignore, it is no background.
        borders = {'ignored_instances': border._replace(min_visible=0)} if border.min_visible else {}
        groups = {name: g.moved(move, borders.get(name, border), flip_indices) for name, g in self.groups.items()}
        fill = None if seg_fill is None else (seg_fill,)
        return Targets(groups, None if self.semantic is None else Warp(self.semantic, move, fill), self.prompts)

    def detached(self) -> Targets:
        """Return the same targets, for a cache: masks and maps from a larger image are drawn at this one's size."""
        semantic = self.semantic
        if semantic is not None and sum(math.prod(each.size) for each in sources(semantic)) > math.prod(semantic.size):
            semantic = Source(torch.from_numpy(_draw_classes(semantic)).permute(2, 0, 1))
        return Targets({name: group.detached() for name, group in self.groups.items()}, semantic, self.prompts)

    @property
    def nbytes(self) -> int:
        """The memory that the masks, the map and the arrays hold."""
        columns = [column for group in self.groups.values() for column in group.columns.values()]
        maps = [] if self.semantic is None else [source.pixels for source in sources(self.semantic)]
        return sum(getattr(value, 'nbytes', 0) for value in columns + maps)

    def relabelled(self, table: np.ndarray) -> Targets:
        def relabel(group: Instances) -> Instances:
            labels = group.columns.get('labels')
            return group if labels is None or not len(group) else group.replaced(labels=table[labels.astype(int)])

        return self.each(relabel)

    @staticmethod
    def cat(parts: Sequence[Targets], overlapping: bool) -> Targets:
        """Join the targets of images on one canvas."""
        prompts, tables = cat_prompts([part.prompts for part in parts])
        parts = [part if table is None else part.relabelled(table) for part, table in zip_strict(parts, tables)]
        names = dict.fromkeys(name for part in parts for name in part.groups)
        groups = {name: Instances.cat([part.groups[name] for part in parts if name in part.groups]) for name in names}
        maps = tuple(part.semantic for part in parts if part.semantic is not None)
        if maps and (overlapping or len(maps) < len(parts)):
            raise TargetError(
                "can't be mixed: gt_sem_seg has one class a pixel, so it can't be blended or pasted on, and a "
                'mosaic needs it from every image. Remove the mixing transform, or load no semantic maps.'
            )
        return Targets(groups, Stack(maps, maps[0].size) if maps else None, prompts)

    def restore(self, sample: BaseDataElement, source_size: Size, size: Size) -> dict[str, Any]:
        """Return new data fields for ``sample``, whose image went from ``source_size`` to ``size``."""
        data = {name: group.tightened().restore(size) for name, group in self.groups.items()}
        if 'gt_panoptic_seg' in sample:
            masks, before = data['gt_instances'].pop('masks').restore(), sample.gt_panoptic_seg.pan_seg
            numbers = np.zeros((1, *masks.shape[1:]), np.uint8 if len(masks) < 256 else np.int32)
            for row in np.argsort(-masks.sum(axis=(1, 2)), kind='stable'):  # Small objects on top, as in mmyolo.
                numbers[0, masks[row]] = row + 1
            data['gt_panoptic_seg'] = updated(sample.gt_panoptic_seg, {'pan_seg': _like(numbers, before)})
        if self.semantic is not None:
            before = sample.gt_sem_seg.sem_seg
            stride = stride_of(before.shape[-2:], source_size) or 1
            small = max(size[0] // stride, 1), max(size[1] // stride, 1)
            classes = _draw_classes(Warp(self.semantic, Projection.scaling(small, 1 / stride, 1 / stride), None))
            classes = classes.transpose(2, 0, 1).astype(as_array(before).dtype, order='C')
            data['gt_sem_seg'] = updated(sample.gt_sem_seg, {'sem_seg': _like(classes, before)})
        return data


def _draw_classes(picture: Picture) -> np.ndarray:
    like = next(sources(picture)).array
    classes = np.zeros((*picture.size, like.shape[2]), like.dtype)
    Raster(picture.size).render(compile_picture(picture), classes, cv2.INTER_NEAREST)
    return classes


def _like(array: np.ndarray, original: Any) -> Any:
    return torch.from_numpy(array) if isinstance(original, Tensor) else array


def _refuse_unknown_geometry(data: dict[str, Any], size: Size, fixed: Collection[str], group: str = '') -> None:
    """A field that looks like coordinates or a map would be wrong, unnoticed, if it stayed behind."""
    known = {'gt_sem_seg.': ('sem_seg',), 'gt_panoptic_seg.': ('pan_seg',)}.get(group, ())
    for name, value in data.items():
        if name in known or name in PROMPT_KEYS or name in fixed or group + name in fixed:
            continue
        if isinstance(value, BaseDataElement):
            inner = fields(value)
            if isinstance(value, InstanceData) and not group:
                inner = {key: column for key, column in inner.items() if key not in MOVED_COLUMNS}
            elif isinstance(value, PixelData) and name not in ('gt_sem_seg', 'gt_panoptic_seg'):
                raise _unmovable(group + name)
            _refuse_unknown_geometry(inner, size, fixed, f'{group}{name}.')
        elif _looks_spatial(value, size):
            raise _unmovable(group + name)


def _looks_spatial(value: Any, size: Size, depth: int = 0) -> bool:
    """Go by the shape alone: coordinates come as integers too, and in lists. ``value`` is inside ``depth`` of those."""
    if isinstance(value, Mapping):
        return any(_looks_spatial(each, size, depth) for each in value.values())
    if isinstance(value, (list, tuple)):
        if not all(isinstance(each, Real) and not isinstance(each, bool) for each in value):
            return any(_looks_spatial(each, size, depth + 1) for each in value)
        return depth > 0 and len(value) in _COORDINATES
    if isinstance(value, (Tensor, np.ndarray)):
        numbers = value.dtype != torch.bool if isinstance(value, Tensor) else value.dtype.kind in 'iuf'
        points = numbers and value.ndim > (depth == 0) and value.shape[-1] in _COORDINATES
        return points or size in (tuple(value.shape[-2:]), tuple(value.shape[:2]))
    return is_box_type(value) or is_bitmaps(value) or is_polygons(value)


def _unmovable(field: str) -> TargetError:
    return TargetError(
        f"has the field '{field}', which looks like coordinates or a map, and transforms don't know how to move it. If "
        f"it needn't move, add '{field}' to the fixed_fields of BatchPreprocessor. If it must, keep the geometric "
        'transforms in the dataset pipeline.'
    )
