"""Twins of the steps that mmyolo derives from mmdet's, so that keypoints follow. In mmbatch they always do."""

from __future__ import annotations

from typing import Any

from ..registry import MODELS
from ..targets import Instances, Scene
from ._annotations import FilterAnnotations
from ._flip import RandomFlip
from ._resize import Resize
from ._twin import Data, Twin
from ._warp import RandomAffine


def _with_keypoints(twin: Twin, original: str) -> Twin:
    return twin._replace(of=(original,), differs_with=twin.differs_with & ~Data.KEYPOINTS)


@MODELS.register_module()
class YOLORandomFlip(RandomFlip):
    """Twin of mmyolo's ``RandomFlip``.

    Args:
        prob: This and the others are :class:`RandomFlip`'s.
    """

    twin = _with_keypoints(RandomFlip.twin, 'mmyolo.RandomFlip')


@MODELS.register_module()
class YOLOResize(Resize):
    """Twin of mmyolo's ``Resize``.

    Args:
        scale: This and the others are :class:`Resize`'s.
    """

    twin = _with_keypoints(Resize.twin, 'mmyolo.Resize')


@MODELS.register_module()
class YOLORandomAffine(RandomAffine):
    """Twin of mmyolo's ``RandomAffine``.

    Args:
        max_rotate_degree: This and the others are :class:`RandomAffine`'s.
    """

    twin = _with_keypoints(RandomAffine.twin, 'mmyolo.RandomAffine')


@MODELS.register_module()
class YOLOFilterAnnotations(FilterAnnotations):
    """Twin of mmyolo's ``FilterAnnotations``.

    Args:
        by_keypoints: Also drop instances without a visible keypoint.
        **kwargs: Those of :class:`FilterAnnotations`.
    """

    twin = _with_keypoints(FilterAnnotations.twin, 'mmyolo.FilterAnnotations')

    def __init__(self, by_keypoints: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.by_keypoints = by_keypoints

    def _filter(self, group: Instances, scene: Scene) -> Instances:
        group = super()._filter(group, scene)
        if not (self.by_keypoints and len(group)):
            return group
        self.require(
            'keypoints_visible' in group.columns, f'{scene.name} has no keypoints. Load them in LoadAnnotations.'
        )
        return group.select(group.columns['keypoints_visible'].sum(axis=1) >= 1)
