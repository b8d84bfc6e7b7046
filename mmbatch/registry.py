"""Child registries of mmengine's, so that ``type='mmbatch.X'`` resolves under any default scope."""

from __future__ import annotations

import mmengine.registry as root
from mmengine.registry import Registry

MODELS = Registry('model', parent=root.MODELS, scope='mmbatch', locations=['mmbatch'])
TRANSFORMS = Registry('transform', parent=root.TRANSFORMS, scope='mmbatch', locations=['mmbatch'])
HOOKS = Registry('hook', parent=root.HOOKS, scope='mmbatch', locations=['mmbatch'])
DATASETS = Registry('dataset', parent=root.DATASETS, scope='mmbatch', locations=['mmbatch.datasets'])
RUNNERS = Registry('runner', parent=root.RUNNERS, scope='mmbatch', locations=['mmbatch.config.data'])
METRICS = Registry('metric', parent=root.METRICS, scope='mmbatch', locations=['mmbatch.datasets.metrics'])
