"""The types that batches are made of."""

from __future__ import annotations

from ._batch import Batch, ImageLayout
from ._checks import MAX_VALUES, are_sound_boxes, check_batch_size, check_images, check_prompts, check_targets
from ._deferring import Deferred, DeferredPlanes, DeferringDict, Unseen, lazy_copy, peek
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
from ._flat import flatten, is_overlap_mask, unflatten
from ._flat_masks import FlatMasks
from ._labels import Labels
from ._layouts import Piece, has_layout, layout_of, lineage
from ._masks import CroppedMasks, mask_size
from ._padded import PaddedImages
from ._patch import EMPTY_PATCH, Box, Patch
from ._rows import empty_like, instance_count, is_per_instance, names_instances
from ._sample_table import SampleTable, detection_sample
from ._shape4d import Shape4D
from ._typed import Pieces, TypedBatch, concatenate

__all__ = ['Batch', 'Labels', 'PaddedImages', 'Shape4D', 'TypedBatch']
