"""``mmbatch profile``: where the time of a run goes, as it is and with the recipe in either place."""

from __future__ import annotations

import copy
import math
import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.utils.dl_utils import set_multi_processing
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text
from torch import nn

from .._utils import InputError, type_name, zip_strict
from ..config import apply_edits, build_preprocessor
from ..config.convert import Conversion, Options, convert, turn_off_image_cache
from ..transforms import room_in_memory
from ._arguments import read_config
from ._convert import conversion_options
from ._profile_timing import (
    COLLATE,
    SEND,
    CacheTrial,
    Feed,
    Timing,
    Validation,
    build_model,
    summarise,
    time_model,
    time_validation,
    try_cache,
)

_WORTHWHILE = 1.05
_TURNS = 4


class Machine(NamedTuple):
    """What decides the length of an iteration, besides the time that the data takes."""

    workers: int
    cores: int
    model: float
    """Seconds for forward, backward and update."""

    def iteration(self, timing: Timing, luck: int = 0) -> float:
        """Estimate seconds per iteration: workers run beside the training process, as far as there are cores.

        With a ``luck`` of 1 or -1, it is the least or the most that the noise allows.
        """
        worker = sum(timing.worker.values()) - luck * timing.noise[0]
        trainer = sum(timing.trainer.values()) - luck * timing.noise[1] + self.model
        if not self.workers:
            return worker + trainer
        return max(trainer, worker / self.workers, (worker + trainer) / self.cores)

    def beats(self, one: Timing, other: Timing) -> bool:
        """Whether ``one`` is faster by enough to matter, and by more than the noise."""
        matters = self.iteration(one) * _WORTHWHILE < self.iteration(other)
        return matters and self.iteration(one, -1) < self.iteration(other, 1)


def table(timings: Sequence[Timing], titles: Sequence[str], machine: Machine) -> Table:
    result = Table('milliseconds per batch')
    for title in titles:
        result.add_column(title, justify='right')

    def add(name: str, values: Sequence[float | None], style: str = '') -> None:
        result.add_row(Text(name), *('-' if value is None else f'{value * 1e3:.1f}' for value in values), style=style)

    stages = dict.fromkeys(name for timing in timings for name in timing.worker)
    for name in sorted(stages, key=lambda name: name in (COLLATE, SEND)):
        add(f'  {name}', [timing.worker.get(name) for timing in timings])
    add('in one worker', [sum(timing.worker.values()) for timing in timings], 'bold')
    result.add_section()
    for name in timings[0].trainer:
        add(f'  {name}', [timing.trainer[name] for timing in timings])
    add('on the training thread', [sum(timing.trainer.values()) for timing in timings], 'bold')
    result.add_section()
    add('the model', [machine.model for _ in timings], 'bold')
    result.add_section()
    add('one iteration, estimated', [machine.iteration(timing) for timing in timings], 'bold')
    add('  give or take', [machine.iteration(timing, -1) - machine.iteration(timing) for timing in timings])
    return result


def run_table(
    titles: Sequence[str], rates: Sequence[float], start_ups: Sequence[float], validations: Sequence[Validation]
) -> Table:
    """Tabulate the run. ``rates`` are training's images a second, and ``start_ups`` its seconds to start."""
    rows = {'training: images a second, estimated': rates}
    if validations:
        rows['validation: images a second that one core loads'] = [1 / each.seconds for each in validations]
        start_ups = [seconds + each.start_up for seconds, each in zip_strict(start_ups, validations)]
    rows['start-up: seconds to build the datasets'] = start_ups
    result = Table('the run')
    for title in titles:
        result.add_column(title, justify='right')
    for name, values in rows.items():
        result.add_row(name, *(f'{value:.1f}' for value in values))
    return result


def advice(timings: Sequence[Timing], machine: Machine, places: Sequence[str] = ('device',)) -> str:
    """Say what the times mean for a user who has the first config. The others are converted, for ``places``."""
    stock, *converted = timings
    # The first placement is the default, so the second has to be clearly better.
    choice = 1 if len(converted) > 1 and machine.beats(converted[1], converted[0]) else 0
    best = converted[choice] if converted else stock
    place = places[choice] if converted else ''
    before = machine.iteration(stock)
    after = machine.iteration(best)
    share = f'it takes {machine.model / before:.0%} of an iteration'
    slower = f'With --to {place}, an iteration takes {after / before:.2f} times as long.'
    if before < machine.model * _WORTHWHILE:
        verdict = f'The model is the bottleneck: {share}. Training has nothing to gain from mmbatch on this machine.'
        return f'{verdict} {slower}' if machine.beats(stock, best) else verdict
    if machine.beats(stock, best):
        return f'{slower} Keep your pipeline: --keep-pipeline takes only the collate and the preprocessor.'
    if machine.beats(best, stock):
        return (
            f'Converted, training is about {before / after:.2f} times as fast here. Switch with mmbatch convert --to '
            f'{place}, or mmbatch train --fast --to {place}.'
        )
    if max(before, after) > min(before, after) * _WORTHWHILE:
        return 'The difference is within the noise of this run. Measure for longer with --seconds, on an idle machine.'
    stages = {**best.worker, **best.trainer}
    slowest = f'The slowest stage before the model is {max(stages, key=stages.__getitem__)}.'
    gain = 'Converting gains less than 5% here. ' if converted else ''
    return f'{gain}The model is not the only limit: {share}. {slowest}'


def cache_advice(
    timing: Timing,
    machine: Machine,
    batch_size: int,
    validation: float | None,
    trials: Mapping[str, CacheTrial],
    room: float,
) -> str:
    """Say what the cache adds to ``--fast``, and whether the images fit in the ``room`` that memory has, in GB.

    Without it, ``--fast`` has ``timing``, and takes ``validation`` seconds an image.
    """
    gains = []
    if 'train' in trials:
        in_worker = sum(timing.worker.values())
        cached = replace(timing, worker={'all': max(in_worker - trials['train'].saved * batch_size, 0)})
        speed_up = machine.iteration(timing) / machine.iteration(cached)
        if speed_up > _WORTHWHILE:
            gains.append(f'training would be about {speed_up:.2f} times as fast again')
    if 'val' in trials and validation is not None:
        saved = trials['val'].saved
        if saved > validation / 4:
            gains.append(f'validation would load each image about {saved * 1e3:.0f} ms sooner')
    gigabytes = sum(trial.gigabytes for trial in trials.values())
    size = f'All images take about {gigabytes:.2f} GB'
    if not gains:
        return f'The cache gains little here, and --no-cache saves its memory. {size}.'
    gain = f'With every image in the cache, from the second pass on, {" and ".join(gains)}.'
    if gigabytes <= room:
        return f'{gain} {size}, so --fast keeps them in memory, of which it may take {room:.1f} GB.'
    flags = '--cache FOLDER'
    if gigabytes > Options().cache_size:
        flags += f' --cache-size {math.ceil(gigabytes * 1.1)}'
    return f'{gain} {size}, of which --fast can keep {room / gigabytes:.0%} in memory. {flags} keeps them all.'


def _copy_with(cfg: Config, conversion: Conversion) -> Config:
    converted = copy.deepcopy(cfg)
    apply_edits(converted, conversion.edits)
    return converted


def _converted(cfg: Config, options: Options, both: bool) -> tuple[dict[str, Config], list[str]]:
    """Return a converted copy of ``cfg`` for each placement that differs, and why there are not two."""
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
    if type_name(cfg.optim_wrapper).endswith('AmpOptimWrapper') and get_device() in ('cpu', 'mps'):
        raise InputError(
            f'{name} trains in mixed precision, which mmengine cannot do on {get_device()}. Profile on the '
            "machine that you train on, or set optim_wrapper.type='OptimWrapper' and remove its loss_scale."
        )


def _set_up_as_a_runner(cfg: Config) -> None:
    environment = cfg.get('env_cfg') or {}
    set_multi_processing(**environment.get('mp_cfg', {}))  # OpenCV's threads change every timing.
    torch.backends.cudnn.benchmark = bool(environment.get('cudnn_benchmark'))
    MMLogger.get_current_instance().setLevel('ERROR')  # Initialising a model logs every weight.
    MessageHub.get_current_instance().update_info_dict({'iter': 0, 'epoch': 0})


class _Side(NamedTuple):
    """One column of the tables."""

    cfg: Config
    feed: Feed
    preprocessor: nn.Module


def _time_batches(sides: list[_Side], seconds: float, bar: Progress) -> list[Timing]:
    """Time the batches of all sides. They take turns, so that a slow spell of the machine hits all."""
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
    """Try the cache on a few images of each built dataset. Both dicts go by the split."""
    trials = {}
    cached = _copy_with(cfg, convert(cfg, options._replace(to='workers', no_cache=False)))
    for split, dataset in datasets.items():
        trial = try_cache(cached[f'{split}_dataloader'].dataset, dataset)
        if trial is not None:
            trials[split] = trial
    return trials


def run(args: Namespace) -> None:
    if not args.seconds > 0:
        raise InputError(f'--seconds must be positive, but is {args.seconds}.')
    cfg = read_config(args)
    _check(cfg, args.config)
    _set_up_as_a_runner(cfg)
    # Few images are seen twice here, so a cache would only be filled. Its gain is estimated apart.
    turn_off_image_cache(cfg)
    options = conversion_options(args)._replace(cache=None, no_cache=True)
    room = room_in_memory() / 1e9
    converted, remarks = _converted(cfg, options, both=args.to is None)
    titles = ['stock', *converted] if converted else ['as it is']
    seconds = args.seconds / (len(titles) + 1)

    # Without auto_refresh, since a thread that prints could have a lock while a worker is forked.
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
        if 'workers' in converted and not args.no_cache:
            datasets = {'train': feed.dataset}
            if validations:
                datasets['val'] = validations[0].dataset
            trials = _try_caches(cfg, options, datasets)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count() or 1
    machine = Machine(cfg.train_dataloader.get('num_workers', 0), cores, model_time.seconds)
    counts = ', '.join(str(timing.batches) for timing in timings)
    lines = [
        f'Means of {counts} batches of {feed.batch_size}, from the first epoch, with no cache. The estimates are for '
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
        lines.append(cache_advice(timings[workers], machine, feed.batch_size, validation, trials, room))
    rates = [feed.batch_size / machine.iteration(timing) for timing in timings]
    overview = run_table(titles, rates, [side.feed.start_up for side in sides], validations)
    console = Console(highlight=False, markup=False)
    console.print(table(timings, titles, machine), overview, *lines, sep='\n')
