"""A conversion as text: the config that inherits from the user's, and the report."""

from __future__ import annotations

import keyword
import math
import os
import sys
import textwrap
from pathlib import Path
from typing import Any

from ..._utils import InputError, KeyPath, remove_prefix, remove_suffix, zip_strict
from .._edits import value_at
from .._load import WRITTEN_BY_CONVERT
from ._result import Conversion, Options, Row

_WIDTH = 120
_MODULUS = 999_983


class _Code(str):
    """Text that is written as it is."""


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and key.isidentifier() and key.isascii() and not keyword.iskeyword(key)


def _literal(value: Any, indent: int = 0, used: int = 0, width: float = _WIDTH) -> str:
    """``value`` as code that starts at column ``used``: on one line if it fits, and else with one item a line."""
    if isinstance(value, _Code):
        return value
    if isinstance(value, str):
        return repr(value).replace('{{', r'\x7b\x7b')  # mmengine fills in templates before it parses the file.
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, dict) and all(map(_is_name, value)):
        brackets = ('dict(', ')')
        items = [(f'{key}=', item) for key, item in value.items()]
    elif isinstance(value, dict):
        brackets = ('{', '}')
        items = [(f'{_literal(key)}: ', item) for key, item in value.items()]
    elif isinstance(value, (list, tuple)):
        brackets = ('[', ']') if isinstance(value, list) else ('(', ')')
        items = [('', item) for item in value]
    else:
        return repr(value)
    opening, closing = brackets
    inside = ', '.join(key + _literal(item, width=math.inf) for key, item in items)
    if isinstance(value, tuple) and len(value) == 1:
        inside += ','
    line = opening + inside + closing
    if used + len(line) < width:
        return line
    inner = indent + 4
    rows = [f'{key}{_literal(item, inner, inner + len(key))},' for key, item in items]
    if not any(isinstance(item, (dict, list)) or key for key, item in items):
        rows = _filled(rows, _WIDTH - inner)
    return '\n'.join([opening, *(' ' * inner + row for row in rows), ' ' * indent + closing])


def assignment(target: str, value: Any) -> str:
    """The statement that gives ``target`` that value."""
    return f'{target} = {_literal(value, 0, len(target) + 2)}'


def _filled(items: list[str], width: int) -> list[str]:
    """Put as many items on each line as fit."""
    rows: list[str] = []
    for item in items:
        if rows and len(rows[-1]) + len(item) < width:
            rows[-1] += f' {item}'
        else:
            rows.append(item)
    return rows


def spell(key_path: KeyPath) -> str:
    """``key_path`` as it is written in a config."""
    return remove_prefix(''.join(f'.{key}' if _is_name(key) else f'[{_literal(key)}]' for key in key_path), '.')


def _sliced(target: str, part: slice) -> str:
    """The code for that part of the list ``target``."""
    start = '' if part.start is None else part.start
    stop = '' if part.stop is None else part.stop
    return remove_suffix(f'{target}[{start}:{stop}]', '[:]')


def inherit(base: str) -> str:
    """The line that makes a config inherit from ``base``, a path or ``package::path``."""
    return f'_base_ = {_literal(base)}'


def inherit_file(source: Path, folder: Path, lazy: bool) -> str:
    """The lines that make a config in ``folder`` inherit from the file ``source``, whatever the working folder."""
    source = source.parent.resolve() / source.name
    on_one_drive = source.drive.lower() == folder.resolve().drive.lower()  # On Windows, no '..' leads to another.
    relative = Path(os.path.relpath(source, folder.resolve())) if on_one_drive else source
    if lazy:
        return _import_file(source, relative)
    levels = relative.parts.count('..')
    # mmengine takes '..' literally, which goes astray behind a link to a folder.
    goes_astray = folder.resolve() != Path(os.path.abspath(folder))
    passes_the_root = levels == len(folder.resolve().parents)
    path = source if levels and (goes_astray or passes_the_root) else relative
    return inherit(path.as_posix())


def _import_file(source: Path, relative: Path) -> str:
    """Import an installed config by its package, and any other relatively."""
    levels = relative.parts.count('..')
    choices = []
    for root in map(Path, reversed(sys.path)):
        if root.name in ('site-packages', 'dist-packages') and root in source.parents:
            choices.append(('', source.relative_to(root).with_suffix('').parts))
    if not relative.is_absolute():
        choices.append(('.' * (levels + 1), relative.with_suffix('').parts[levels:]))
    for dots, parts in choices:
        if all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
            return (
                'from mmengine.config import read_base\n\n'
                f'with read_base():\n    from {dots}{".".join(parts)} import *\n\n'
                "__import__('mmbatch')  # Lazy configs skip custom_imports."
            )
    raise InputError(
        f'a lazy config inherits by import, and {relative} is no module path. Rename it, write the new config beside '
        'it, or use mmbatch train --fast.'
    )


def _read(key_path: KeyPath, settings: dict[str, Any], prefix: str) -> tuple[str, Any]:
    """The code that reads a setting, which may be absent now or later, and what that gives now."""
    holder = value_at(settings, key_path[:-1])
    key = key_path[-1]
    code = remove_suffix(prefix + spell(key_path[:-1]), '.') or 'globals()'
    if isinstance(key, slice):
        return _sliced(code, key), holder[key]
    return f'{code}.get({_literal(key)})', holder.get(key)


def stale_message(base: str, options: Options) -> str:
    flags = ' '.join(['--force', *options.flags()])
    return f'The recipe in the base config, {base}, has changed. Run mmbatch convert {flags} on it.'


def config_text(header: str, stale: str, settings: dict[str, Any], conversion: Conversion, lazy: bool) -> str:
    """The config that starts with ``header``, which gives it ``settings``, and then makes the edits."""
    prefix = '' if lazy else '_base_.'
    codes, values = zip_strict(*(_read(key_path, settings, prefix) for key_path in conversion.inputs))
    checksum = int.from_bytes(repr(list(values)).encode(), 'big') % _MODULUS
    lines = [
        WRITTEN_BY_CONVERT,
        header,
        '',
        '# The edits below were made for these settings, and would undo a later change to them.',
        'if int.from_bytes(repr([',
        *(f'    {code},' for code in codes),
        f"]).encode(), 'big') % {_MODULUS} != {checksum}:",
        f'    raise ValueError({_literal(stale)})',
        '',
    ]
    for key_path, value in conversion.edits:
        target = prefix + spell(key_path)
        if isinstance(value, list):
            value = [_Code(f'*{_sliced(target, item)}') if isinstance(item, slice) else item for item in value]
        lines.append(assignment(target, value))
    return '\n'.join(lines) + '\n'


def _wrapped(text: str, lead: str) -> str:
    """Paths and flags stay in one piece, so that they can be copied."""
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
