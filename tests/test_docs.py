"""The manual's examples run, and its links lead somewhere."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]}
BLOCK = re.compile(r'^```python(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize('name', [name for name, page in PAGES.items() if BLOCK.search(page.read_text('utf-8'))])
def test_the_examples_run(name, tmp_path, monkeypatch):
    text, module = PAGES[name].read_text('utf-8'), ModuleType('example')
    if 'from torchvision' in text:
        pytest.importorskip('torchvision')
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in BLOCK.finditer(text):
        file, code = block.groups()
        # The blank lines make a traceback count the lines of the page.
        compiled = compile('\n' * text.count('\n', 0, block.start(2)) + code, PAGES[name], 'exec')
        if file:
            Path(file).write_text(code)
        else:
            exec(compiled, vars(module))


@pytest.mark.parametrize('name', PAGES)
def test_links(name):
    for file, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', PAGES[name].read_text('utf-8')):
        target = PAGES[name].parent / (file or name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r'^#+ (.+)', target.read_text('utf-8'), re.MULTILINE)
            assert anchor in [re.sub(r'[^\w -]', '', heading).lower().replace(' ', '-') for heading in headings]
