"""The twin of mmyolo's ``YOLOv5CopyPaste``."""

from __future__ import annotations

import numpy as np

from ..plan import Projection
from ..registry import MODELS
from ..targets import LOSSLESS, Instances, Scene, box_overlaps, box_sizes, paste, require_masks
from ._base import Transform
from ._context import Context
from ._twin import GEOMETRY, Data, Twin


@MODELS.register_module()
class YOLOv5CopyPaste(Transform):
    """Paste some of an image's objects again, mirrored, where they cover little. Without masks it does nothing.

    Args:
        ioa_thresh: An object may be pasted if its mirrored box covers less than this share of every box.
        prob: The share of those objects that is pasted.
        cut_covered: Take what is pasted out of the masks beneath, and fit their boxes to the rest. With False they stay
            as they were, as in mmyolo.
    """

    twin = Twin(('mmyolo.YOLOv5CopyPaste',), GEOMETRY | Data.SEMANTIC_MAPS, keeps_size=True)

    def __init__(self, ioa_thresh: float = 0.3, prob: float = 0.5, cut_covered: bool = True) -> None:
        super().__init__()
        self.ioa_thresh, self.prob, self.cut_covered = ioa_thresh, self.require_probability('prob', prob), cut_covered

    def edit(self, scene: Scene, context: Context) -> Scene:
        if not (self.prob and any(len(group) and 'masks' in group.columns for group in scene.targets.annotated)):
            return scene
        require_masks(scene, self)
        targets, flip = scene.targets.each(Instances.tightened), Projection.flip(scene.size, True, False)
        boxes = targets.boxes()
        shares = box_overlaps(flip.boxes(boxes), boxes) / (box_sizes(boxes).prod(axis=1) + 1e-7)
        free = np.flatnonzero((shares < self.ioa_thresh).all(axis=1))
        count = round(self.prob * len(free))
        if not count:
            return scene
        picked = np.zeros(len(boxes), bool)
        picked[context.rng.permutation(free)[:count]] = True
        mirrored = scene.replaced(loaded_targets=targets.select(picked)).moved(flip, border=LOSSLESS)
        return paste(scene, mirrored, Instances.covered if self.cut_covered else lambda group, _: group)
