"""All the targets of a sample: groups of instances, a semantic map, and text prompts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from ..._utils import TargetError, byte_count, zip_strict
from ...structures import Size, as_array, stride_of
from ..backends import Raster
from ..plan import LazyImage, Projection, SourceImage, Stack, Warp, Warped, compile_image, sources
from ._instances import Border, Form, Instances
from ._masks import masks_column

PROMPT_KEYS = ('texts', 'text', 'tokens_positive')
ANNOTATED = ('gt_instances', 'ignored_instances')
"""The groups of the objects and of the regions to ignore, which mmdet's steps hold in one table."""


class SemanticMap(NamedTuple):
    """A lazy image of classes at the image's size. It leaves ``stride`` times smaller, as it came."""

    image: LazyImage
    stride: int
    form: Form

    @classmethod
    def of(cls, classes: Any, size: Size) -> SemanticMap:
        """Copy ``(1, h, w)`` classes, for an image of ``size``."""
        array = as_array(classes)
        source = SourceImage(torch.from_numpy(array.copy()))
        stride = stride_of(source.size, size)
        if stride is None:
            raise TargetError(
                f'has a gt_sem_seg of {source.size} for an image of {size}. Load the annotations before any step '
                'that resizes the image.'
            )
        return cls(Warped(source, Projection.resize(source.size, size), None), stride, Form(type(classes), array.dtype))

    def restore(self) -> Any:
        height, width = self.image.size
        small = max(height // self.stride, 1), max(width // self.stride, 1)
        shrunk = Warped(self.image, Projection.scaling(small, 1 / self.stride, 1 / self.stride), None)
        return self.form.restore(_rendered(shrunk))

    def warped(self, warp: Warp, fill: float | None) -> SemanticMap:
        return self._replace(image=Warped(self.image, warp, None if fill is None else (fill,)))

    @staticmethod
    def stack(maps: Sequence[SemanticMap]) -> SemanticMap:
        return maps[0]._replace(image=Stack(tuple(each.image for each in maps), maps[0].image.size))

    def detached(self) -> SemanticMap:
        """Return a map that keeps no more pixels than show, for a cache."""
        stored = sum(math.prod(source.size) for source in sources(self.image))
        if stored <= math.prod(self.image.size):
            return self
        return self._replace(image=SourceImage(torch.from_numpy(_rendered(self.image))))


def _rendered(image: LazyImage) -> np.ndarray:
    """Return ``(C, H, W)`` classes."""
    like = next(sources(image))
    classes = np.zeros((*image.size, like.channels), like.dtype)
    Raster(image.size).render(compile_image(image), classes, cv2.INTER_NEAREST)
    return classes.transpose(2, 0, 1)


class Annotations(NamedTuple):
    """Targets in the containers in which they come and leave. This is all that an adapter has to deal in."""

    groups: Mapping[str, Mapping[str, Any]]
    """The fields of each group of instances, by mmdet's names: ``groups['gt_instances']['bboxes']``."""
    prompts: Mapping[str, Any]
    semantic: Any = None
    """``(1, h, w)`` classes."""
    overlap: Any = None
    """mmyolo's overlap mask for ``gt_instances``."""


@dataclass(eq=False)
class Targets:
    """Annotations in the form in which they are warped. No method changes its object."""

    groups: dict[str, Instances]
    prompts: Mapping[str, Any]
    semantic: SemanticMap | None = None
    overlap_container: type | None = None
    """Set if the masks of ``gt_instances`` came as one overlap mask."""

    @classmethod
    def of(cls, annotations: Annotations, size: Size) -> Targets:
        """Copy the annotations of an image of ``size``."""
        groups = {name: Instances.of(fields, size) for name, fields in annotations.groups.items()}
        semantic = None if annotations.semantic is None else SemanticMap.of(annotations.semantic, size)
        if annotations.overlap is None:
            return cls(groups, annotations.prompts, semantic)
        groups['gt_instances'] = _with_overlap_mask(groups['gt_instances'], annotations.overlap, size)
        return cls(groups, annotations.prompts, semantic, type(annotations.overlap))

    def restore(self, size: Size) -> Annotations:
        """Return new annotations, for an image that now has ``size``."""
        groups = {name: group.tightened().restore(size) for name, group in self.groups.items()}
        semantic = None if self.semantic is None else self.semantic.restore()
        overlap = None
        if self.overlap_container is not None:
            overlap = _overlap_mask(groups['gt_instances'].pop('masks').restore(), self.overlap_container)
        return Annotations(groups, self.prompts, semantic, overlap)

    @property
    def annotated(self) -> list[Instances]:
        return [self.groups[name] for name in ANNOTATED if name in self.groups]

    @property
    def is_background(self) -> bool:
        return not any(self.annotated)

    @property
    def nbytes(self) -> int:
        """The memory that the masks, the map and the arrays hold."""
        columns = [column for group in self.groups.values() for column in group.columns.values()]
        total = sum(getattr(column, 'nbytes', 0) for column in columns)
        if self.semantic is not None:
            total += sum(byte_count(source.pixels) for source in sources(self.semantic.image))
        return total

    def boxes(self) -> np.ndarray:
        """Return the ``(N, 4)`` upright boxes of the ``annotated`` rows. Tighten them first."""
        return np.concatenate([np.empty((0, 4)), *(group.upright_boxes() for group in self.annotated)])

    def with_groups(self, groups: dict[str, Instances]) -> Targets:
        return Targets(groups, self.prompts, self.semantic, self.overlap_container)

    def each(self, function: Callable[[Instances], Instances]) -> Targets:
        return self.with_groups({name: function(group) for name, group in self.groups.items()})

    def each_annotated(self, function: Callable[[Instances], Instances]) -> Targets:
        """Like :meth:`each`, for the ``annotated`` groups that have rows."""
        groups = dict(self.groups)
        for name in ANNOTATED:
            if groups.get(name):
                groups[name] = function(groups[name])
        return self.with_groups(groups)

    def select(self, kept: np.ndarray) -> Targets:
        """Keep the ``annotated`` rows where ``kept`` is true."""
        groups = dict(self.groups)
        start = 0
        for name in ANNOTATED:
            if name in groups:
                stop = start + len(groups[name])
                groups[name] = groups[name].select(kept[start:stop])
                start = stop
        return self.with_groups(groups)

    def warped(self, warp: Warp, border: Border, seg_fill: float | None, flip_indices: Sequence[int] | None) -> Targets:
        groups = {}
        for name, group in self.groups.items():
            # However little shows of a region to ignore, it is no background.
            own = border._replace(min_visible=0) if border.min_visible and name == 'ignored_instances' else border
            groups[name] = group.warped(warp, own, flip_indices)
        semantic = None if self.semantic is None else self.semantic.warped(warp, seg_fill)
        return Targets(groups, self.prompts, semantic, self.overlap_container)

    def detached(self) -> Targets:
        """Return targets whose masks and map keep no more pixels than show, for a cache."""
        targets = self.each(Instances.detached)
        return targets if self.semantic is None else replace(targets, semantic=self.semantic.detached())

    def relabelled(self, table: np.ndarray) -> Targets:
        def relabel(group: Instances) -> Instances:
            labels = group.columns.get('labels')
            return group if labels is None or not group else group.with_columns({'labels': table[labels.astype(int)]})

        return self.each(relabel)

    @staticmethod
    def cat(parts: Sequence[Targets], overlapping: bool) -> Targets:
        """Join the targets of images on one canvas."""
        prompts, tables = _cat_prompts([part.prompts for part in parts])
        members: dict[str, list[Instances]] = {}
        maps = []
        for part, table in zip_strict(parts, tables):
            for name, group in (part if table is None else part.relabelled(table)).groups.items():
                members.setdefault(name, []).append(group)
            if part.semantic is not None:
                maps.append(part.semantic)
        groups = {name: Instances.cat(each) for name, each in members.items()}
        if maps and (overlapping or len(maps) < len(parts)):
            raise TargetError(
                "can't be mixed: gt_sem_seg has one class a pixel, so it can't be blended or pasted on, and a "
                'mosaic needs it from every image. Remove the mixing transform, or load no semantic maps.'
            )
        return Targets(groups, prompts, SemanticMap.stack(maps) if maps else None, parts[0].overlap_container)


def _with_overlap_mask(group: Instances, overlap: Any, size: Size) -> Instances:
    """Give each row a mask of its own, from one in which the value ``k`` marks row ``k - 1``."""
    numbers = as_array(overlap)
    if numbers.max() > len(group) or 'masks' in group.columns:
        raise TargetError(
            f"has a gt_panoptic_seg that isn't an overlap mask of its {len(group)} instances, so transforms can't "
            'renumber it. Give masks in gt_instances.masks, and stuff in gt_sem_seg.'
        )
    rows = np.arange(1, len(group) + 1)[:, None, None]
    return group.with_masks(masks_column(numbers == rows, size, hidden=True))


def _overlap_mask(masks: np.ndarray, container: type) -> Any:
    """Number ``(N, h, w)`` masks again. Small objects lie on top, as in mmyolo."""
    numbers = np.zeros((1, *masks.shape[1:]), np.uint8 if len(masks) < 256 else np.int32)
    for row in np.argsort(-masks.sum(axis=(1, 2)), kind='stable'):
        numbers[0, masks[row]] = row + 1
    return Form(container, numbers.dtype).restore(numbers)


def _cat_prompts(parts: Sequence[Mapping[str, Any]]) -> tuple[dict[str, Any], list[np.ndarray | None]]:
    """Return the prompts of the mixed image, and for each part a table from its labels to the new ones.

    Lists of names are joined. The first part keeps its labels, unless it lists the same synonyms twice.
    """
    first = parts[0]
    if not any(parts):
        return {}, [None] * len(parts)
    if all(list(part) == ['texts'] and _are_synonyms(part['texts']) for part in parts):
        return _cat_synonyms([part['texts'] for part in parts])
    if all(part == first for part in parts[1:]):
        return dict(first), [None] * len(parts)
    key = next(iter(first), '')
    if (
        not all(list(part) == [key] and isinstance(part[key], (list, tuple)) for part in parts)
        or key == 'tokens_positive'
    ):
        raise TargetError(
            f"can't be mixed: their prompts differ, and only lists of names in 'texts' or 'text' can be merged. They "
            f'have {[dict(part) for part in parts]}. Remove mosaic and mixup for data with captions.'
        )
    names = list(first[key])
    tables: list[np.ndarray | None] = [None]
    for part in parts[1:]:
        table = []
        for name in part[key]:
            if name not in names:
                names.append(name)
            table.append(names.index(name))
        tables.append(np.array(table, int))
    return {key: type(first[key])(names)}, tables


def _are_synonyms(texts: Any) -> bool:
    """Whether each entry is a list of names.

    YOLO-World has a list of names for each class, until ``RandomLoadText`` picks one.
    """
    return isinstance(texts, (list, tuple)) and not any(isinstance(entry, str) for entry in texts[:1])


def _cat_synonyms(parts: Sequence[Sequence[Sequence[str]]]) -> tuple[dict[str, Any], list[np.ndarray | None]]:
    labels: dict[tuple[str, ...], int] = {}
    tables: dict[int, np.ndarray | None] = {}
    for texts in parts:
        if id(texts) not in tables:  # A detection set gives all its images one list, of up to thousands of classes.
            table = [labels.setdefault(names, len(labels)) for names in map(tuple, texts)]
            tables[id(texts)] = None if table == list(range(len(table))) else np.array(table, int)
    return {'texts': list(labels)}, [tables[id(texts)] for texts in parts]
