"""mmyolo's ``YOLOv5CocoDataset``, with a faster start. This module is imported only when a config names it."""

from __future__ import annotations

from mmyolo import datasets

from ..registry import DATASETS
from ._coco import CocoDataset


@DATASETS.register_module()
class YOLOv5CocoDataset(CocoDataset, datasets.YOLOv5CocoDataset):
    """mmyolo's dataset, with its arguments and samples, and the start and the ``cache`` of ``mmbatch.CocoDataset``."""
