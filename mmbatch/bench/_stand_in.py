"""A detector that only waits, as the training thread does for a GPU, and a hook that times a run's stages.

A timed run imports this file, so it imports nothing that the run would not.
"""

from __future__ import annotations

import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.registry import HOOKS, MODELS
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from torch import Tensor, nn

# The waits for each image are assumptions, and were measured on no GPU.
TRAINING_SECONDS = 0.002
PREDICTING_SECONDS = 0.001
_DETECTIONS = 300  # For each image, which is the most that YOLOv8 and RTMDet give.


@MODELS.register_module()
class WaitingDetector(BaseModel):
    def __init__(self, data_preprocessor: dict[str, Any]) -> None:
        super().__init__(data_preprocessor)
        self.weight = nn.Parameter(torch.ones(()))

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = 'loss') -> Any:
        if mode == 'loss':
            time.sleep(TRAINING_SECONDS * len(inputs))
            return {'loss': self.weight.square()}
        time.sleep(PREDICTING_SECONDS * len(inputs))
        for sample in data_samples:
            sample.pred_instances = _detections(sample)
        return data_samples


def _detections(sample: Any) -> InstanceData:
    """Return boxes around the true ones. They depend on the sample alone, so every path must score alike."""
    truth = sample.gt_instances
    if not len(truth):
        return InstanceData(bboxes=torch.empty(0, 4), labels=truth.labels, scores=torch.empty(0))
    generator = torch.Generator().manual_seed(int(sample.img_id))
    rows = torch.randint(len(truth), (_DETECTIONS,), generator=generator)
    boxes = truth.bboxes[rows]
    sides = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    errors = 0.1 * torch.randn(_DETECTIONS, 4, generator=generator)
    scores = 1 / (1 + errors.abs().sum(dim=1) + torch.rand(_DETECTIONS, generator=generator))
    return InstanceData(bboxes=boxes + errors * sides, labels=truth.labels[rows], scores=scores)


@HOOKS.register_module()
class StageTimer(Hook):
    """Writes the seconds of each stage, and the last mAP, to ``stages.json`` in the work folder.

    Args:
        launched: ``time.time()`` as the process was started.
    """

    priority = 'LOWEST'

    def __init__(self, launched: float) -> None:
        self._since = launched
        self._seconds: dict[str, float] = defaultdict(float)

    def _count_as(self, stage: str) -> None:
        now = time.time()
        self._seconds[stage] += now - self._since
        self._since = now

    def before_train(self, runner: Runner) -> None:
        self._count_as('start-up')

    def before_val(self, runner: Runner) -> None:
        self._count_as('training')

    def after_val_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._count_as('validation')

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        self._count_as('metric')
        result = {'seconds': self._seconds, 'mAP': (metrics or {}).get('coco/bbox_mAP')}
        Path(runner.work_dir, 'stages.json').write_text(json.dumps(result))
