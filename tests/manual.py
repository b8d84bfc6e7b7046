"""Run the examples of a page of the manual, in order.

A ``python`` block is run, or saved if it has a ``title``. An ``sh`` block has commands, and a ``py`` block needs
what they have made.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

from mmbatch.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'^```(python|py|sh)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def examples(page):
    """Return the code of each block that is run without the commands."""
    return [code for kind, file, code in BLOCK.findall(page.read_text('utf-8')) if kind == 'python' and not file]


def commands_in(code):
    return [shlex.split(line, comments=True) for line in code.replace('\\\n', ' ').splitlines()]


def run_command(words, monkeypatch):
    """Run ``mmbatch ...`` or ``python tools/...`` in this process, and return its exit status."""
    if words[0] == 'mmbatch':
        return main(words[1:])
    monkeypatch.setattr(sys, 'argv', words[1:])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(ROOT / words[1]), run_name='__main__')
    return ended.value.code


def run_examples(page, folder, monkeypatch, shell=None):
    """Return the examples' variables. Without a ``shell`` that takes the words of a command, commands are left out."""
    text = page.read_text('utf-8')
    module = ModuleType('example')
    if 'import tv_tensors' in text:
        pytest.importorskip('torchvision.tv_tensors')
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in BLOCK.finditer(text):
        kind, file, code = block.groups()
        if file:
            Path(file).write_text(code)
            monkeypatch.setitem(sys.modules, Path(file).stem, None)  # So that the module goes after the test.
            del sys.modules[Path(file).stem]
        elif kind == 'sh':
            for words in commands_in(code) if shell else ():
                shell(words)
        elif kind == 'python' or shell:
            # The blank lines make a traceback count the lines of the page.
            exec(compile('\n' * text.count('\n', 0, block.start(3)) + code, page, 'exec'), vars(module))
    return vars(module)
