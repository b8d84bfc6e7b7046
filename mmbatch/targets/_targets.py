"""Everything in a sample that has to follow its image."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._versions import byte_count, zip_strict
from ..plan import Move, sources
from ..structures import Size
from ._errors import TargetError
from ._instances import Border, Instances
from ._maps import SemanticMap, overlap_mask, with_overlap_mask
from ._prompts import cat_prompts

ANNOTATED = ('gt_instances', 'ignored_instances')
"""The groups of the objects and of the regions to ignore, which mmdet's steps hold in one table."""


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
    """Annotations in the form in which they move. No method changes its object."""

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
        groups['gt_instances'] = with_overlap_mask(groups['gt_instances'], annotations.overlap, size)
        return cls(groups, annotations.prompts, semantic, type(annotations.overlap))

    def restore(self, size: Size) -> Annotations:
        """Return new annotations, for an image that now has ``size``."""
        groups = {name: group.tightened().restore(size) for name, group in self.groups.items()}
        semantic = None if self.semantic is None else self.semantic.restore()
        overlap = None
        if self.overlap_container is not None:
            overlap = overlap_mask(groups['gt_instances'].pop('masks').restore(), self.overlap_container)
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
            total += sum(byte_count(source.pixels) for source in sources(self.semantic.picture))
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

    def moved(self, move: Move, border: Border, seg_fill: float | None, flip_indices: Sequence[int] | None) -> Targets:
        groups = {}
        for name, group in self.groups.items():
            # However little shows of a region to ignore, it is no background.
            own = border._replace(min_visible=0) if border.min_visible and name == 'ignored_instances' else border
            groups[name] = group.moved(move, own, flip_indices)
        semantic = None if self.semantic is None else self.semantic.moved(move, seg_fill)
        return Targets(groups, self.prompts, semantic, self.overlap_container)

    def detached(self) -> Targets:
        """Return targets whose masks and map hold no more pixels than show, for a cache."""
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
        prompts, tables = cat_prompts([part.prompts for part in parts])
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
