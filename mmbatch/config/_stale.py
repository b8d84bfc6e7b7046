"""Tell which file to convert again, when one that ``mmbatch convert`` wrote no longer loads."""

import ast
import os
import traceback
from pathlib import Path

WRITTEN_BY_CONVERT = '# Written by mmbatch convert.'


def _base(path: Path, module: ast.Module) -> str:
    if isinstance(first := module.body[0], ast.Assign):
        name = ast.literal_eval(first.value)
        return name if '::' in name else os.path.normpath(path.parent / name)
    *_, line = (node for node in ast.walk(module) if isinstance(node, ast.ImportFrom))
    file = '../' * (line.level - 1) + str(line.module).replace('.', '/') + '.py'
    return os.path.normpath(path.parent / file) if line.level else file


def explain_stale(error: BaseException) -> str | None:
    """Return what to do if ``error`` comes from such a file's check of its base, be it by a missing setting."""
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if not path.is_file() or not (text := path.read_bytes()).startswith(WRITTEN_BY_CONVERT.encode()):
            continue
        module = ast.parse(text)
        for node in module.body:
            match node:
                case ast.If(body=[ast.Raise(exc=ast.Call(args=[ast.Constant(value=str(advice))])) as last]) if (
                    node.lineno <= (frame.lineno or 0) <= last.lineno
                ):
                    return f'{path} is out of date. {advice} The base config is {_base(path, module)}.'
    return None
