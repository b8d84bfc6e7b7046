"""``mmbatch profile``: where the time of a training step goes, as it is and with the recipe in either place."""

from __future__ import annotations

import copy
import functools
import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.utils.dl_utils import set_multi_processing
from rich.console import Console
from rich.progress import Progress, TaskID

from ..._errors import InputError
from ..._versions import zip_strict
from ...config import apply_edits, build_preprocessor, label
from ...convert import Options, convert
from .._arguments import add_config_arguments, read_config
from .._convert import add_conversion_arguments, conversion_options
from ._data import Feed, summarise
from ._model import build_model, time_step
from ._summary import Machine, advice, table

__all__: list[str] = []

_TURNS = 4


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        '--seconds', type=float, default=45, help='how long to measure, besides loading the annotations (default: 45)'
    )
    add_conversion_arguments(parser, 'compare both')


def _converted(cfg: Config, options: Options) -> tuple[dict[str, Config], str]:
    """A converted copy of ``cfg`` for each placement that differs, and why there are not two."""
    copies: dict[str, Config] = {}
    remark = ''
    for place in (
        [options]
        if options.to
        else [options._replace(to='workers'), Options('device', options.keep, options.keep_pipeline)]
    ):
        try:
            conversion = convert(cfg, place)
        except InputError as reason:
            remark = f'--to {place.to} cannot convert the config: {reason}'
            continue
        if not conversion.edits:
            return {}, 'The config is converted already. To compare, profile the one that it inherits from.'
        if copies and not conversion.replaced:
            remark = 'No step can move to the device.'
            continue
        copies[str(place.to)] = copy.deepcopy(cfg)
        apply_edits(copies[str(place.to)], conversion.edits)
    return copies, remark


def run(args: Namespace) -> None:
    if not args.seconds > 0:
        raise InputError(f'--seconds must be positive, but is {args.seconds}.')
    cfg = read_config(args)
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
    fast, remark = _converted(cfg, conversion_options(args, None))
    titles = ['stock', *fast] if fast else ['as it is']
    seconds = args.seconds / (len(titles) + 1)

    # Without auto_refresh, since a thread that draws could hold a lock while a worker is forked.
    bar = Progress(console=Console(stderr=True), auto_refresh=False)
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')), bar, ExitStack() as stack:
        model_task, data_task = bar.add_task('model', total=1), bar.add_task('data', total=_TURNS * len(titles))
        feed, model = Feed(cfg), build_model(cfg)
        device = model.data_preprocessor.device
        step = time_step(model, cfg, feed, seconds, lambda done: bar.update(model_task, completed=done, refresh=True))
        sides = [(feed, model.data_preprocessor)]
        sides += [(Feed(each), build_preprocessor(each).to(device)) for each in fast.values()]
        runs = [stack.enter_context(closing(each.turns(last, seconds / (_TURNS + 1)))) for each, last in sides]
        turns: list[list[Any]] = [[] for _ in runs]
        for run, done in list(zip_strict(runs, turns)) * _TURNS:  # A slow spell of the machine then hits all.
            done.append(next(run))
            bar.update(data_task, advance=1, refresh=True)
    timings = list(map(summarise, turns))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count() or 1
    machine = Machine(cfg.train_dataloader.get('num_workers', 0), cores, step.seconds)
    lines = [
        f'Means of {", ".join(str(t.batches) for t in timings)} batches of {feed.batch_size}, from the first epoch. '
        f'The estimate is for {machine.workers} workers, {machine.cores} cores and the model on {device.type}.',
        *['A step that shows as - counts under Fused or preprocess.'] * bool(fast),
        *[remark] * bool(remark),
    ]
    if step.images < feed.batch_size:
        lines.append(f'To save time, the model step was measured on {step.images} images and scaled.')
    console = Console(highlight=False, markup=False)
    console.print(table(timings, titles, machine), *lines, '', advice(timings, machine, titles[1:]), sep='\n')
