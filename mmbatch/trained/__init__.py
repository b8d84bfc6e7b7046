"""Use a trained detector: predict on new images, and export it for stock mmdet. This package needs mmdet."""

from __future__ import annotations

from ._detections import Detections
from ._detector import Detector, load_detector
from ._export import CONFIG_FILE, WEIGHTS_FILE, export
from ._pictures import picture_of
from ._predictor import Predictor, Unreadable

__all__: list[str] = []
