"""A user's own COCO-format data. This package needs mmdet, and is imported when a config names one of its types."""

from __future__ import annotations

from ._dataset import CocoFolderDataset
from ._folder import CocoFolderRunner, expand_coco_folder
from ._heads import check_labels
from ._metric import CocoFolderMetric
from ._mix import MultiImageMixDataset

__all__ = ['CocoFolderDataset', 'CocoFolderMetric', 'CocoFolderRunner']
