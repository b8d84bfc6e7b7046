"""Tell what a conversion moved, what it left, and why."""

import textwrap
from collections.abc import Iterator

from ..config import label
from ._conversion import Conversion
from ._moved_steps import Cut
from ._source import spell

_WIDTH = 120


def _rows(cut: Cut) -> Iterator[tuple[str, str, str]]:
    pipeline, running = cut.pipeline, cut.running
    if pipeline.wrapped is not None:
        yield 'stays', 'the wrapped dataset', 'it supplies the images to mix'
    for index, (step, (twin, reason)) in enumerate(zip(pipeline.steps, cut.verdicts, strict=False)):
        yield 'moves' if twin else 'stays', label(step), reason if twin is None or index in running else 'turned off'
    for last in pipeline.steps[-1:]:
        if (packer := cut.packer) is None or packer == last:
            yield 'stays', label(last), ''
            continue
        detail = f'for {packer["type"]}, which skips a copy'
        if packer.get('meta_keys') != last.get('meta_keys'):
            detail += '; the meta_keys that moved steps supply now come from their twins'
        yield 'swapped', label(last), detail


def _wrapped(text: str, lead: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=' ' * len(lead)) or lead.rstrip()


def report(conversion: Conversion) -> str:
    if not conversion.edits:
        return '\n'.join(['Nothing is left to convert.', *conversion.changes])
    lines = [_wrapped(change, '') for change in conversion.changes]
    for phase, cuts in conversion.cuts:
        alike: dict[tuple[tuple[str, str, str], ...], list[str]] = {}
        for cut in cuts:
            alike.setdefault(tuple(_rows(cut)), []).append(spell(cut.pipeline.address))
        for rows, places in alike.items():
            when = f', from epoch {phase.begin} (counted from 0)' if len(conversion.cuts) > 1 else ''
            lines += ['', places[0] + (f' and {len(places) - 1} more' if places[1:] else '') + when]
            width = max((len(name) for _, name, _ in rows), default=0)
            lines += [_wrapped(detail, f'  {fate:8} {name:{width}}  ') for fate, name, detail in rows]
    if conversion.notes:
        lines += ['', 'Good to know', *(_wrapped(note, '  - ') for note in conversion.notes)]
    return '\n'.join(lines)
