"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.manual import BLOCK, run_examples

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]}


@pytest.mark.parametrize('name', [name for name, page in PAGES.items() if BLOCK.search(page.read_text('utf-8'))])
def test_the_examples_run(name, tmp_path, monkeypatch):
    run_examples(PAGES[name], tmp_path, monkeypatch)


@pytest.mark.parametrize('name', PAGES)
def test_links(name):
    for file, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', PAGES[name].read_text('utf-8')):
        target = PAGES[name].parent / (file or name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r'^#+ (.+)', target.read_text('utf-8'), re.MULTILINE)
            assert anchor in [re.sub(r'[^\w -]', '', heading).lower().replace(' ', '-') for heading in headings]
