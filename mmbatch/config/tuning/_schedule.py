"""``--epochs``: move a config's whole schedule to another length."""

from __future__ import annotations

import io
import logging
import math
import os
import re
from contextlib import redirect_stdout
from typing import Any

from mmengine.config import Config
from mmengine.registry import HOOKS, PARAM_SCHEDULERS, DefaultScope

from ..._utils import InputError, KeyPath, datasets_in, plain_copy
from .._build import build_loader, loader_settings
from .._edits import value_at
from ._parts import TRAINING, Changes, Part, largest_number

_WARM_UP_SHARE = 10  # A warm-up takes at most one in so many iterations.
_SCHEDULERS = (
    r'(Constant|Linear|Step|MultiStep|Exponential|CosineAnnealing|CosineRestart|Poly|OneCycle|ReduceOnPlateau'
    r'|QuadraticWarmup)(ParamScheduler|LR|Momentum)'
)
_DURATIONS = ('T_max', 'step_size', 'total_steps', 'periods')
# The arguments of hooks that name a point in the run.
_EPOCHS = ('switch_epoch', 'stop_epoch', 'begin_epoch', 'max_epochs', 'total_epochs')
_ITERATIONS = ('begin_iter',)
_MAY_BE_A_TIME = re.compile(r'(.*_)?(epochs?|iters?|iterations?|milestones?|schedule|warmup)(_.*)?')
_NO_TIME = ('priority', 'interval')
_EMA_MOMENTUM = 0.0002  # mmengine's default.
_WORLD_SIZES = ('WORLD_SIZE', 'SLURM_STEP_NUM_TASKS', 'OMPI_COMM_WORLD_SIZE')


def rank_count() -> int:
    """Return the number of ranks that a launcher has started. They needn't have joined yet."""
    return next((int(os.environ[name]) for name in _WORLD_SIZES if name in os.environ), 1)


def epoch_length(cfg: Config) -> int | None:
    """Return the number of iterations in an epoch, or None if the training set's files are absent. It edits ``cfg``."""
    if 'coco_folder' in cfg:
        from ..data import expand_coco_folder

        cfg.update(val_dataloader=None, test_dataloader=None)
        expand_coco_folder(cfg)
    loader = loader_settings(cfg)
    loader.pop('collate_fn', None)
    for dataset in datasets_in(loader['dataset']):
        if 'pipeline' in dataset:
            dataset['pipeline'] = []
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # The run reads the same files, and reports on them.
    try:
        with DefaultScope.overwrite_default_scope(cfg.get('default_scope')), redirect_stdout(io.StringIO()):
            batches = len(build_loader(Config(dict(train_dataloader=loader))))
    except FileNotFoundError:
        return None
    finally:
        logging.disable(level)
    return math.ceil(batches / rank_count())


class Schedule:
    """Moves the points of a run in proportion, so that it takes ``epochs`` epochs of ``epoch_length`` iterations.

    ``epoch_length`` is 0 if it is unknown.
    """

    def __init__(self, changes: Changes, epochs: int, epoch_length: int) -> None:
        loop = changes.settings['train_cfg']
        self._changes = changes
        self._epochs = epochs
        self._epoch_length = epoch_length
        self._by_epoch = loop.get('max_epochs') is not None
        self._key = 'max_epochs' if self._by_epoch else 'max_iters'
        self._old = int(loop[self._key])
        self._new = epochs if self._by_epoch else epochs * epoch_length
        self._longest_warm_up = epochs * epoch_length // _WARM_UP_SHARE

    def move(self) -> None:
        changes = self._changes
        self._move_loop()
        self._move_schedulers()
        for hook in changes.parts(['default_hooks', 'custom_hooks'], HOOKS):
            self._move_hook(hook)
        for step in changes.steps(*TRAINING):
            self._move_step(step)
        for key_path, value in changes.in_model(r'.*(epochs?|warmup_iters)'):
            if key_path[-1] == 'initial_epoch':  # YOLOv6 and PP-YOLOE begin with another assigner.
                self._move(key_path, value, by_epoch=True)
            elif key_path[-1] == 'warmup_iters':
                changes.set(key_path, min(value, max(self._longest_warm_up, 1)) if self._epoch_length else value)
            else:
                self._note_unknown(key_path, value)
        if self._key in changes.settings:
            changes.settings[self._key] = self._new

    def _point(self, old: float) -> Any:
        """Return where a point of the old run lies in the new one. What began before the end still does."""
        if old <= 0 or self._old == self._new:
            return old
        return max(int(old * self._new // self._old), 1)

    def _interval(self, old: int) -> int:
        """Return an interval of whole epochs, and never a longer one."""
        epoch = 1 if self._by_epoch else self._epoch_length
        return old if self._old == self._new else min(old, max(self._point(old) // epoch, 1) * epoch)

    def _move(self, key_path: KeyPath, value: Any, by_epoch: bool) -> None:
        if by_epoch != self._by_epoch:  # The length of the old run is unknown in that unit.
            self._note_unknown(key_path, value)
        elif value:
            self._changes.set(key_path, self._point(value), value)

    def _note_unknown(self, key_path: KeyPath, value: Any) -> None:
        if self._old != self._new and largest_number(value):
            self._changes.note_unknown(key_path, value)

    def _move_loop(self) -> None:
        changes = self._changes
        loop = changes.settings['train_cfg']
        changes.require(('train_cfg', self._key), self._new)
        changes.set(('train_cfg', self._key), self._new)
        interval = loop.get('val_interval', 1 if self._by_epoch else 1000)
        changes.set(('train_cfg', 'val_interval'), self._interval(interval), interval)
        if loop.get('val_begin', 1) > 1:
            self._move(('train_cfg', 'val_begin'), loop['val_begin'], self._by_epoch)
        if loop.get('dynamic_intervals'):
            intervals = [(self._point(point), self._interval(each)) for point, each in loop['dynamic_intervals']]
            changes.set(('train_cfg', 'dynamic_intervals'), intervals)
        for key, value in loop.items():
            if key != self._key and _MAY_BE_A_TIME.fullmatch(key):
                self._note_unknown(('train_cfg', key), value)

    def _move_schedulers(self) -> None:
        schedulers = list(self._changes.parts(['param_scheduler'], PARAM_SCHEDULERS))
        warm_ups = [each for each in schedulers if self._is_warm_up(each)]
        ends = {(_counts_epochs(each), each.arguments['end']): self._shorten(each) for each in warm_ups}
        for scheduler in schedulers:
            if not scheduler.is_stock or not scheduler.is_a(_SCHEDULERS):
                for name, value in scheduler.arguments.items():
                    is_mmengines_default = name in ('end', 'last_step') and name not in scheduler.config
                    if (largest_number(value) > 1 or name in ('begin', 'end')) and not is_mmengines_default:
                        self._note_unknown((*scheduler.key_path, name), value)
            elif scheduler not in warm_ups:
                self._move_scheduler(scheduler, ends)
        # A single iteration of warm-up would leave the rate at its start for good.
        for each in reversed(warm_ups if self._epoch_length and self._longest_warm_up < 2 else []):
            if not self._changes.is_given((*each.key_path, 'end')):
                self._changes.say(f'{each.name}: removed, as the run is too short for a warm-up')
                parent = value_at(self._changes.settings, each.key_path[:-1])
                del parent[each.key_path[-1]]

    def _is_warm_up(self, scheduler: Part) -> bool:
        arguments = scheduler.arguments
        if not scheduler.is_stock or arguments.get('begin') or 'end' not in scheduler.config:
            return False
        if _counts_epochs(scheduler) == self._by_epoch and arguments['end'] >= self._old:
            return False
        if scheduler.is_a('Linear(ParamScheduler|LR|Momentum)'):
            return arguments.get('start_factor', 1 / 3) < arguments.get('end_factor', 1)
        if scheduler.is_a('Constant(ParamScheduler|LR|Momentum)'):
            return arguments.get('factor', 1 / 3) < 1
        return scheduler.is_a('QuadraticWarmup.*')

    def _shorten(self, warm_up: Part) -> float | None:
        """Let a warm-up take at most its share of the run. Return where it then ends in its former unit, if known."""
        changes = self._changes
        by_epoch = _counts_epochs(warm_up)
        end = warm_up.arguments['end']
        if changes.is_given((*warm_up.key_path, 'end')):
            return end
        if not self._epoch_length:
            share = self._epochs / _WARM_UP_SHARE
            changes.set_argument(warm_up, 'end', min(end, share) if by_epoch else share)
            changes.set_argument(warm_up, 'by_epoch', True)
            changes.set((*warm_up.key_path, 'convert_to_iter_based'), True, False)
            return warm_up.config['end'] if by_epoch else None
        unit = self._epoch_length if by_epoch else 1
        if int(end * unit) <= self._longest_warm_up:
            return end
        if self._longest_warm_up < 2:
            return 0
        changes.set_argument(warm_up, 'end', self._longest_warm_up)
        changes.set_argument(warm_up, 'by_epoch', False)
        changes.set((*warm_up.key_path, 'convert_to_iter_based'), False, False)
        return math.ceil(self._longest_warm_up / unit * 1e4) / 1e4 if by_epoch else self._longest_warm_up

    def _move_scheduler(self, scheduler: Part, warm_up_ends: dict[tuple[bool, float], float | None]) -> None:
        config = scheduler.config
        by_epoch = _counts_epochs(scheduler)
        old_begin = config.get('begin', 0)
        begin = warm_up_ends.get((by_epoch, old_begin))
        if begin is not None and not config.get('convert_to_iter_based'):
            begin = math.ceil(begin)
        if by_epoch != self._by_epoch:
            if begin is not None:
                self._changes.set_argument(scheduler, 'begin', begin)
            for name in ('end', 'milestones', *_DURATIONS, *(['begin'] if begin is None else [])):
                self._note_unknown((*scheduler.key_path, name), config.get(name))
            return

        begin = min(self._point(old_begin), self._new - 1) if begin is None else begin
        old_end = config.get('end', self._old)
        end = max(self._point(old_end), math.floor(begin) + 1)
        moved: dict[str, Any] = dict(begin=begin, end=end)
        if (begin, end) != (old_begin, old_end):
            stretch = (end - begin) / (old_end - old_begin)
            for name in _DURATIONS:
                if isinstance(config.get(name), (list, tuple)):
                    moved[name] = [math.ceil(each * stretch) for each in config[name]]
                elif config.get(name):
                    duration = round(config[name] * stretch, 4)
                    is_exact = name == 'T_max' and duration % 1
                    moved[name] = duration if is_exact else math.ceil(duration)
            # They count from the scheduler's own beginning.
            points = [self._point(old_begin + each) for each in config.get('milestones', ())]
            moved['milestones'] = [max(math.floor(each - begin), 1) for each in points]
            if scheduler.is_a('Exponential.*'):
                moved['gamma'] = config['gamma'] ** (1 / stretch)
        for name, value in moved.items():
            if name in config:
                self._changes.set_argument(scheduler, name, value)

    def _move_hook(self, hook: Part) -> None:
        changes = self._changes
        arguments = hook.arguments
        for name, value in arguments.items():
            key_path = (*hook.key_path, name)
            is_known = hook.is_stock or hook.inherits(name)
            if not largest_number(value):
                continue
            if not is_known:
                if _MAY_BE_A_TIME.fullmatch(name) or (largest_number(value) > 1 and name not in _NO_TIME):
                    self._note_unknown(key_path, value)
            elif name in _EPOCHS + _ITERATIONS:
                self._move(key_path, value, by_epoch=name in _EPOCHS)
            elif name == 'num_last_epochs' and self._by_epoch:
                continue
            elif name == 'warmup_epochs':
                changes.set_argument(hook, name, min(value, self._epochs / _WARM_UP_SHARE))
            elif name in ('warmup_mim_iter', 'warmup_min_iter'):  # The first is mmyolo's spelling.
                changes.set_argument(hook, name, min(value, max(self._longest_warm_up, 1)))
            elif hook.is_a('CheckpointHook') and arguments.get('by_epoch', True) == self._by_epoch:
                if name in ('interval', 'save_begin') and value > 0:
                    changes.set_argument(
                        hook, name, self._interval(value) if name == 'interval' else self._point(value)
                    )
            elif _MAY_BE_A_TIME.fullmatch(name) and largest_number(value) >= 1:
                self._note_unknown(key_path, value)
        if hook.is_a('EMAHook') and arguments.get('ema_type') == 'ExponentialMovingAverage' and self._longest_warm_up:
            # Unlike mmdet's average, this one has no warm-up, and would stay near the weights that it began with.
            momentum = arguments.get('momentum', _EMA_MOMENTUM)
            changes.set((*hook.key_path, 'momentum'), max(momentum, 1 / (self._longest_warm_up + 1)), momentum)
        if hook.is_a('YOLOX(Pose)?ModeSwitchHook') and self._by_epoch:
            # It switches one epoch earlier than its argument says.
            switch = self._point(self._old - 1 - arguments.get('num_last_epochs', 15))
            changes.set_argument(hook, 'num_last_epochs', self._new - 1 - switch)

    def _move_step(self, step: Part) -> None:
        for name, value in step.arguments.items():
            if step.is_a('Stage') and name in ('begin', 'end'):
                self._move((*step.key_path, name), value, step.arguments['by_epoch'])
            elif not step.is_stock and not step.inherits(name) and _MAY_BE_A_TIME.fullmatch(name):
                self._note_unknown((*step.key_path, name), value)


def _counts_epochs(scheduler: Part) -> bool:
    return bool(scheduler.arguments.get('by_epoch', True))


def set_epochs(changes: Changes, epochs: int) -> None:
    loop = changes.settings.get('train_cfg') or {}
    if not changes.settings.get('train_dataloader') or not (loop.get('max_epochs') or loop.get('max_iters')):
        raise InputError(f'{changes.flag} needs a config with a train_dataloader, and a length in its train_cfg.')
    length = epoch_length(Config(plain_copy(changes.settings)))
    if length:
        changes.say(f'{epochs * length} iterations, {length} an epoch')
    elif loop.get('max_epochs'):
        changes.say('the training set is not here to be counted, so the warm-up goes by epochs')
    else:
        raise InputError(
            f'{changes.flag} has to count the training set, as this config goes by iterations, and its files are not '
            'here. Give --data, or mend the paths in train_dataloader.dataset.'
        )
    Schedule(changes, epochs, length or 0).move()
