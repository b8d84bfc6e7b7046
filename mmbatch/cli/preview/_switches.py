"""Bring a loader to a later epoch, by running the config's own hooks that switch its pipeline."""

from __future__ import annotations

import copy
from types import SimpleNamespace
from typing import Any

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import HOOKS
from torch import nn
from torch.utils.data import DataLoader

from ...config import loader_settings, settings_of, without
from ...convert import hooks_of
from ...recipes import check_run


def advance(cfg: Config, loader: DataLoader, preprocessor: nn.Module, epoch: int) -> DataLoader:
    """Return the loader that a run has in ``epoch``. Raises what that run would raise before its first iteration."""
    hooks = []
    for hook in hooks_of(settings_of(cfg)):
        if hook.switch:
            hooks.append(HOOKS.build(without(hook.config, ('priority',))))
        elif hook.kind is None or hook.line_that_changes_pipeline():
            print(f'{hook.label} may change the pipeline during a run, but is left out here.')
    loop = cfg.get('train_cfg') or {}
    by_epoch = 'max_iters' not in loop
    runner: Any = SimpleNamespace(
        cfg=copy.deepcopy(cfg),
        hooks=hooks,
        logger=MMLogger.get_current_instance(),
        max_epochs=loop.get('max_epochs', epoch + 1) if by_epoch else 1,
        model=nn.ModuleDict({'data_preprocessor': preprocessor, 'bbox_head': nn.Module()}),
        train_dataloader=loader,
        train_loop=SimpleNamespace(dataloader=loader),
    )
    runner.cfg.train_dataloader = loader_settings(cfg)  # mmyolo's hook builds a new loader from these.
    check_run(runner, by_epoch)
    for current in range(epoch + 1 if by_epoch else 1):
        runner.epoch = current
        for hook in hooks:
            hook.before_train_epoch(runner)
            runner.train_dataloader = runner.train_loop.dataloader
    return runner.train_dataloader
