"""Run the Python examples of a page, in order. A block with a ``title`` is saved as that file."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
from mmengine.registry import FUNCTIONS

from mmbatch.registry import MODELS

BLOCK = re.compile(r'^```python(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def run_examples(page, folder, monkeypatch):
    text, module = page.read_text('utf-8'), ModuleType('example')
    if 'tv_tensors' in text:
        pytest.importorskip('torchvision.tv_tensors')
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    # Several versions of a page define the same modules, and register the same names.
    for registry in (FUNCTIONS, MODELS):
        monkeypatch.setattr(registry, '_module_dict', dict(registry.module_dict))
    for block in BLOCK.finditer(text):
        file, code = block.groups()
        # The blank lines make a traceback count the lines of the page.
        compiled = compile('\n' * text.count('\n', 0, block.start(2)) + code, page, 'exec')
        if file:
            Path(file).write_text(code)
            monkeypatch.setitem(sys.modules, Path(file).stem, None)  # So that the module goes after the test.
            del sys.modules[Path(file).stem]
        else:
            exec(compiled, vars(module))
