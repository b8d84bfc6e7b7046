"""Read the labels of a split, in any format, into the same records.

``formats/`` has a reader for each format, and says how to add one. ``_sources.py`` runs a reader on a split, whose
images ``_pairs.py`` pairs with their label files. Nothing here decodes an image or knows of a dataset.
"""

from __future__ import annotations

from ._box_formats import BOX_FORMATS, about_overhang, refuse_other_box_formats, with_box_format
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
from ._json import error_for_no_list
from ._messages import setting, some
from ._outlines import (
    BadOutline,
    Outline,
    bounds,
    corners,
    is_rotated_rectangle,
    pixels_of,
    read_outline,
    scaled,
    traced,
)
from ._records import UPRIGHT, LabelledImage, LabelledObject, LabelSet
from ._sources import CocoSource, LabelSource, NoLabels, PairedSource, source_of
from .formats import FORMATS, image_file, is_labelme_file

__all__: list[str] = []
