"""The types that samples and batches are made of."""

from __future__ import annotations

from ._checks import MAX_VALUES, are_sound_boxes, check_batch_size, check_images, check_prompts, check_targets
from ._deferring import Deferred, DeferredPlanes, DeferringDict, Unseen, as_deferred, lazy_copy, peek
from ._elements import (
    Size,
    as_array,
    boxes_of,
    describe,
    fields,
    is_bitmaps,
    is_box_type,
    is_polygons,
    map_fields,
    name_sample,
    new_element,
    round_up,
    set_meta,
    stride_of,
    updated,
)
from ._fields import (
    ROTATED_BOX_WIDTHS,
    Labels,
    Piece,
    empty_like,
    has_layout,
    instance_count,
    is_per_instance,
    is_plain_rows,
    layout_of,
    lineage,
    names_instances,
)
from ._flat import FlatMasks, flatten, is_overlap_mask, unflatten
from ._masks import EMPTY_CROP, Box, CroppedMasks, MaskCrop, mask_size
from ._padded import PaddedImages
from ._run_lengths import decode_runs, resized_code, run_lengths, run_lengths_of_all
from ._shape4d import Shape4D
from ._typed import Pieces, TypedBatch, concatenate

__all__ = ['Labels', 'PaddedImages', 'Shape4D', 'TypedBatch']
