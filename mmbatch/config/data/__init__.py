"""``--data``: point a config's datasets, metrics and heads at a folder of labelled images. This needs mmdet."""

from __future__ import annotations

from ._folder import CocoFolderRunner, expand_coco_folder
from ._limits import check_limits, raise_limits
from ._override import use_folder_datasets

__all__ = ['CocoFolderRunner']
