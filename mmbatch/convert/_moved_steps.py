"""Cut the pipelines in two, and join the parts that move into stages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Dict, List

from .._versions import zip_strict
from ..config import label
from ._barred import Barred
from ._declarations import MIXING
from ._options import Options
from ._packer import packer_twin
from ._pipelines import Pipeline
from ._schedule import Phase
from ._twins import Verdict, judge_step

Twins = List[Dict[str, Any]]
_FROM_WRAPPED = 'its partners come from the wrapped dataset, which is possible only if all steps before it move'
_FROM_PRE_TRANSFORM = 'its pre_transform makes other partners than the device would have'


@dataclass
class Cut:
    """A pipeline and the fate of each step before its last. The steps that move are its last."""

    pipeline: Pipeline
    verdicts: list[Verdict]
    options: Options

    @property
    def kept(self) -> int:
        """How many steps stay."""
        return sum(verdict.twin is None for verdict in self.verdicts)

    @property
    def packer(self) -> dict[str, Any] | None:
        return packer_twin(self.pipeline, [verdict.twin for verdict in self.verdicts], self.options)

    @property
    def running(self) -> dict[int, dict[str, Any]]:
        """The twins of the steps that move and aren't skipped, by their place in the pipeline."""
        return {
            index: verdict.twin
            for index, verdict in enumerate(self.verdicts)
            if verdict.twin and self.pipeline.steps[index]['type'] not in self.pipeline.skipped
        }

    @property
    def _first_of_last_run(self) -> int:
        """The place after the last step that stays."""
        staying = [index for index, verdict in enumerate(self.verdicts) if verdict.twin is None]
        return staying[-1] + 1 if staying else 0

    def keep(self, index: int, reason: str) -> None:
        """Let a step stay, and with it all before it."""
        self.verdicts[index] = Verdict(None, reason)
        self.settle()

    def settle(self) -> None:
        """Let every step stay that cannot move because of the others."""
        stayer = None
        for index, verdict in reversed(list(enumerate(self.verdicts))):
            if verdict.twin is None:
                stayer = index
            elif stayer is not None:
                reason = f'it comes before {label(self.pipeline.steps[stayer])}, which stays'
                self.verdicts[index] = Verdict(None, reason)
            elif not verdict.suits_a_run_from(self._first_of_last_run):
                as_loaded = verdict.partners[0].own_steps == 0
                self.verdicts[index] = Verdict(None, _FROM_WRAPPED if as_loaded else _FROM_PRE_TRANSFORM)
                return self.settle()  # The twins after it now begin at another step.


def _judge(pipeline: Pipeline, barred: Barred, options: Options) -> list[Verdict]:
    before_packer = range(len(pipeline.steps) - 1)
    if packer_twin(pipeline, (), options) is None:
        return [Verdict(None, 'the pipeline does not end in PackDetInputs, or you keep that') for _ in before_packer]
    return [judge_step(pipeline, index, barred, options) for index in before_packer]


def _common_end(lists: Iterable[Sequence[Any]]) -> int:
    """The length of the longest ending that all lists have."""
    length = 0
    for items in zip(*map(reversed, lists)):
        if any(item != items[0] for item in items):
            break
        length += 1
    return length


def cut_phase(phase: Phase, barred: Barred, options: Options) -> list[Cut]:
    """Cut the pipelines of ``phase`` so that all give up the same steps, since their samples share batches."""
    if len(phase.pipelines) > 1:
        barred = {**dict.fromkeys(MIXING, 'it mixes within one dataset, and its twin would mix across them'), **barred}
    cuts = [Cut(pipeline, _judge(pipeline, barred, options), options) for pipeline in phase.pipelines]
    for cut in cuts:
        cut.settle()
    shared = _common_end([list(cut.running.values()) for cut in cuts])
    for cut in cuts:
        if len(cut.running) > shared:
            cut.keep(list(cut.running)[-shared - 1], 'the concatenated datasets differ in this step')
    return cuts


def _stage(begin: int, end: int | None, twins: Twins) -> dict[str, Any]:
    stage: dict[str, Any] = {'type': 'mmbatch.Stage'}
    if begin:
        stage['begin'] = begin
    if end:
        stage['end'] = end
    return {**stage, 'transforms': twins}


def stages(moved: Sequence[tuple[int, Twins]]) -> Twins:
    """The transforms that run each list of twins from its epoch until the next one's, and never in evaluation."""
    ends = [*(begin for begin, _ in moved[1:]), None]
    spans = [(begin, end, twins) for (begin, twins), end in zip_strict(moved, ends) if begin != end]
    shared = _common_end([twins for _, _, twins in spans])
    result = [_stage(begin, end, twins[: len(twins) - shared]) for begin, end, twins in spans]
    _, _, last = spans[-1]
    result.append(_stage(0, None, last[len(last) - shared :]))
    return [stage for stage in result if stage['transforms']]
