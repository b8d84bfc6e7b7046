"""``mmbatch train``, with the flags of mmdet's training script."""

from __future__ import annotations

from argparse import Namespace

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.runner import Runner

from .._utils import InputError
from ..config import check_resumed_flags
from ..engine import MissedSwitchHook, ReseedHook, newest_checkpoint, quick_start
from ._checks import check_objects, preflight
from ._convert import convert_if_fast
from ._runner import build_runner, configure


class _ReportHook(Hook):
    """Logs what ``--fast`` did, and a warning, right before the first iteration, where no pages of log bury them."""

    priority = 'LOWEST'

    def __init__(self, report: str | None, warning: str | None) -> None:
        self._report = report
        self._warning = warning

    def before_train(self, runner: Runner) -> None:
        if self._report:
            runner.logger.info(f'Converted by --fast:\n{self._report}')
        if self._warning:
            runner.logger.warning(self._warning)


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
    if asked in (None, 'auto'):
        config_asks = cfg.get('resume') and not cfg.get('load_from')
        if not asked and not config_asks:
            return
        checkpoint = newest_checkpoint(cfg)
    else:
        checkpoint = asked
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
    runner = build_runner(cfg, ['train', 'val'])
    preflight(runner)
    runner.register_hook(MissedSwitchHook())
    runner.register_hook(ReseedHook())
    runner.register_hook(_ReportHook(report, check_objects(runner.train_dataloader.dataset)))
    return runner


def run(args: Namespace) -> None:
    with quick_start() as hook:
        runner = _prepare(args)
        runner.register_hook(hook)
        runner.train()
