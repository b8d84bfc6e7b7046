"""The twin of mmdet's ``CopyPaste``."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..registry import MODELS
from ..targets import Instances, Masks, Scene, paste, require_masks
from ._context import Context, NextPartner
from ._mixing import MIXED_DATA, Mixing
from ._twin import Twin


@MODELS.register_module()
class CopyPaste(Mixing):
    """Simple Copy-Paste: paste objects from another image of the same size, and fit all boxes to what is left.

    Args:
        max_num_pasted: Fewer objects than this are pasted.
        bbox_occluded_thr: An object stays if no side of its box moves by more than this.
        mask_occluded_thr: It also stays if more pixels of it than this are left.
        selected: Paste a random subset of the partner's objects, and not all.
        paste_by_box: Only False.
        max_cached_images: How many earlier images can be partners.
        random_pop: Make room in the cache at random, and not by age.
        **cache: ``partners`` and ``max_cached_mb``, as all mixing transforms take them.
    """

    twin = Twin(('mmdet.CopyPaste',), MIXED_DATA, keeps_size=True)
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

    def mix(self, scene: Scene, partner: NextPartner, context: Context) -> Scene:
        other = partner()
        self.require(
            other.size == scene.size,
            f'{scene.name} is {scene.size}, but its partner {other.name} is {other.size}. Give all images one size in '
            "the dataset's own pipeline, or before this step with partners='step'.",
        )
        require_masks(scene, self)
        require_masks(other, self)
        if self.selected:
            count = sum(map(len, other.targets.annotated))
            order = context.rng.permutation(count)
            pasted = context.rng.integers(min(count + 1, self.max_num_pasted))
            picked = np.zeros(count, bool)
            picked[order[:pasted]] = True
            other = other.with_targets(other.targets.select(picked))
        return paste(scene, other, self._hide)

    def _hide(self, group: Instances, cover: Masks) -> Instances:
        left = group.covered(cover)
        boxes, areas = left.columns['masks'].measure()
        in_place = (np.abs(boxes - group.upright_boxes()) <= self.bbox_occluded_thr).all(axis=1)
        left = left.loosened()
        return left.select((areas > 0) & (in_place | (areas > self.mask_occluded_thr)))
