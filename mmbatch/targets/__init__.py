"""How boxes, masks, keypoints and prompts follow their image, and the scene that holds both."""

from __future__ import annotations

from ._boxes import box_corners, box_sizes, clip_boxes
from ._instances import LOSSLESS, Border, Instances, cat_columns, select_rows
from ._masks import Masks
from ._overlaps import box_ious, overlapping_pairs, shared_areas
from ._paste import paste, require_masks
from ._scene import MAX_SIDE, Scene, SceneOptions
from ._targets import ANNOTATED, Targets

__all__: list[str] = []
