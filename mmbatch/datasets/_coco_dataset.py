"""mmdet's ``CocoDataset``, with a faster start."""

from __future__ import annotations

from mmdet import datasets

from ..registry import DATASETS
from ._indexed import IndexedDataset


@DATASETS.register_module()
class CocoDataset(IndexedDataset, datasets.CocoDataset):
    """mmdet's, with the same arguments and samples. It starts sooner, and gives back the memory of the parsed file.

    Args:
        cache: A folder in which to keep the parsed file, for all ranks and for later runs.
    """

    _learnt = ('cat_ids', 'cat2label', 'cat_img_map')
