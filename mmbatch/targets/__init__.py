"""How boxes, masks, keypoints and prompts follow their image, and the scene that holds both."""

from __future__ import annotations

from ._boxes import box_corners, box_sizes, clip_boxes, seen
from ._errors import TargetError
from ._instances import LOSSLESS, MOVED_COLUMNS, Border, Instances, cat_columns, select_rows
from ._maps import SemanticMap
from ._masks import Masks
from ._origin import NO_ANNOTATIONS, Origin
from ._overlaps import box_ious, overlapping_pairs, shared_areas
from ._paste import paste, require_masks
from ._prompts import PROMPT_KEYS
from ._scene import MAX_SIDE, UNIT_RANGE, Padding, Scene
from ._targets import ANNOTATED, Annotations, Targets

__all__: list[str] = []
