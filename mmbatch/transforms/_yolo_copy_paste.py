"""The twin of mmyolo's ``YOLOv5CopyPaste``."""

from __future__ import annotations

import numpy as np

from ..plan import Projection
from ..registry import MODELS
from ..targets import LOSSLESS, Instances, Scene, box_sizes, overlapping_pairs, paste, require_masks, shared_areas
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
        self.ioa_thresh = ioa_thresh
        self.prob = self.require_probability('prob', prob)
        self.cut_covered = cut_covered

    def edit(self, scene: Scene, context: Context) -> Scene:
        has_masks = any(len(group) and 'masks' in group.columns for group in scene.targets.annotated)
        if not (self.prob and has_masks):
            return scene
        require_masks(scene, self)
        targets = scene.targets.each(Instances.tightened)
        flip = Projection.flip(scene.size, horizontal=True, vertical=False)
        boxes = targets.boxes()
        (free,) = (_most_covered(flip.boxes(boxes), boxes) < self.ioa_thresh).nonzero()
        count = round(self.prob * len(free))
        if not count:
            return scene
        picked = np.zeros(len(boxes), bool)
        picked[context.rng.permutation(free)[:count]] = True
        mirrored = scene.with_targets(targets.select(picked)).moved(flip, border=LOSSLESS)
        return paste(scene, mirrored, Instances.covered if self.cut_covered else lambda group, _: group)


def _most_covered(covers: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return for each of ``covers`` the largest share of any box that it covers."""
    cover_rows, box_rows = overlapping_pairs(covers, boxes).T
    covered = boxes[box_rows]
    shares = shared_areas(covers[cover_rows], covered) / (box_sizes(covered).prod(axis=1) + 1e-7)
    most = np.zeros(len(covers))
    np.maximum.at(most, cover_rows, shares)
    return most
