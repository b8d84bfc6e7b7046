"""``mmbatch profile``: where the time of a training step goes, before and after ``mmbatch convert``."""

import copy
import functools
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.utils.dl_utils import set_multi_processing
from rich.console import Console
from rich.progress import Progress, TaskID

from ..._errors import InputError
from ...config import apply_edits, build_preprocessor, label, load_config
from ...convert import convert
from .._arguments import add_config_arguments
from ._data import Feed
from ._model import build_model, time_step
from ._summary import Machine, advice, table

__all__: list[str] = []


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        '--seconds', type=float, default=45, help='how long to measure, besides loading the annotations (default: 45)'
    )


def _converted(cfg: Config) -> tuple[Config | None, str]:
    """A converted copy of ``cfg``, or why there is none."""
    try:
        edits = convert(cfg).edits
    except InputError as reason:
        return None, f'The config cannot be converted: {reason}'
    if not edits:
        return None, 'The config is converted already. To compare, profile the one that it inherits from.'
    fast = copy.deepcopy(cfg)
    apply_edits(fast, edits)
    return fast, ''


def run(args: Namespace) -> None:
    if not args.seconds > 0:
        raise InputError(f'--seconds must be positive, but is {args.seconds}.')
    cfg = load_config(args.config, args.cfg_options)
    for key in ('model', 'train_dataloader', 'optim_wrapper'):
        if not cfg.get(key):
            raise InputError(f'{args.config} sets no {key}, so there is no training to time.')
    if label(cfg.optim_wrapper).endswith('AmpOptimWrapper') and get_device() in ('cpu', 'mps'):
        raise InputError(
            f'{args.config} trains in mixed precision, which mmengine cannot do on {get_device()}. Profile on the '
            "machine that you train on, or set optim_wrapper.type='OptimWrapper' and remove its loss_scale."
        )
    environment = cfg.get('env_cfg') or {}  # As a Runner applies it: OpenCV's threads change every figure.
    set_multi_processing(**environment.get('mp_cfg', {}))
    torch.backends.cudnn.benchmark = bool(environment.get('cudnn_benchmark'))
    MMLogger.get_current_instance().setLevel('ERROR')  # Initialising a model logs every weight.
    MessageHub.get_current_instance().update_info_dict({'iter': 0, 'epoch': 0})
    fast, remark = _converted(cfg)
    titles = ['stock', 'converted'] if fast else ['as it is']
    seconds = args.seconds / (len(titles) + 1)

    # Without auto_refresh, since a thread that draws could hold a lock while the worker is forked.
    bar = Progress(console=Console(stderr=True), auto_refresh=False)
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')), bar:
        tasks = [bar.add_task(name, total=1) for name in (titles[0], 'model', *titles[1:])]

        def show(task: TaskID, done: float) -> None:
            bar.update(task, completed=done, refresh=True)

        shows: list[Callable[[float], None]] = [functools.partial(show, task) for task in tasks]
        feed, model = Feed(cfg), build_model(cfg)
        device = model.data_preprocessor.device
        timings = [feed.measure(model.data_preprocessor, seconds, shows[0])]
        step = time_step(model, cfg, feed, seconds, shows[1])
        if fast:
            timings.append(Feed(fast).measure(build_preprocessor(fast).to(device), seconds, shows[2]))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count() or 1
    machine = Machine(cfg.train_dataloader.get('num_workers', 0), cores, step.seconds)
    lines = [
        f'Means of {" and ".join(str(t.batches) for t in timings)} batches of {feed.batch_size}, from the first epoch. '
        f'The estimate is for {machine.workers} workers, {machine.cores} cores and the model on {device.type}.',
        'Steps that moved show as -, and count under preprocess.' if fast else remark,
    ]
    if step.images < feed.batch_size:
        lines.append(f'To save time, the model step was measured on {step.images} images and scaled.')
    console = Console(highlight=False, markup=False)
    console.print(table(timings, titles, machine), *lines, '', advice(timings, machine), sep='\n')
