"""What a detector found in an image, as arrays and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pycocotools import mask as run_length

from ..metrics import encode_masks
from ..structures import Size, as_array
from ..targets import clip_boxes, seen, select_rows


class Detections(NamedTuple):
    """The best come first. Coordinates are pixels of the image as it was loaded."""

    boxes: np.ndarray
    """``(N, 4)`` as x1, y1, x2, y2, or ``(N, 5)`` if they are rotated."""
    scores: np.ndarray
    labels: list[int]
    names: list[str]
    masks: list[dict] | None
    """In COCO's run-length encoding."""
    keypoints: np.ndarray | None
    """``(N, K, 3)`` as x, y and score."""

    @classmethod
    def of(cls, instances: Any, classes: Sequence[str], score_thr: float) -> Detections:
        """From a sample's ``pred_instances``. A label that has no name goes by its number."""
        all_scores = as_array(instances.scores)
        order = np.argsort(-all_scores, kind='stable')
        rows = order[all_scores[order] >= score_thr].tolist()
        labels = as_array(instances.labels)[rows].tolist()
        names = [classes[label] if label < len(classes) else str(label) for label in labels]
        keypoints = None
        if 'keypoints' in instances:
            keypoints = np.dstack([as_array(instances.keypoints), as_array(instances.keypoint_scores)])[rows]
        masks = _coded(instances.masks, rows) if 'masks' in instances else None
        boxes = as_array(instances.bboxes)[rows]
        if masks and not boxes.any():  # SOLO leaves its boxes at zero.
            boxes = run_length.toBbox(masks)
            boxes[:, 2:] += boxes[:, :2]
        return cls(boxes, all_scores[rows], labels, names, masks, keypoints)

    def inside(self, size: Size) -> Detections:
        """Cut to an image of (h, w) ``size``. Many heads take the padding around it for a part of it."""
        rows = np.flatnonzero(seen(self.boxes, size))
        kept = Detections(*(None if column is None else select_rows(column, rows) for column in self))  # type: ignore[arg-type]
        return kept._replace(boxes=clip_boxes(kept.boxes, size))

    def to_json(self) -> list[dict[str, Any]]:
        columns: dict[str, list] = {
            'class': self.names,
            'label': self.labels,
            'score': _rounded(self.scores, 4),
            'box' if self.boxes.shape[1] == 4 else 'rotated_box': _rounded(self.boxes, 3),
        }
        if self.masks is not None:
            columns['mask'] = [{'size': list(mask['size']), 'counts': _text(mask['counts'])} for mask in self.masks]
        if self.keypoints is not None:
            columns['keypoints'] = _rounded(self.keypoints, 3)
        return [{key: column[row] for key, column in columns.items()} for row in range(len(self.labels))]


def _coded(masks: Any, rows: list[int]) -> list[dict]:
    if isinstance(masks, torch.Tensor):
        return encode_masks(as_array(masks[rows].bool()))
    return [masks[row] for row in rows]  # The tiled detector's are coded already.


def _rounded(values: np.ndarray, decimals: int) -> list:
    return values.astype(np.float64).round(decimals).tolist()


def _text(counts: bytes | str) -> str:
    return counts.decode() if isinstance(counts, bytes) else counts
