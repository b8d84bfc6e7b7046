"""A reader for each label format. All give the same records."""

from __future__ import annotations

from ._box_formats import BOX_FORMATS, about_overhang, refuse_other_box_formats, with_box_format
from ._coco import no_list
from ._data_yaml import DataYaml, find_data_yaml, is_yaml
from ._files import (
    SPLITS,
    files_under,
    images_under,
    in_own_copy,
    is_image,
    is_run_output,
    is_split,
    names_in,
    splits_named_by,
    what_is_there,
    within,
)
from ._outlines import BadOutline, Outline, bounds, corners, pixels_of, read_outline, scaled, traced
from ._records import LabelledImage, LabelledObject, LabelSet
from ._sources import FORMATS, CocoSource, LabelSource, NoLabels, PairedSource, source_of

__all__: list[str] = []
