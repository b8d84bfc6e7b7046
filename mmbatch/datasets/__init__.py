"""Datasets, and a user's folder of labelled images.

``_data_folder.py`` finds the splits of such a folder, ``labels/`` reads their labels, and ``_folder_dataset.py`` checks
the images and makes mmdet's samples of both. ``metrics/`` measures a model on them.

This package needs mmdet, and is imported when a config names one of its types.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ._coco import CocoDataset
from ._data_folder import DataFolder, NoSplit, Split
from ._folder_dataset import CocoFolderDataset
from ._settings import DATASET_OPTIONS, Settings
from ._texts import class_texts
from ._wrappers import MultiImageMixDataset

__all__ = ['CocoDataset', 'CocoFolderDataset', 'MultiImageMixDataset']


def __getattr__(name: str) -> Any:
    # A registry that lacks 'mmbatch.YOLOv5CocoDataset' looks for it as an attribute. Only then is mmyolo imported.
    if name == 'YOLOv5CocoDataset':
        return import_module('._yolo', __name__).YOLOv5CocoDataset
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
