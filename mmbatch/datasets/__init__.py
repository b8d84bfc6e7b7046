"""Labelled images in COCO's, YOLO's or VOC's format.

This package needs mmdet, and is imported when a config names one of its types.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ..metrics import CocoFolderMetric
from ._coco_dataset import CocoDataset
from ._dataset import CocoFolderDataset
from ._folder import CocoFolderRunner, expand_coco_folder
from ._heads import check_labels, set_class_count
from ._limits import check_limits, raise_limits
from ._mix import MultiImageMixDataset
from ._override import use_folder_datasets
from .labels import images_under, what_is_there

__all__ = ['CocoDataset', 'CocoFolderDataset', 'CocoFolderMetric', 'CocoFolderRunner']


def __getattr__(name: str) -> Any:
    # A registry that lacks 'mmbatch.YOLOv5CocoDataset' looks for it as an attribute. Only then is mmyolo imported.
    if name == 'YOLOv5CocoDataset':
        return import_module('._yolo_dataset', __name__).YOLOv5CocoDataset
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
