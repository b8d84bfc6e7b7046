"""Write values, and a whole converted config, as Python code."""

from __future__ import annotations

import keyword
import math
import os
import sys
from pathlib import Path
from typing import Any

from ..._utils import InputError, KeyPath, remove_prefix, remove_suffix, zip_strict
from .._edits import value_at
from .._load import WRITTEN_BY_CONVERT
from ..tuning import Tuning
from ._result import Conversion, Options

_WIDTH = 120
_MODULUS = 999_983


class Code(str):
    """Text that is written into a config as it is, without quotes."""


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and key.isidentifier() and key.isascii() and not keyword.iskeyword(key)


def _literal(value: Any, indent: int = 0, used: int = 0, width: float = _WIDTH) -> str:
    """Return ``value`` as code that starts at column ``used``: on one line if it fits, else with one item a line."""
    if isinstance(value, Code):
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
    """Return the statement that gives ``target`` that value."""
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
    """Return ``key_path`` as it is written in a config."""
    return remove_prefix(''.join(f'.{key}' if _is_name(key) else f'[{_literal(key)}]' for key in key_path), '.')


def _sliced(target: str, part: slice) -> str:
    """Return the code for a part of the list ``target``."""
    start = '' if part.start is None else part.start
    stop = '' if part.stop is None else part.stop
    return remove_suffix(f'{target}[{start}:{stop}]', '[:]')


def inherit(base: str) -> str:
    """Return the line that makes a config inherit from ``base``, a path or ``package::path``."""
    return f'_base_ = {_literal(base)}'


def inherit_file(source: Path, folder: Path, lazy: bool) -> str:
    """Return the lines that make a config in ``folder`` inherit from ``source``, whatever the working folder."""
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
    """Return the code that reads a setting, which may be absent now or later, and what that code gives now."""
    parent = value_at(settings, key_path[:-1])
    key = key_path[-1]
    code = remove_suffix(prefix + spell(key_path[:-1]), '.') or 'globals()'
    if isinstance(key, slice):
        return _sliced(code, key), parent[key]
    return f'{code}.get({_literal(key)})', parent.get(key)


def stale_message(base: str, options: Options, tuning: Tuning) -> str:
    flags = ' '.join(['--force', *options.flags(), *tuning.flags()])
    return f'The recipe in the base config, {base}, has changed. Run mmbatch convert {flags} on it.'


def config_text(header: str, stale: str, settings: dict[str, Any], conversion: Conversion, lazy: bool) -> str:
    """Return a config that inherits ``settings`` by ``header``, checks that they are unchanged, and edits them."""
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
            value = [Code(f'*{_sliced(target, item)}') if isinstance(item, slice) else item for item in value]
        lines.append(assignment(target, value))
    return '\n'.join(lines) + '\n'
