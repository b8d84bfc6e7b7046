"""COCO's metric. This package needs mmdet, and is imported when a config names one of its types."""

from __future__ import annotations

from ._coco_metric import CocoMetric, limit_for
from ._folder_metric import CocoFolderMetric
from ._mask_codes import encode_masks

__all__ = ['CocoFolderMetric', 'CocoMetric']
