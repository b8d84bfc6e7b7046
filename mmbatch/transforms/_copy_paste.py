"""The twins of mmdet's and mmyolo's copy-paste, which paste objects through their masks."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..lazy.plan import Projection
from ..lazy.targets import (
    LOSSLESS,
    Instances,
    LazySample,
    Masks,
    box_sizes,
    overlapping_pairs,
    paste,
    require_masks,
    shared_areas,
)
from ..registry import MODELS
from ._base import GEOMETRY, Context, Data, NextPartner, Transform, Twin
from ._mixing import MIXED_DATA, Mixing


@MODELS.register_module()
class CopyPaste(Mixing):
    """Simple Copy-Paste: paste objects from another image of the same size, and fit all boxes to what is left.

    Args:
        max_num_pasted: Fewer objects than this are pasted.
        bbox_occluded_thr: An object stays if no side of its box moves by more than this.
        mask_occluded_thr: An object also stays if more of its pixels than this are left.
        selected: Paste a random subset of the partner's objects, and not all.
        paste_by_box: Must be False.
        max_cached_images: How many earlier images can be partners.
        random_pop: Make room in the cache at random, and not by age.
        **cache: ``partners`` and ``max_cached_mb``, as for ``CachedMosaic``.
    """

    replaces = Twin(('mmdet.CopyPaste',), MIXED_DATA, keeps_size=True)
    from_dataset = True
    mixes_with_itself = False  # Its objects would land on themselves.

    def __init__(
        self,
        max_num_pasted: int = 100,
        bbox_occluded_thr: float = 10,
        mask_occluded_thr: float = 300,
        selected: bool = True,
        paste_by_box: bool = False,
        max_cached_images: int = 32,
        random_pop: bool = True,
        **cache: Any,
    ) -> None:
        super().__init__(max_cached_images, random_pop, 1.0, **cache)
        self.require(max_num_pasted > 0, f'max_num_pasted must be positive, but got {max_num_pasted}.')
        self.require(not paste_by_box, "paste_by_box can't be honoured. Keep this step in the dataset pipeline.")
        self.max_num_pasted = max_num_pasted
        self.bbox_occluded_thr = bbox_occluded_thr
        self.mask_occluded_thr = mask_occluded_thr
        self.selected = selected

    def mix(self, sample: LazySample, partner: NextPartner, context: Context) -> LazySample:
        other = partner()
        self.require(
            other.size == sample.size,
            f'{sample.name} is {sample.size}, but its partner {other.name} is {other.size}. Give all images one size '
            "in the dataset's own pipeline, or before this step with partners='step'.",
        )
        require_masks(sample, self)
        require_masks(other, self)
        if self.selected:
            count = sum(map(len, other.targets.annotated))
            order = context.rng.permutation(count)
            pasted = context.rng.integers(min(count + 1, self.max_num_pasted))
            picked = np.zeros(count, bool)
            picked[order[:pasted]] = True
            other = other.with_targets(other.targets.select(picked))
        return paste(sample, other, self._hide)

    def _hide(self, group: Instances, cover: Masks) -> Instances:
        """Cut ``cover`` out of the group's masks, and drop the objects of which too little is left."""
        left = group.covered(cover)
        boxes, areas = left.columns['masks'].measure()
        in_place = (np.abs(boxes - group.upright_boxes()) <= self.bbox_occluded_thr).all(axis=1)
        left = left.loosened()
        return left.select((areas > 0) & (in_place | (areas > self.mask_occluded_thr)))


@MODELS.register_module()
class YOLOv5CopyPaste(Transform):
    """Paste some of an image's objects again, mirrored, where they cover little. Without masks it does nothing.

    Args:
        ioa_thresh: An object may be pasted if its mirrored box covers less than this share of every box.
        prob: The share of those objects that is pasted.
        cut_covered: Take what is pasted out of the masks beneath, and fit their boxes to the rest. With False they stay
            as they were, as in mmyolo.
    """

    replaces = Twin(('mmyolo.YOLOv5CopyPaste',), GEOMETRY | Data.SEMANTIC_MAPS, keeps_size=True)

    def __init__(self, ioa_thresh: float = 0.3, prob: float = 0.5, cut_covered: bool = True) -> None:
        super().__init__()
        self.ioa_thresh = ioa_thresh
        self.prob = self.require_probability('prob', prob)
        self.cut_covered = cut_covered

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        has_masks = any(len(group) and 'masks' in group.columns for group in sample.targets.annotated)
        if not (self.prob and has_masks):
            return sample
        require_masks(sample, self)
        targets = sample.targets.each(Instances.tightened)
        flip = Projection.flip(sample.size, horizontal=True, vertical=False)
        boxes = targets.boxes()
        (free,) = (_most_covered(flip.boxes(boxes), boxes) < self.ioa_thresh).nonzero()
        count = round(self.prob * len(free))
        if not count:
            return sample
        picked = np.zeros(len(boxes), bool)
        picked[context.rng.permutation(free)[:count]] = True
        mirrored = sample.with_targets(targets.select(picked)).warped(flip, border=LOSSLESS)
        return paste(sample, mirrored, Instances.covered if self.cut_covered else lambda group, _: group)


def _most_covered(covers: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return for each of ``covers`` the largest share of any box that it covers."""
    cover_rows, box_rows = overlapping_pairs(covers, boxes).T
    covered = boxes[box_rows]
    shares = shared_areas(covers[cover_rows], covered) / (box_sizes(covered).prod(axis=1) + 1e-7)
    most = np.zeros(len(covers))
    np.maximum.at(most, cover_rows, shares)
    return most
