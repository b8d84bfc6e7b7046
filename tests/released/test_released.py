"""What was written against a release, or stored by one, still works. Each folder is a release, and never changes."""

import functools
import importlib
import json
import shutil
from pathlib import Path

import pytest
import torch
from mmengine import registry
from mmengine.runner import CheckpointLoader

from mmbatch.cli import main
from tests.manual import run_examples
from tests.released import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob('*/surface.json'))
each_release = pytest.mark.parametrize('release', RELEASES, ids=lambda path: path.name)


def recorded(release, part):
    return json.loads((release / 'surface.json').read_text())[part]


@each_release
def test_names_and_signatures(release):
    """A signature may gain parameters that have defaults, behind those that it had."""
    for path, before in recorded(release, 'names').items():
        module_name, name = path.split(':')
        module = importlib.import_module(module_name)
        value = functools.reduce(getattr, name.split('.'), module)
        assert name.partition('.')[0] in module.__all__, path
        if before is not None:
            now = surface.parameters(value)
            positional = [each for each in before if each[1].startswith('POSITIONAL')]
            assert now[: len(positional)] == positional, path
            assert all(each in now for each in before), path
            assert all(each in before or each[2] or each[1].startswith('VAR') for each in now), path


@each_release
def test_registry_names(release):
    for kind, names in recorded(release, 'registered').items():
        prefix = '' if kind == 'FUNCTIONS' else 'mmbatch.'
        assert not [name for name in names if getattr(registry, kind).get(prefix + name) is None]


@each_release
def test_commands_and_flags(release):
    now = surface.commands()
    for command, before in recorded(release, 'commands').items():
        assert {spelling: now[command].get(spelling) for spelling in before} == before, command
        positional = [[name for name in each if not name.startswith('-')] for each in (before, now[command])]
        assert positional[0] == positional[1], command


@each_release
def test_shipped_configs_and_scripts(release):
    root = Path(__file__).parents[2]
    assert not [name for name in recorded(release, 'configs') if not (root / 'configs' / f'{name}.py').is_file()]
    assert {'train.py', 'test.py', 'dist_train.sh', 'check_gpu.py', 'survey_configs.py'} <= {
        path.name for path in (root / 'tools').iterdir()
    }


@pytest.mark.parametrize(
    'page',
    [page for release in RELEASES for page in sorted(release.glob('manual/*.md'))],
    ids=lambda page: f'{page.parents[1].name}-{page.stem}',
)
def test_the_examples_of_its_manual(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)


@each_release
@pytest.mark.parametrize('config', ['tiny_fast.py', 'saved.py'])
def test_its_checkpoint_resumes_with_a_config_that_it_wrote(release, config, tmp_path, monkeypatch):
    """``tiny_fast.py`` is what ``convert`` made of ``tiny.py``. Training with it saved the other two files."""
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    assert main(['draw', 'scenes', '--size', '64']) == 0
    assert main(['train', config, '--work-dir', 'run', '--resume', 'epoch_1.pth']) == 0

    before, after = (CheckpointLoader.load_checkpoint(path) for path in ('epoch_1.pth', 'run/epoch_2.pth'))
    assert not Path('run/epoch_1.pth').exists()
    assert (after['meta']['epoch'], after['meta']['iter']) == (2, 2 * before['meta']['iter'])
    assert after['state_dict'].keys() == before['state_dict'].keys()
    for name, weights in before['state_dict'].items():
        if name.endswith('conv.weight'):  # The rate is still warming up, so they have hardly moved.
            torch.testing.assert_close(after['state_dict'][name], weights, atol=0.01, rtol=0)
