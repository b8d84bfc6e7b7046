"""Tell what a conversion moved, what it left, and why."""

from __future__ import annotations

import textwrap

from ._result import Conversion, Row
from ._source import spell

_WIDTH = 120


def _wrapped(text: str, lead: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=' ' * len(lead)) or lead.rstrip()


def report(conversion: Conversion) -> str:
    if not conversion.edits:
        return '\n'.join(['Nothing is left to convert.', *conversion.changes])
    lines = [_wrapped(change, '') for change in conversion.changes]
    alike: dict[tuple[tuple[Row, ...], str], list[str]] = {}
    for table in conversion.tables:
        alike.setdefault((table.rows, table.when), []).append(spell(table.address))
    for (rows, when), places in alike.items():
        lines += ['', places[0] + (f' and {len(places) - 1} more' if places[1:] else '') + (when and f', {when}')]
        width = max((len(row.step) for row in rows), default=0)
        lines += [_wrapped(detail, f'  {fate:8} {name:{width}}  ') for fate, name, detail in rows]
    if conversion.notes:
        lines += ['', 'Good to know', *(_wrapped(note, '  - ') for note in conversion.notes)]
    return '\n'.join(lines)
