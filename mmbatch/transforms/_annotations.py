"""Transforms that change only the targets: they drop small instances, or pad the texts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..lazy.targets import Instances, LazySample, box_sizes
from ..registry import MODELS
from ._base import GEOMETRY, Context, Transform, Twin


@MODELS.register_module()
class FilterAnnotations(Transform):
    """Drop small instances, as mmdet's ``FilterAnnotations`` does.

    Args:
        min_gt_bbox_wh: A box must be wider and higher than this.
        min_gt_mask_area: A mask must have at least so many pixels.
        by_box: Test the boxes.
        by_mask: Test the masks.
        keep_empty: As in mmdet, True *rejects* an image that loses all its instances.
    """

    replaces = Twin(
        ('mmdet.FilterAnnotations',),
        GEOMETRY,
        keeps_size=True,
        only_moves=True,
        rejects=lambda arguments: arguments.get('keep_empty', True),
    )

    def __init__(
        self,
        min_gt_bbox_wh: Sequence[float] = (1, 1),
        min_gt_mask_area: float = 1,
        by_box: bool = True,
        by_mask: bool = False,
        keep_empty: bool = True,
    ) -> None:
        super().__init__()
        self.require(by_box or by_mask, 'set by_box or by_mask.')
        self.min_gt_bbox_wh = tuple(min_gt_bbox_wh)
        self.min_gt_mask_area = min_gt_mask_area
        self.by_box = by_box
        self.by_mask = by_mask
        self.keep_empty = keep_empty

    def _filter(self, group: Instances, sample: LazySample) -> Instances:
        for wanted, column in ((self.by_box, 'bboxes'), (self.by_mask, 'masks')):
            if wanted and column not in group.columns:
                raise ValueError(
                    f'{sample.name} has no {column} for mmbatch.FilterAnnotations. Load them in LoadAnnotations.'
                )
        group = group.tightened()
        if self.by_box:
            group = group.select(np.all(box_sizes(group.columns['bboxes']) > self.min_gt_bbox_wh, axis=1))
        if self.by_mask:
            group = group.select(group.columns['masks'].measure()[1] >= self.min_gt_mask_area)
        return group

    def edit(self, sample: LazySample, context: Context) -> LazySample | None:
        before = sample.targets
        filtered = sample.with_targets(before.each_annotated(lambda group: self._filter(group, sample)))
        emptied = filtered.targets.is_background and not before.is_background
        return context.reject(filtered) if emptied and self.keep_empty else filtered


@MODELS.register_module()
class PadTexts(Transform):
    """Give each image exactly ``count`` ``texts``, as YOLO-World's head needs after images were mixed.

    Args:
        count: The number of texts. If an image has more, those that label no instance are dropped first.
        padding_value: The text that is appended if an image has fewer.
    """

    def __init__(self, count: int, padding_value: str = '') -> None:
        super().__init__()
        self.require(count > 0, f'count must be positive, but got {count}.')
        self.count = count
        self.padding_value = padding_value

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        targets = sample.targets
        texts = targets.prompts.get('texts')
        if texts is None:
            raise ValueError(
                f"{sample.name} has no texts for mmbatch.PadTexts. Add 'texts' to the meta_keys of PackDetInputs."
            )
        if len(texts) > self.count:
            used = np.zeros(len(texts), bool)
            for group in targets.groups.values():
                used[np.asarray(group.columns.get('labels', []), int)] = True
            if used.sum() > self.count:
                raise ValueError(
                    f'{sample.name} has instances of {used.sum()} different texts, but mmbatch.PadTexts keeps only '
                    f"{self.count}. Raise its count, and the head's num_classes with it."
                )
            padding = [text == self.padding_value for text in texts]
            # Those in use first, the padding last, and otherwise at random.
            order = np.lexsort((context.rng.random(len(texts)), padding, ~used))
            kept = np.sort(order[: self.count])
            targets = targets.relabelled(np.searchsorted(kept, np.arange(len(texts))))
            texts = [texts[index] for index in kept]
        texts = [*texts, *[self.padding_value] * (self.count - len(texts))]
        return sample.with_targets(replace(targets, prompts={**targets.prompts, 'texts': texts}))
