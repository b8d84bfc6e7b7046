"""From the times of the stages to a table, the time of an iteration, and advice."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from ..._versions import zip_strict
from ...convert import Options
from ._data import COLLATE, SEND, Timing
from ._rest import CacheTrial, Validation

_WORTHWHILE = 1.05


class Machine(NamedTuple):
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
    """``rates`` are images a second, and ``start_ups`` seconds. Both are of training."""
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
    """What the times mean for a user who has the first config. The others are converted, for ``places``."""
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
    timing: Timing, machine: Machine, batch_size: int, validation: float | None, trials: Mapping[str, CacheTrial]
) -> str:
    """Whether ``--cache`` would pay on top of ``--fast``, which has ``timing``, and ``validation`` seconds an image."""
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
    disk = f'It would take about {gigabytes:.2f} GB of disk'
    if gigabytes > Options().cache_size:
        disk += f', so add --cache-size {math.ceil(gigabytes * 1.1)}'
    if not gains:
        return f'--cache would not pay here. {disk}.'
    return f'--cache FOLDER would pay: from the second pass on, {" and ".join(gains)}. {disk}.'
