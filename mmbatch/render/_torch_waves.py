"""The order in which the torch renderer runs a batch's strokes: in waves, each of one kind and on one layer."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, Tuple

from ..plan import Bend, Fill, LookUp, Mix, Paint, Region, Stroke, unknown_stroke

_ORDER = Fill, Bend, Paint, LookUp, Mix  # A later kind waits while an earlier one is due, so that more of it gathers.

_Place = Tuple[int, int]
"""The number of a program, and of a job within it."""


class Job(NamedTuple):
    """A stroke of the picture ``row``, and the output pixels that it may touch."""

    row: int
    stroke: Any
    reach: Region


def waves(programs: list[list[Job]]) -> Iterator[tuple[Any, int, list[Job]]]:
    """Yield a kind of stroke, a layer, and the jobs of that kind on it that wait for no other."""
    for job in itertools.chain(*programs):
        if type(job.stroke) not in _ORDER:
            raise unknown_stroke(job.stroke)
    waits_for: dict[_Place, set[_Place]] = {}
    for program, jobs in enumerate(programs):
        for number, job in enumerate(jobs):
            earlier = [before for before in range(number) if _interferes(jobs[before].stroke, job.stroke)]
            waits_for[program, number] = {(program, before) for before in earlier}

    while waits_for:
        due: dict[tuple[int, int], list[_Place]] = defaultdict(list)  # By the rank of their kind, and their layer.
        for (program, number), awaited in waits_for.items():
            if waits_for.keys().isdisjoint(awaited):
                stroke = programs[program][number].stroke
                due[_ORDER.index(type(stroke)), stroke.layer].append((program, number))
        rank, layer = min(due)
        yield _ORDER[rank], layer, [programs[program][number] for program, number in due[rank, layer]]
        for place in due[rank, layer]:
            del waits_for[place]


def _interferes(earlier: Stroke, later: Stroke) -> bool:
    if isinstance(earlier, Bend) or isinstance(later, Bend):
        return True
    if earlier.layer > _top_layer(later) or later.layer > _top_layer(earlier):
        return False
    one = earlier.region
    other = later.region
    return one.left < other.right and other.left < one.right and one.top < other.bottom and other.top < one.bottom


def _top_layer(stroke: Stroke) -> int:
    """A mix also reads the layer above its own."""
    return stroke.layer + 1 if isinstance(stroke, Mix) else stroke.layer
