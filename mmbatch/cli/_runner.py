"""What ``train`` and ``test`` share: from the command line to a Runner."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence

from mmengine.config import Config
from mmengine.model import is_model_wrapper
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from .._utils import InputError
from ..config.convert import use_our_metric
from ..engine import FOLDER_RUNNER, prepare_cpu_ranks, prepare_test, prepare_training, without_saving_config
from ..ops import fit_predicted_masks
from ._arguments import read_config, work_dir_of
from ._checks import check_collate


def _launcher(args: Namespace) -> str:
    """Return the launcher on the command line. A config that a run on several GPUs saved must still serve on one."""
    if args.launcher != 'none':
        return args.launcher
    return (args.cfg_options or {}).get('launcher') or 'none'


def configure(args: Namespace, checkpoint: str | None = None) -> Config:
    """Return the config that the arguments describe."""
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    cfg = read_config(args, checkpoint)
    use_our_metric(cfg)
    cfg.launcher = _launcher(args)
    cfg.work_dir = args.work_dir or work_dir_of(args, cfg)
    return cfg


def build_runner(cfg: Config, splits: Sequence[str]) -> Runner:
    """Build the Runner, and check that its model can take the batches of ``splits`` ('train', 'val', 'test')."""
    for key in ('model', f'{splits[0]}_dataloader'):
        if not cfg.get(key):
            raise InputError(f'{cfg.filename} sets no {key}.')
    for split in splits:
        # A base from a package adds _scope_, which the Runner hands to the collate, and yolov5_collate refuses.
        collate = (cfg.get(f'{split}_dataloader') or {}).get('collate_fn')
        if isinstance(collate, dict):
            collate.pop('_scope_', None)
    prepare_cpu_ranks(cfg)
    if cfg.get('runner_type') == FOLDER_RUNNER:  # It does for mmdet's scripts what follows here.
        cfg.pop('runner_type')
    with without_saving_config():
        runner = RUNNERS.build(cfg) if 'runner_type' in cfg else Runner.from_cfg(cfg)
    model = runner.model.module if is_model_wrapper(runner.model) else runner.model
    model.register_forward_hook(fit_predicted_masks)
    if splits[0] == 'train':
        prepare_training(runner)
    else:
        prepare_test(runner)
    for split in splits:
        check_collate(cfg, runner.model, split)
    return runner
