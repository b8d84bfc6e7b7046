"""The lazy sample, and how boxes, masks, keypoints and prompts follow its image."""

from __future__ import annotations

from ._boxes import box_corners, box_ious, box_sizes, clip_boxes, overlapping_pairs, seen, shared_areas
from ._instances import LOSSLESS, WARPED_COLUMNS, Border, Instances, cat_columns, select_rows
from ._masks import Masks
from ._paste import paste, require_masks
from ._sample import MAX_SIDE, NO_ANNOTATIONS, UNIT_RANGE, LazySample, SampleInput
from ._targets import PROMPT_KEYS, Annotations, SemanticMap, Targets

__all__: list[str] = []
