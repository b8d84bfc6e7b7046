"""The manual's examples run, its configs build, and its links lead somewhere."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from mmengine.dataset import Compose
from mmengine.registry import FUNCTIONS, DefaultScope

import mmbatch
from mmbatch import datasets, ops, structures
from mmbatch.config import build_preprocessor, load_config
from tests.manual import BLOCK, run_examples

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / 'README.md', ROOT / 'CHANGELOG.md', *sorted((ROOT / 'docs').glob('*.md'))]}


@pytest.mark.parametrize('name', [name for name, page in PAGES.items() if BLOCK.search(page.read_text('utf-8'))])
def test_the_examples_run(name, tmp_path, monkeypatch):
    run_examples(PAGES[name], tmp_path, monkeypatch)
    for path in tmp_path.glob('*.py'):
        if re.search(r'^_base_ = ', text := path.read_text(), re.MULTILINE):
            if 'mmyolo::' in text and not find_spec('mmyolo'):
                continue
            cfg = load_config(str(path))
            build_data_path(cfg)
            base = load_config(re.search(r"^_base_ = '(.+)'", text, re.MULTILINE)[1])
            assert imports_of(base) <= imports_of(cfg), f'{path.name} drops imports of its base'


def imports_of(cfg):
    return set(cfg.get('custom_imports', {}).get('imports', []))


def build_data_path(cfg):
    """All of a config that lies between the files and the model."""
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        dataset = cfg.train_dataloader.dataset
        assert Compose(dataset.pipeline).transforms
        assert FUNCTIONS.get(cfg.train_dataloader.get('collate_fn', dict(type='pseudo_collate'))['type'])
        build_preprocessor(cfg)


@pytest.mark.parametrize('name', PAGES)
def test_a_config_is_shown_whole(name):
    for file, code in BLOCK.findall(PAGES[name].read_text('utf-8')):
        if re.search(r'^(train_dataloader|model|custom_imports) = dict', code, re.MULTILINE):
            assert re.search(r'^_base_ = ', code, re.MULTILINE), f'{file or code} would not be built'


def test_the_reference_lists_the_public_names():
    listed = set(re.findall(r'`(\w+)', PAGES['reference.md'].read_text('utf-8')))
    assert not {name for module in (mmbatch, ops, structures, datasets) for name in module.__all__} - listed


@pytest.mark.parametrize('name', PAGES)
def test_links(name):
    for file, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', PAGES[name].read_text('utf-8')):
        target = PAGES[name].parent / (file or name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r'^#+ (.+)', target.read_text('utf-8'), re.MULTILINE)
            assert anchor in [re.sub(r'[^\w -]', '', heading).lower().replace(' ', '-') for heading in headings]
