"""The report that tells a user what a conversion has changed, and why a step stays."""

from __future__ import annotations

import textwrap

from ._result import Conversion, Row
from ._text import spell

_WIDTH = 120


def _wrapped(text: str, lead: str) -> str:
    """Wrap ``text`` behind ``lead``. Paths and flags stay in one piece, so that they can be copied."""
    wrapper = textwrap.TextWrapper(_WIDTH, lead, ' ' * len(lead), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(text) or lead.rstrip()


def _heading(places: list[str], when: str) -> str:
    heading = places[0]
    if len(places) > 1:
        heading += f' and {len(places) - 1} more'
    return f'{heading}, {when}' if when else heading


def report(conversion: Conversion) -> str:
    if not conversion.edits:
        return '\n'.join(['Nothing is left to convert.', *conversion.changes])
    lines = [_wrapped(change, '') for change in conversion.changes]
    alike: dict[tuple[tuple[Row, ...], str], list[str]] = {}
    for table in conversion.tables:
        alike.setdefault((table.rows, table.when), []).append(spell(table.key_path))
    for (rows, when), places in alike.items():
        lines += ['', _heading(places, when)]
        width = max((len(row.step) for row in rows), default=0)
        lines += [_wrapped(row.remark, f'  {row.fate:8} {row.step:{width}}  ') for row in rows]
    if conversion.notes:
        lines += ['', 'Good to know']
        lines += [_wrapped(note, '  - ') for note in conversion.notes]
    return '\n'.join(lines)
