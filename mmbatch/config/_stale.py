"""Tell which file to convert again, when one that ``mmbatch convert`` wrote no longer loads."""

from __future__ import annotations

import ast
import os
import traceback
from pathlib import Path

WRITTEN_BY_CONVERT = '# Written by mmbatch convert.'


def _base(path: Path, module: ast.Module) -> str:
    """The config from which the file inherits: by ``_base_``, or in a lazy config by its last import."""
    first = module.body[0]
    if isinstance(first, ast.Assign):
        name = ast.literal_eval(first.value)
        return name if '::' in name else os.path.normpath(path.parent / name)
    line = [node for node in ast.walk(module) if isinstance(node, ast.ImportFrom)][-1]
    file = '../' * (line.level - 1) + str(line.module).replace('.', '/') + '.py'
    return os.path.normpath(path.parent / file) if line.level else file


def _advice(node: ast.stmt, line: int) -> str | None:
    """The text in ``if ...: raise Error('text')``, if ``node`` is that and covers ``line``."""
    if not isinstance(node, ast.If) or len(node.body) != 1:
        return None
    last = node.body[0]
    if not isinstance(last, ast.Raise) or not node.lineno <= line <= last.lineno:
        return None
    if not isinstance(last.exc, ast.Call) or len(last.exc.args) != 1:
        return None
    text = last.exc.args[0]
    return text.value if isinstance(text, ast.Constant) and isinstance(text.value, str) else None


def explain_stale(error: BaseException) -> str | None:
    """Return what to do if ``error`` comes from such a file's check of its base, be it by a missing setting."""
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        text = path.read_bytes() if path.is_file() else b''
        if not text.startswith(WRITTEN_BY_CONVERT.encode()):
            continue
        module = ast.parse(text)
        for node in module.body:
            advice = _advice(node, frame.lineno or 0)
            if advice is not None:
                return f'{path} is out of date. {advice} The base config is {_base(path, module)}.'
    return None
