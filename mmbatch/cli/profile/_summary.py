"""From the times of the stages to a table, the time of an iteration, and advice."""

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

    def iteration(self, timing: Timing) -> float:
        """Estimate seconds per iteration: workers run beside the training process, as far as there are cores."""
        worker, trainer = sum(timing.worker.values()), sum(timing.trainer.values()) + self.model
        if not self.workers:
            return worker + trainer
        return max(trainer, worker / self.workers, (worker + trainer) / self.cores)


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
    add('  model step', [machine.model for _ in timings])
    add('in the training process', [sum(timing.trainer.values()) + machine.model for timing in timings], 'bold')
    result.add_section()
    add('one iteration, estimated', [machine.iteration(timing) for timing in timings], 'bold')
    return result


def advice(timings: Sequence[Timing], machine: Machine) -> str:
    """What the times mean for a user who has the first config and may take the last."""
    before, after = machine.iteration(timings[0]), machine.iteration(timings[-1])
    share = f'its step takes {machine.model / before:.0%} of an iteration'
    slower = f' Converted, an iteration takes {after / before:.2f} times as long.' * (after > before * _WORTHWHILE)
    if before < machine.model * _WORTHWHILE:
        return f'The model is the bottleneck: {share}. There is nothing to gain from mmbatch on this machine.{slower}'
    if slower:
        return (
            f'The moved steps run in the training process.{slower} Keep your pipeline, and take only packed_collate '
            'and BatchPreprocessor.'
        )
    if before > after * _WORTHWHILE:
        return f'Converted, training is about {before / after:.2f} times as fast here. Switch with mmbatch convert.'
    stages = timings[-1].worker | timings[-1].trainer
    slowest = f'The slowest stage before the model is {max(stages, key=stages.__getitem__)}.'
    gain = 'Converting gains less than 5% here. ' if len(timings) > 1 else ''
    return f'{gain}The model is not the only limit: {share}. {slowest}'
