"""mmengine's ``pytorch`` launcher assumes a GPU for each rank, and fails on a machine without one.

This can go when ``mmengine.dist.init_dist`` and ``Runner.wrap_model`` handle the CPU.
"""

from __future__ import annotations

from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.registry import MODEL_WRAPPERS
from torch import distributed, nn


@MODEL_WRAPPERS.register_module('MMBatchCpuDataParallel')
class _CpuDataParallel(MMDistributedDataParallel):
    def __init__(self, module: nn.Module, device_ids: Any, **options: Any) -> None:
        # torch has no SyncBatchNorm for the CPU.
        super().__init__(module=revert_sync_batchnorm(module), broadcast_buffers=False, **options)


def prepare_cpu_ranks(cfg: Config) -> None:
    """Without a GPU, join the other ranks over gloo, so that the Runner doesn't try to."""
    if cfg.get('launcher') == 'pytorch' and get_device() == 'cpu':
        distributed.init_process_group('gloo')
        unused = cfg.get('find_unused_parameters', False)
        cfg.setdefault('model_wrapper_cfg', {'type': 'MMBatchCpuDataParallel', 'find_unused_parameters': unused})
