"""The twin of mmyolo's ``YOLOv5RandomAffine``."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..plan import Projection
from ..registry import MODELS
from ..targets import Border, Instances, Scene, box_sizes
from ._context import Context
from ._twin import GEOMETRY, Data, Twin
from ._warp import RandomAffine

_AREA = 'area before the warp'


@MODELS.register_module()
class YOLOv5RandomAffine(RandomAffine):
    """Scale, rotate and shear about the centre, translate, and drop the objects of which too little is left.

    As in mmyolo, boxes are taken from the masks wherever there are any.

    Args:
        max_rotate_degree: To either side.
        max_translate_ratio: As a share of the output's width and height.
        scaling_ratio_range: The lowest and highest scale.
        max_shear_degree: To either side, for each axis.
        border: ``(width, height)`` to add to each side of the output. After a mosaic it is negative.
        border_val: The colour where no image shows.
        bbox_clip_border: Clip boxes to the output.
        min_bbox_size: A box must be wider and higher than this.
        min_area_ratio: It must keep more than this share of its scaled area.
        use_mask_refine: Has no effect, as in mmyolo.
        max_aspect_ratio: Its longer side must be less than so many times the shorter.
        resample_num: Has no effect: polygons are cut exactly at the border.
    """

    twin = Twin(('mmyolo.YOLOv5RandomAffine',), GEOMETRY | Data.SEMANTIC_MAPS)

    def __init__(
        self,
        max_rotate_degree: float = 10.0,
        max_translate_ratio: float = 0.1,
        scaling_ratio_range: Sequence[float] = (0.5, 1.5),
        max_shear_degree: float = 2.0,
        border: Sequence[int] = (0, 0),
        border_val: float | Sequence[float] = (114, 114, 114),
        bbox_clip_border: bool = True,
        min_bbox_size: float = 2,
        min_area_ratio: float = 0.1,
        use_mask_refine: bool = False,
        max_aspect_ratio: float = 20.0,
        resample_num: int = 1000,
    ) -> None:
        warp = max_rotate_degree, max_translate_ratio, scaling_ratio_range, max_shear_degree
        super().__init__(*warp, border, border_val, bbox_clip_border)
        self.min_bbox_size = min_bbox_size
        self.min_area_ratio = min_area_ratio
        self.max_aspect_ratio = max_aspect_ratio

    def edit(self, scene: Scene, context: Context) -> Scene:
        height, width = scene.size
        size = self.output_size(scene.size)
        matrix, scale = self._draw_about_corner(size, context.rng)
        (a, b, _), (c, d, _), _ = matrix.tolist()
        # Let the centre of the image land on that of the output.
        matrix[0, 2] += (size[1] - a * width - b * height) / 2
        matrix[1, 2] += (size[0] - c * width - d * height) / 2
        move = Projection(matrix, size)

        scene = scene.with_targets(scene.targets.each_annotated(functools.partial(_with_areas, scale)))
        border = Border(self.bbox_clip_border, refit=True)
        scene = context.before_move(scene, move).moved(move, self._fill(scene), border)
        return scene.with_targets(scene.targets.each(self._filter))

    def _filter(self, group: Instances) -> Instances:
        if _AREA not in group.columns:
            return group
        group = group.tightened()
        width, height = box_sizes(group.columns['bboxes']).T
        short = np.minimum(width, height)
        kept = short > self.min_bbox_size
        kept &= np.maximum(width, height) < self.max_aspect_ratio * short
        kept &= width * height > self.min_area_ratio * group.columns[_AREA]
        return group.without_column(_AREA).select(kept)


def _with_areas(scale: float, group: Instances) -> Instances:
    """Note in a column what the area of each box would be if none of it were cut off."""
    if 'bboxes' not in group.columns:
        return group
    width, height = box_sizes(group.columns['bboxes']).T
    return group.with_columns({_AREA: width * height * scale**2})
