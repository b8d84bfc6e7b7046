"""From the times of the stages to a table, the time of an iteration, and advice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from ._data import COLLATE, SEND, Timing

_WORTHWHILE = 1.05


class Machine(NamedTuple):
    workers: int
    cores: int
    model: float
    """Seconds for the model's step."""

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
    add('model step', [machine.model for _ in timings], 'bold')
    result.add_section()
    add('one iteration, estimated', [machine.iteration(timing) for timing in timings], 'bold')
    add('  give or take', [machine.iteration(timing, -1) - machine.iteration(timing) for timing in timings])
    return result


def advice(timings: Sequence[Timing], machine: Machine, places: Sequence[str] = ('device',)) -> str:
    """What the times mean for a user who has the first config. The others are converted, for ``places``."""
    stock, *converted = timings
    best, place = (converted[0], places[0]) if converted else (stock, '')
    if converted[1:] and machine.beats(converted[1], best):  # Otherwise the default is as good.
        best, place = converted[1], places[1]
    before, after = machine.iteration(stock), machine.iteration(best)
    share = f'its step takes {machine.model / before:.0%} of an iteration'
    slower = f' With --to {place}, an iteration takes {after / before:.2f} times as long.' * machine.beats(stock, best)
    if before < machine.model * _WORTHWHILE:
        return f'The model is the bottleneck: {share}. There is nothing to gain from mmbatch on this machine.{slower}'
    if slower:
        return f'{slower.lstrip()} Keep your pipeline: --keep-pipeline takes only the collate and the preprocessor.'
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
