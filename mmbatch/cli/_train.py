"""``mmbatch train``, with the flags of mmdet's training script."""

from __future__ import annotations

import os
from argparse import Namespace

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import Runner

from .._utils import InputError
from ..config import check_resumed_flags
from ..engine import MissedSwitchHook, ReseedHook, ResultsHook, newest_checkpoint, quick_start, read_checkpoint
from ._checks import check_objects, preflight
from ._console import FILE_ONLY, progress_bar, without_dumps
from ._convert import convert_if_fast
from ._runner import build_runner, configure

_RANK_VARIABLES = ('RANK', 'SLURM_PROCID', 'OMPI_COMM_WORLD_RANK')  # The ranks have not joined yet.


def _apply_flags(cfg: Config, args: Namespace) -> None:
    if args.amp:
        if get_device() in ('cpu', 'mps'):
            raise InputError(f"--amp needs a GPU: mmengine has no mixed precision on the device '{get_device()}'.")
        cfg.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')
    if args.auto_scale_lr:
        if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
            raise InputError(
                '--auto-scale-lr needs the batch size that the learning rate was chosen for: add '
                'auto_scale_lr = dict(base_batch_size=N) to the config.'
            )
        cfg.auto_scale_lr.enable = True


def _apply_resume(cfg: Config, asked: str | None) -> None:
    if asked is None or asked == 'auto':
        config_asks = cfg.get('resume') and not cfg.get('load_from')
        if not asked and not config_asks:
            return
        checkpoint = newest_checkpoint(cfg)
    else:
        checkpoint = asked
        is_best = os.path.basename(asked).startswith('best_')
        if is_best and cfg.get('param_scheduler') and 'param_schedulers' not in read_checkpoint(asked):
            raise InputError(
                f'{asked} lacks the state of the schedulers, so the learning rate would start over in the middle of '
                f'the run. Resume from the last checkpoint with --resume alone, or start anew with --weights {asked}.'
            )
    # With nothing to resume, as on the first start of a job that is restarted on failure, load_from still holds.
    if checkpoint:
        cfg.resume = True
        cfg.load_from = checkpoint
    elif not cfg.get('load_from'):
        cfg.resume = False


def _prepare(args: Namespace) -> Runner:
    cfg = configure(args)
    _apply_flags(cfg, args)
    _apply_resume(cfg, args.resume)
    check_resumed_flags(cfg)
    report = convert_if_fast(cfg, args)
    report = report and f'Converted by --fast:\n{report}'
    if report and all(os.environ.get(name, '0') == '0' for name in _RANK_VARIABLES):
        print(report, flush=True)
    runner = build_runner(cfg, ['train', 'val'])
    if report:
        runner.logger.info(report, extra=FILE_ONLY)
    preflight(runner)
    runner.register_hook(MissedSwitchHook())
    runner.register_hook(ReseedHook())
    if warning := check_objects(runner.train_dataloader.dataset):
        runner.logger.warning(warning)
    return runner


def run(args: Namespace) -> None:
    with quick_start() as hook, without_dumps():
        runner = _prepare(args)
        runner.register_hook(hook)
        results = next(each for each in runner.hooks if isinstance(each, ResultsHook))
        try:
            with progress_bar(runner):
                runner.train()
        finally:
            results.draw(runner)
        runner.logger.info(results.summary(runner))
