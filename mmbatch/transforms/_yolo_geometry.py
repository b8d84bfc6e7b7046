"""mmyolo's affine, and the steps that it derives from mmdet's so that keypoints follow."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..lazy.plan import Projection, as_matrix
from ..lazy.targets import Border, Instances, LazySample, box_sizes
from ..registry import MODELS
from ._annotations import FilterAnnotations
from ._base import GEOMETRY, Context, Data, Twin
from ._geometry import RandomFlip
from ._resize import Resize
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

    replaces = Twin(('mmyolo.YOLOv5RandomAffine',), GEOMETRY | Data.SEMANTIC_MAPS)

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

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        height, width = sample.size
        size = self.output_size(sample.size)
        matrix, scale = self._draw_about_corner(size, context.rng)
        (a, b, left), (c, d, top), depth = as_matrix(matrix)
        # Let the centre of the image land on that of the output.
        left += (size[1] - a * width - b * height) / 2
        top += (size[0] - c * width - d * height) / 2
        warp = Projection(((a, b, left), (c, d, top), depth), size)

        sample = sample.with_targets(sample.targets.each_annotated(functools.partial(_with_areas, scale)))
        border = Border(self.bbox_clip_border, refit=True)
        sample = context.before_warp(sample, warp).warped(warp, self._fill(sample), border)
        return sample.with_targets(sample.targets.each(self._filter))

    def _filter(self, group: Instances) -> Instances:
        if _AREA not in group.columns:
            return group
        group = group.tightened()
        sizes = box_sizes(group.columns['bboxes'])
        width = sizes[:, 0]  # Unpacking an array takes several times as long.
        height = sizes[:, 1]
        short = np.minimum(width, height)
        kept = short > self.min_bbox_size
        kept &= np.maximum(width, height) < self.max_aspect_ratio * short
        kept &= width * height > self.min_area_ratio * group.columns[_AREA]
        return group.without_column(_AREA).select(kept)


def _with_areas(scale: float, group: Instances) -> Instances:
    """Note in a column what the area of each box would be if none of it were cut off."""
    if 'bboxes' not in group.columns:
        return group
    sizes = box_sizes(group.columns['bboxes'])
    return group.with_columns({_AREA: sizes[:, 0] * sizes[:, 1] * scale**2})


def _with_keypoints(twin: Twin, original: str) -> Twin:
    return twin._replace(of=(original,), differs_with=twin.differs_with & ~Data.KEYPOINTS)


@MODELS.register_module()
class YOLORandomFlip(RandomFlip):
    """Twin of mmyolo's ``RandomFlip``.

    Args:
        prob: This and the others are :class:`RandomFlip`'s.
    """

    replaces = _with_keypoints(RandomFlip.replaces, 'mmyolo.RandomFlip')


@MODELS.register_module()
class YOLOResize(Resize):
    """Twin of mmyolo's ``Resize``.

    Args:
        scale: This and the others are :class:`Resize`'s.
    """

    replaces = _with_keypoints(Resize.replaces, 'mmyolo.Resize')


@MODELS.register_module()
class YOLORandomAffine(RandomAffine):
    """Twin of mmyolo's ``RandomAffine``.

    Args:
        max_rotate_degree: This and the others are :class:`RandomAffine`'s.
    """

    replaces = _with_keypoints(RandomAffine.replaces, 'mmyolo.RandomAffine')


@MODELS.register_module()
class YOLOFilterAnnotations(FilterAnnotations):
    """Twin of mmyolo's ``FilterAnnotations``.

    Args:
        by_keypoints: Also drop instances without a visible keypoint.
        **kwargs: Those of :class:`FilterAnnotations`.
    """

    replaces = _with_keypoints(FilterAnnotations.replaces, 'mmyolo.FilterAnnotations')

    def __init__(self, by_keypoints: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.by_keypoints = by_keypoints

    def _filter(self, group: Instances, sample: LazySample) -> Instances:
        group = super()._filter(group, sample)
        if not (self.by_keypoints and len(group)):
            return group
        self.require(
            'keypoints_visible' in group.columns, f'{sample.name} has no keypoints. Load them in LoadAnnotations.'
        )
        return group.select(group.columns['keypoints_visible'].sum(axis=1) >= 1)
