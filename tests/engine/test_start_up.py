"""The command pauses the garbage collector and remembers formatted configs, and leaves no trace of either."""

import gc
import json
import os
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, TRANSFORMS

from mmbatch.cli import main
from tests.stand_in import write_coco, write_config
from tests.versions import FORMAT_CODE

ROOT = Path(__file__).parents[2]
WATCHED = """
custom_imports['imports'].append('tests.engine.test_start_up')
custom_hooks = [dict(type='CollectorWatch')]
train_pipeline.insert(0, dict(type='NeedsCollector'))
"""
PAUSED_UNTIL_THE_LOOP = {'before_run': False, 'iteration': True}


@HOOKS.register_module(force=True)
class CollectorWatch(Hook):
    def before_run(self, runner):
        self.seen = {'before_run': gc.isenabled()}

    def _before_iter(self, runner, *args, **kwargs):
        self.seen['iteration'] = gc.isenabled()
        Path('seen.json').write_text(json.dumps(self.seen))
        Path('frozen.txt').write_text(str(gc.get_freeze_count()))


@TRANSFORMS.register_module(force=True)
class NeedsCollector:
    def __call__(self, results):
        from torch.utils.data import get_worker_info

        assert not get_worker_info() or (gc.isenabled() and not gc.callbacks[int(os.environ['CALLBACKS']) :])
        return results


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(write_coco(tmp_path))
    monkeypatch.setenv('CALLBACKS', str(len(gc.callbacks)))
    write_config(tmp_path / 'config.py', '.', more=WATCHED)


@pytest.fixture
def thawed():
    """As in a program that has frozen nothing. conftest.py has."""
    gc.unfreeze()
    yield
    gc.freeze()


def seen():
    return json.loads(Path('seen.json').read_text())


def state():
    return gc.isenabled(), list(gc.callbacks), gc.get_freeze_count() > 0, pydoc.locate(FORMAT_CODE)


def test_the_collector_is_paused_until_the_loop_of_train_and_of_test(thawed):
    before = state()
    for command in (['train', 'config.py'], ['test', 'config.py', 'work_dirs/config/epoch_1.pth']):
        assert main(command) == 0
        assert seen() == PAUSED_UNTIL_THE_LOOP
        assert Path('frozen.txt').read_text() == '0', 'garbage of the start-up would never be freed'
        assert state() == before


@pytest.mark.skipif(sys.platform != 'linux', reason='needs fork')
def test_a_worker_that_is_forked_during_the_pause_has_its_collector(thawed):
    """An iteration-based loop starts its workers as it is built."""
    loop = "train_cfg = dict(type='IterBasedTrainLoop', max_iters=1)\ntrain_dataloader['num_workers'] = 1\n"
    write_config(Path('config.py'), '.', more=WATCHED + loop)
    assert main(['train', 'config.py']) == 0
    assert seen() == PAUSED_UNTIL_THE_LOOP


def test_an_error_leaves_no_trace(thawed):
    before = state()
    assert main(['train', 'config.py', '--cfg-options', 'load_from=missing.pth']) == 1
    assert state() == before


def test_a_programs_own_settings_of_the_collector_stay():
    gc.freeze()
    gc.disable()
    try:
        assert main(['train', 'config.py']) == 0
        assert not gc.isenabled()
    finally:
        gc.enable()
    assert seen() == {'before_run': False, 'iteration': False}

    frozen = gc.get_freeze_count()
    assert main(['train', 'config.py']) == 0
    assert seen() == PAUSED_UNTIL_THE_LOOP
    assert frozen / 2 < gc.get_freeze_count() <= frozen


def test_no_text_is_formatted_twice(monkeypatch):
    texts = []
    monkeypatch.setattr(FORMAT_CODE, lambda text, **style: (texts.append(text) or text, True))
    assert main(['train', 'config.py']) == 0
    assert texts
    assert len(texts) == len(set(texts))


def python(*arguments):
    environment = {**os.environ, 'PYTHONPATH': str(ROOT)}
    return subprocess.run([sys.executable, *arguments], env=environment, input='', capture_output=True, text=True)


@pytest.mark.slow
def test_python_m_turns_the_collector_on_again():
    result = python('-m', 'mmbatch', 'train', 'config.py')
    assert result.returncode == 0, result.stderr
    assert seen() == PAUSED_UNTIL_THE_LOOP


@pytest.mark.portable
@pytest.mark.parametrize(
    ('line', 'answer'),
    [
        ('--help', 'Train a detector.'),
        ('train --help', 'coco_folder'),
        ('train x.py --cfg-options a=1 --epocs 3', 'mmbatch train: error: unrecognized arguments: --epocs 3'),
    ],
)
def test_python_m_answers_without_torch(line, answer):
    result = python('-X', 'importtime', '-m', 'mmbatch', *line.split())
    assert answer in result.stdout + result.stderr
    assert 'mmbatch._launch' in result.stderr
    assert not re.search(r'\| +(torch|mmengine)', result.stderr)


@pytest.mark.slow
def test_another_package_under_python_m_may_import_mmbatch():
    Path('other').mkdir()
    Path('other/__init__.py').write_text('import mmbatch')
    Path('other/__main__.py').write_text('import gc\nprint(gc.isenabled())')
    assert python('-m', 'other', '--help').stdout == 'True\n'


def test_a_broken_install_is_told_in_one_line(monkeypatch):
    from mmbatch._launch import begin_command

    monkeypatch.setitem(sys.modules, 'mmengine.visualization', None)
    monkeypatch.setattr(sys, 'argv', ['mmbatch', 'train', 'config.py'])
    monkeypatch.setattr(gc, 'disable', lambda: None)
    with pytest.raises(SystemExit, match=r"mmengine can't be imported: .*visualization.*install\.md"):
        begin_command('0')
