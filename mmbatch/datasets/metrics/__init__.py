"""COCO's metric."""

from __future__ import annotations

from ._coco_metric import CocoFolderMetric, CocoMetric, limit_for
from ._inputs import encode_masks

__all__ = ['CocoFolderMetric', 'CocoMetric']
