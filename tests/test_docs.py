"""The manual's examples and commands run, its configs train, and its links lead somewhere."""

import json
import re
import shutil
from argparse import ArgumentParser
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from mmdet.apis import DetInferencer
from mmdet.datasets import CocoDataset
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import FUNCTIONS, DefaultScope

import mmbatch
from mmbatch import datasets, ops, structures
from mmbatch._utils import CLASSES, write_shapes
from mmbatch.cli import _parser, main
from mmbatch.config import build_preprocessor, load_config
from mmbatch.config.tuning import Tuning, tune
from mmbatch.registry import MODELS
from tests.manual import BLOCK, ROOT, commands_in, run_command, run_examples
from tests.narrow import build
from tests.pointed import RTMDET, model_options, narrowed

PAGES = {page.name: page for page in [ROOT / 'README.md', ROOT / 'CHANGELOG.md', *sorted((ROOT / 'docs').glob('*.md'))]}
TEXTS = {name: page.read_text('utf-8') for name, page in PAGES.items()}
BASE = re.compile(r"^_base_ = '(.+)'", re.MULTILINE)
SHORTER = {
    'demo': ['--images', '16'],
    'draw': ['--size', '320'],
    'profile': ['--seconds', '1'],
    'train': ['--epochs', '2', '--batch', '2'],
}


@pytest.fixture(autouse=True)
def examples_unregistered():
    """Several tests run a page, whose modules then register the same names."""
    yield
    modules = {Path(file).stem for text in TEXTS.values() for _, file, _ in BLOCK.findall(text)}
    for names in (FUNCTIONS.module_dict, MODELS.module_dict):
        for name in [name for name, value in names.items() if value.__module__ in modules]:
            del names[name]


def pages_with(pattern):
    return [name for name, text in TEXTS.items() if re.search(pattern, text, re.MULTILINE)]


def configs_of(name):
    """Return the file and the base of each config on a page, if its package is installed."""
    bases = [(file, BASE.search(code)) for _, file, code in BLOCK.findall(TEXTS[name])]
    return [(file, base[1]) for file, base in bases if base and find_spec(base[1].partition('::')[0])]


def imports_of(cfg):
    return set(cfg.get('custom_imports', {}).get('imports', []))


@pytest.mark.parametrize('name', pages_with('^```python'))
def test_the_examples_run(name, tmp_path, monkeypatch):
    run_examples(PAGES[name], tmp_path, monkeypatch)
    for file, base in configs_of(name):
        cfg = load_config(file)
        with DefaultScope.overwrite_default_scope(cfg.default_scope):
            assert Compose(cfg.train_dataloader.dataset.pipeline).transforms
            assert FUNCTIONS.get(cfg.train_dataloader.get('collate_fn', dict(type='pseudo_collate'))['type'])
            build_preprocessor(cfg)
        assert imports_of(load_config(base)) <= imports_of(cfg), f'{file} drops imports of its base'


def write_small_coco(folder):
    """Write shapes where stock configs look for COCO, under the names of its first classes."""
    (folder / 'annotations').mkdir(parents=True)
    for seed, split in enumerate(['train2017', 'val2017']):
        labels = json.loads(write_shapes(folder, split, 4, seed, size=(96, 128)).read_text())
        (folder / 'images').rename(folder / split)
        labels['categories'] = [dict(id=id, name=name) for id, name in enumerate(CocoDataset.METAINFO['classes'], 1)]
        (folder / 'annotations' / f'instances_{split}.json').write_text(json.dumps(labels))


def publish_narrow_rtmdet(monkeypatch):
    """Put weights where torch keeps its downloads, so that ``--weights pretrained`` fetches nothing."""
    monkeypatch.setenv('TORCH_HOME', str(Path('torch').absolute()))
    cfg = load_config(RTMDET, model_options(RTMDET, 3))
    tune(cfg, Tuning(weights='pretrained'))
    path = Path('torch/hub/checkpoints', cfg.load_from.rpartition('/')[2])
    path.parent.mkdir(parents=True)
    torch.save(dict(state_dict=build(cfg.model).state_dict(), meta={}), path)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Run a command of the manual with a narrow model, and for a shorter time."""
    write_small_coco(tmp_path / 'data' / 'coco')

    def run(words):
        if words[0] in ('pip', 'make'):
            return
        command = 'train' if words[1] == 'tools/train.py' else words[1]
        if words[2:3] == ['grounding_dino']:  # It downloads bert-base-uncased.
            pytest.importorskip('transformers')
            pytest.importorskip('fairscale')
            words += ['--imgsz', '128', '--cfg-options', 'load_from=None']
            words += ['model.num_queries=30', 'model.test_cfg.max_per_img=10']
        elif command in ('train', 'profile', 'preview'):
            config = BASE.search(Path(words[2]).read_text())[1] if words[2].endswith('.py') else words[2]
            if 'yolo' in config:
                pytest.importorskip('mmyolo')
            words += narrowed(config.replace('-', '_'))
        if 'pretrained' in words:
            publish_narrow_rtmdet(monkeypatch)
        assert run_command([*words, *SHORTER.get(command, ())], monkeypatch) == 0, words

    return run


@pytest.mark.slow
@pytest.mark.parametrize('name', [name for name in pages_with('^(mmbatch [a-z]+ |_base_)') if name != 'your-data.md'])
def test_the_commands_run_and_the_configs_train(name, tmp_path, monkeypatch, shell):
    run_examples(PAGES[name], tmp_path, monkeypatch, shell)
    for file, _ in configs_of(name):
        shell(['python', 'tools/train.py', file, '--work-dir', f'runs/{Path(file).stem}'])
        weights = torch.load(Path('runs', Path(file).stem, 'epoch_2.pth'), weights_only=False)['state_dict']
        assert all(weight.isfinite().all() for weight in weights.values())


@pytest.mark.slow
def test_the_walk_through_gives_models_that_need_no_data(tmp_path, monkeypatch, shell):
    walk = tmp_path / 'walk.md'
    walk.write_text(TEXTS['your-data.md'].partition('\n## Open vocabulary')[0], 'utf-8')
    assert run_examples(walk, tmp_path, monkeypatch, shell)['model'].dataset_meta['classes'] == CLASSES
    results = json.loads(Path('runs/rtmdet/results.bbox.json').read_text())
    assert results and all(Path('my photos', entry['image_id']).is_file() for entry in results)
    assert len(list(Path('predictions/pictures').iterdir())) == 4
    for run in ('mask_rcnn', 'yolov8'):
        assert main(['test', f'runs/{run}']) == 0
        assert main(['export', f'runs/{run}', '-o', f'models/{run}']) == 0

    shutil.copy('my photos/images/val/val_0001.png', 'new.png')
    shutil.rmtree('my photos')
    for config in Path('runs').glob('*/*_coco.py'):
        assert not Config.fromfile(config).load_from
        model = Path('models', config.parent.name)
        scope = 'mmyolo' if 'yolo' in config.name else 'mmdet'
        for files in [(config, config.with_name('epoch_2.pth')), (model / 'config.py', model / 'weights.pth')]:
            inferencer = DetInferencer(*map(str, files), 'cpu', scope)
            (found,) = inferencer('new.png')['predictions']
            assert len(found['labels']) == 3 and ('masks' in found) == ('mask' in config.name)


@pytest.mark.slow
def test_the_open_vocabulary_commands_run(tmp_path, monkeypatch, shell):
    section = tmp_path / 'section.md'
    section.write_text(TEXTS['your-data.md'].partition('\n## Open vocabulary')[2], 'utf-8')
    assert main(['draw', str(tmp_path / 'my photos'), '--format', 'yolo', '--size', '320']) == 0
    run_examples(section, tmp_path, monkeypatch, shell)
    assert json.loads(Path('found/detections.json').read_text())['classes'] == ['disc', 'box']


def known_flags():
    sources = [path.read_text('utf-8') for path in (ROOT / 'tools').glob('*.py')]
    for add_arguments, _ in _parser.COMMANDS.values():
        parser = ArgumentParser()
        add_arguments(parser)
        sources.append(parser.format_help())
    return re.findall(r'--[a-z-]+', ' '.join(sources))


@pytest.mark.parametrize('name', PAGES)
def test_the_flags_targets_and_suites_that_a_page_names_exist(name):
    text = TEXTS[name]
    assert set(re.findall(r'`(--[a-z-]+)', text)) <= {*known_flags(), '--no-deps'}  # That one is pip's.
    targets = re.findall(r'[\w-]+', ' '.join(re.findall(r'^\.PHONY: (.+)', (ROOT / 'Makefile').read_text(), re.M)))
    assert set(re.findall(r'(?:^|`)make ([a-z-]+)', text, re.MULTILINE)) <= set(targets)
    for line in re.findall(r'`(mmbatch bench [a-z][^`]*)`', text):
        (words,) = commands_in(line.replace('\n', ' '))
        assert set(_parser.parse(words[1:], '').suites) <= set(_parser.SUITES)


@pytest.mark.parametrize('name', PAGES)
def test_a_config_is_shown_whole(name):
    for _, file, code in BLOCK.findall(TEXTS[name]):
        if re.search(r'^(train_dataloader|model|custom_imports) = dict', code, re.MULTILINE):
            assert file and BASE.search(code), f'{file or code} would not be built'


def test_the_reference_lists_the_public_names():
    listed = set(re.findall(r'`(\w+)', TEXTS['reference.md']))
    assert not {name for module in (mmbatch, ops, structures, datasets) for name in module.__all__} - listed


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r'\]\((?:docs/)?([\w-]+\.md)', TEXTS['README.md'])) == set(PAGES) - {'README.md'}


@pytest.mark.parametrize('name', PAGES)
def test_links(name):
    for file, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', TEXTS[name]):
        target = PAGES[name].parent / (file or name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r'^#+ (.+)', target.read_text('utf-8'), re.MULTILINE)
            assert anchor in [re.sub(r'[^\w -]', '', heading).lower().replace(' ', '-') for heading in headings]
