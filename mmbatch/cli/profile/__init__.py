"""``mmbatch profile``: where the time of a run goes, as it is and with the recipe in either place."""

from __future__ import annotations

import copy
import functools
import os
import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.utils.dl_utils import set_multi_processing
from rich.console import Console
from rich.progress import Progress, TaskID
from torch import nn

from ..._errors import InputError
from ..._versions import zip_strict
from ...config import apply_edits, build_preprocessor, label
from ...convert import Conversion, Options, convert
from .._arguments import add_config_arguments, read_config
from .._convert import add_conversion_arguments, conversion_options
from ._data import Feed, Timing, summarise
from ._model import build_model, time_model
from ._rest import CacheTrial, Validation, time_validation, try_cache
from ._summary import Machine, advice, cache_advice, run_table, table

__all__: list[str] = []

_TURNS = 4


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        '--seconds', type=float, default=45, help='how long to measure, besides loading the annotations (default: 45)'
    )
    add_conversion_arguments(parser, 'compare both')


def _copy_with(cfg: Config, conversion: Conversion) -> Config:
    converted = copy.deepcopy(cfg)
    apply_edits(converted, conversion.edits)
    return converted


def _converted(cfg: Config, options: Options, both: bool) -> tuple[dict[str, Config], list[str]]:
    """A converted copy of ``cfg`` for each placement that differs, and why there are not two."""
    places = [options]
    if both:
        places.append(Options('device', options.keep, options.keep_pipeline, trust_hook=options.trust_hook))
    copies: dict[str, Config] = {}
    remarks = []
    for place in places:
        try:
            conversion = convert(cfg, place)
        except InputError as reason:
            remarks.append(f'--to {place.to} cannot convert the config: {reason}')
            continue
        if not conversion.edits:
            return {}, ['The config is converted already. To compare, profile the one that it inherits from.']
        if copies and not conversion.replaced:
            remarks.append('No step can move to the device.')
        else:
            copies[place.to] = _copy_with(cfg, conversion)
    return copies, remarks


def _check(cfg: Config, name: str) -> None:
    for key in ('model', 'train_dataloader', 'optim_wrapper'):
        if not cfg.get(key):
            raise InputError(f'{name} sets no {key}, so there is no training to time.')
    if label(cfg.optim_wrapper).endswith('AmpOptimWrapper') and get_device() in ('cpu', 'mps'):
        raise InputError(
            f'{name} trains in mixed precision, which mmengine cannot do on {get_device()}. Profile on the '
            "machine that you train on, or set optim_wrapper.type='OptimWrapper' and remove its loss_scale."
        )


def _set_up_as_a_runner(cfg: Config) -> None:
    environment = cfg.get('env_cfg') or {}
    set_multi_processing(**environment.get('mp_cfg', {}))  # OpenCV's threads change every figure.
    torch.backends.cudnn.benchmark = bool(environment.get('cudnn_benchmark'))
    MMLogger.get_current_instance().setLevel('ERROR')  # Initialising a model logs every weight.
    MessageHub.get_current_instance().update_info_dict({'iter': 0, 'epoch': 0})


class _Side(NamedTuple):
    """One column of the tables."""

    cfg: Config
    feed: Feed
    preprocessor: nn.Module


def _time_batches(sides: list[_Side], seconds: float, bar: Progress) -> list[Timing]:
    """The sides take turns, so that a slow spell of the machine hits all."""
    task = bar.add_task('data', total=_TURNS * len(sides))
    results: list[list[Any]] = [[] for _ in sides]
    with ExitStack() as stack:
        runs = [side.feed.turns(side.preprocessor, seconds / (_TURNS + 1)) for side in sides]
        for turns in runs:
            stack.callback(turns.close)
        for _ in range(_TURNS):
            for turns, done in zip_strict(runs, results):
                done.append(next(turns))
                bar.update(task, advance=1, refresh=True)
    return [summarise(done) for done in results]


def _time_validations(sides: list[_Side], remarks: list[str]) -> list[Validation]:
    if not sides[0].cfg.get('val_dataloader'):
        return []
    try:
        return [time_validation(side.cfg, side.preprocessor) for side in sides]
    except Exception as error:  # What was measured of training is still worth showing.
        remarks.append(f'Validation is left out, as it fails: {type(error).__name__}: {error}')
        return []


def _try_caches(cfg: Config, options: Options, datasets: dict[str, Any]) -> dict[str, CacheTrial]:
    """``datasets`` are the built ones, by their split."""
    trials = {}
    with tempfile.TemporaryDirectory() as folder:
        cached = _copy_with(cfg, convert(cfg, options._replace(to='workers', cache=folder)))
        for split, dataset in datasets.items():
            trial = try_cache(cached[f'{split}_dataloader'].dataset, dataset, Path(folder, split))
            if trial is not None:
                trials[split] = trial
    return trials


def run(args: Namespace) -> None:
    if not args.seconds > 0:
        raise InputError(f'--seconds must be positive, but is {args.seconds}.')
    cfg = read_config(args)
    _check(cfg, args.config)
    _set_up_as_a_runner(cfg)
    options = conversion_options(args)
    converted, remarks = _converted(cfg, options, both=args.to is None)
    titles = ['stock', *converted] if converted else ['as it is']
    seconds = args.seconds / (len(titles) + 1)

    # Without auto_refresh, since a thread that prints could hold a lock while a worker is forked.
    bar = Progress(console=Console(stderr=True), auto_refresh=False)
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')), bar:
        task = bar.add_task('model', total=1)
        feed = Feed(cfg)
        model = build_model(cfg)
        device = model.data_preprocessor.device
        model_time = time_model(model, cfg, feed, seconds, lambda done: bar.update(task, completed=done, refresh=True))
        sides = [_Side(cfg, feed, model.data_preprocessor)]
        sides += [_Side(each, Feed(each), build_preprocessor(each).to(device)) for each in converted.values()]
        timings = _time_batches(sides, seconds, bar)
        validations = _time_validations(sides, remarks)
        trials = {}
        if 'workers' in converted and not options.cache:
            datasets = {'train': feed.dataset}
            if validations:
                datasets['val'] = validations[0].dataset
            trials = _try_caches(cfg, options, datasets)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count() or 1
    machine = Machine(cfg.train_dataloader.get('num_workers', 0), cores, model_time.seconds)
    counts = ', '.join(str(timing.batches) for timing in timings)
    lines = [
        f'Means of {counts} batches of {feed.batch_size}, from the first epoch. The estimates are for '
        f'{machine.workers} workers, {machine.cores} cores and the model on {device.type}.'
    ]
    if converted:
        lines.append('A step that shows as - counts under Fused or preprocess.')
    if model_time.images < feed.batch_size:
        lines.append(f'To save time, the model was measured on {model_time.images} images and scaled.')
    lines += [*remarks, '', advice(timings, machine, titles[1:])]
    if trials:
        workers = titles.index('workers')
        validation = validations[workers].seconds if validations else None
        lines.append(cache_advice(timings[workers], machine, feed.batch_size, validation, trials))
    rates = [feed.batch_size / machine.iteration(timing) for timing in timings]
    overview = run_table(titles, rates, [side.feed.start_up for side in sides], validations)
    console = Console(highlight=False, markup=False)
    console.print(table(timings, titles, machine), overview, *lines, sep='\n')
