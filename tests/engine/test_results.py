"""The results in a work folder, the commands that take that folder, and the console."""

import csv
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmbatch._utils import is_own_picture
from mmbatch.cli import main
from mmbatch.engine import _results, find_run
from mmbatch.engine._results import _as_text, _draw_curves
from tests.stand_in import figures_in, write_coco, write_config

pytestmark = pytest.mark.quick

WORK = Path('work')
BY_ITERATION = """
train_cfg = dict(type='IterBasedTrainLoop', max_iters=7, val_interval=3)
train_dataloader['sampler'] = dict(type='InfiniteSampler')
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=3))
log_processor = dict(by_epoch=False)
"""


@HOOKS.register_module(force=True)
class ScriptedRun(Hook):
    """Gives each epoch the mAP that a test wants, and interrupts the run after the last of them."""

    priority = 'HIGHEST'

    def __init__(self, scores):
        self.scores = scores

    def before_train_epoch(self, runner):
        if runner.epoch == len(self.scores):
            raise KeyboardInterrupt

    def after_val_epoch(self, runner, metrics):
        metrics['coco/bbox_mAP'] = self.scores[runner.epoch - 1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_coco(Path('data'), train=4, val=1)


def train(*arguments, scores=None, epochs=None, more='', name='mine.py'):
    if scores:
        more += f'\ncustom_hooks = [dict(type="ScriptedRun", scores={scores})]'
        more += f'\ntrain_cfg["max_epochs"] = {epochs or len(scores)}'
    return main(['train', write_config(Path(name), more=more), '--work-dir', 'work', *arguments])


def column(name, path=WORK / 'results.csv'):
    with path.open(encoding='utf-8-sig', newline='') as file:
        return [row[name] for row in csv.DictReader(file)]


def best():
    return [path.name for path in WORK.glob('best*')]


def test_a_row_an_epoch_and_one_best_checkpoint(capsys):
    more = "default_hooks['checkpoint']['interval'] = 3\ndefault_hooks['logger'] = dict(type='LoggerHook', interval=2)"
    assert train(scores=[0.2, 0.3, 0.4, 0.5, 0.1], more=more + '\nlog_processor = dict(window_size=2)') == 0
    assert column('epoch') == list('12345')
    assert column('val/coco/bbox_mAP') == ['0.2', '0.3', '0.4', '0.5', '0.1']
    (scalars,) = WORK.glob('*/vis_data/scalars.json')
    logged = [line['loss'] for line in map(json.loads, scalars.read_text().splitlines()) if 'loss' in line]
    assert list(map(float, column('train/loss'))) == pytest.approx(logged)
    assert {path.name for path in WORK.glob('*.pth')} == {
        'best_coco_bbox_mAP_epoch_4.pth',
        'epoch_3.pth',
        'epoch_5.pth',
    }
    assert column('class', WORK / 'classes.csv') == ['red', 'green'] * 5
    assert 'The best bbox_mAP was 0.5, in epoch 4.' in capsys.readouterr().out


def test_each_class_has_its_own_figures():
    content = json.loads(Path('data/val.json').read_text())
    content['annotations'][1]['bbox'] = [0, 80, 10, 10]
    Path('data/val.json').write_text(json.dumps(content))
    assert train() == 0
    assert column('mAP_50', WORK / 'classes.csv') == ['1', '0']
    assert column('mAP_l', WORK / 'classes.csv') == ['', '']
    assert column('val/coco/bbox_mAP') == ['0.5']


def test_an_interrupted_run_has_curves_and_goes_on_when_resumed(monkeypatch):
    drawn = []
    monkeypatch.setattr(_results, '_draw_curves', lambda rows, path: drawn.append(len(rows)))
    assert train(scores=[0.2, 0.6, 0.3], epochs=5) == 130
    assert drawn == [1, 3]
    assert train('--resume', scores=[0, 0, 0, 0.5]) == 0
    assert best() == ['best_coco_bbox_mAP_epoch_2.pth']
    assert train('--resume', scores=[0, 0, 0, 0, 0.7]) == 0
    assert best() == ['best_coco_bbox_mAP_epoch_5.pth']
    assert column('val/coco/bbox_mAP') == ['0.2', '0.6', '0.3', '0.5', '0.7']

    whole = (WORK / 'results.csv').read_bytes()
    assert train('--resume', 'work/epoch_1.pth', scores=[0, 0.1]) == 0
    assert column('val/coco/bbox_mAP') == ['0.2', '0.1']
    assert column('epoch', WORK / 'classes.csv') == list('1122')
    assert [path.read_bytes() for path in WORK.glob('*/results.csv')] == [whole]


def test_an_iteration_based_run_has_a_row_for_each_pass_and_validation(monkeypatch):
    monkeypatch.setattr(_results, '_draw_curves', _draw_curves)
    assert train(more=BY_ITERATION) == 0
    assert column('epoch') == ['1', '1.5', '2', '3', '3.5']
    assert column('val/coco/bbox_mAP') == ['', '1', '', '1', '1']
    assert best() == ['best_coco_bbox_mAP_iter_7.pth']
    assert is_own_picture(WORK / 'results.png')

    monkeypatch.setattr(_results, '_draw_curves', lambda rows, path: None)
    assert train() == 0
    (moved,) = WORK.glob('*/results.png')
    assert column('iter', moved.with_name('results.csv')) == list('23467')
    assert column('iter') == ['2']


@pytest.mark.parametrize(('own', 'saved'), [(None, []), ('coco/bbox_mAP_50', ['best_coco_bbox_mAP_50_epoch_1.pth'])])
def test_a_configs_own_save_best_holds(own, saved):
    assert train(more=f"default_hooks['checkpoint']['save_best'] = {own!r}") == 0
    assert best() == saved
    assert Path(find_run(WORK)[1]).name == [*saved, 'epoch_1.pth'][0]


def test_a_users_table_stays():
    WORK.mkdir()
    (WORK / 'results.csv').write_text('epoch,time\n')
    assert train() == 0
    assert (WORK / 'results.csv').read_text() == 'epoch,time\n'
    assert len(list(WORK.glob('*/results.csv'))) == 1


def test_a_locked_table_does_not_end_the_run(monkeypatch):
    write = _results._write_table

    def locked_at_first(path, rows, encoding):
        if len(rows) == 1:
            raise PermissionError(path)
        write(path, rows, encoding)

    monkeypatch.setattr(_results, '_write_table', locked_at_first)
    assert train(scores=[0.1, 0.2]) == 0
    assert column('val/coco/bbox_mAP') == ['0.1', '0.2']


def test_an_earlier_runs_locked_table_is_copied_aside(monkeypatch):
    assert train(scores=[0.1]) == 0
    rename = Path.rename

    def locked(path, target):
        if path.name == 'results.csv':
            raise PermissionError(path)
        return rename(path, target)

    monkeypatch.setattr(Path, 'rename', locked)
    assert train(scores=[0.2]) == 0
    assert [column('val/coco/bbox_mAP', path) for path in WORK.glob('*/results.csv')] == [['0.1']]


def test_a_diverged_run_without_validation_has_curves():
    _draw_curves([{'epoch': 1, 'train/loss': 'inf'}, {'epoch': 2, 'train/loss': 'nan'}], Path('curves.png'))
    assert is_own_picture('curves.png')


def test_names_stay_text():
    assert all(_as_text(name) == f"'{name}" for name in ['=1+1', '+a', '-a', '@a', '\t=a', '007', 'TRUE', 'MARCH1'])
    assert all(_as_text(name) == name for name in ['red', 'marble', 'class1', '细胞', 'a,"b"'])


def test_the_commands_take_a_work_folder(capsys):
    assert train(name='earlier.py') == 0
    assert train(scores=[0.6, 0.3]) == 0
    shutil.move('work', 'moved')
    capsys.readouterr()
    for line in ['test moved', 'test moved', 'predict moved data/images data/images/val0.png', 'export moved -o out']:
        assert main(line.split()) == 0
        assert re.match(r'Using moved.mine.py and moved.best_coco_bbox_mAP_epoch_1.pth', capsys.readouterr().out)
    assert figures_in(Path('moved'))['coco/bbox_mAP'] == 1
    assert not WORK.exists()
    assert len(json.loads(Path('predictions/detections.json').read_text())['images']) == 5
    assert main(['predict', 'moved', 'moved/epoch_2.pth', 'data/images/val0.png']) == 0
    assert 'epoch_2.pth' in capsys.readouterr().out
    (earlier,) = Path('moved').glob('*/earlier.py')
    assert find_run(earlier.parent)[0] == str(earlier)


def test_the_config_is_the_saved_one_where_the_users_has_its_place():
    assert train(name='work/mine.py') == 0
    (saved,) = WORK.glob('*/mine.py')
    assert find_run(WORK)[0] == str(saved)


@pytest.mark.parametrize(
    ('line', 'message'),
    [
        ('test data', 'data has no checkpoint'),
        ('predict mine.py data', 'or a config and a checkpoint'),
        ('export mine.py a.pth -o model.onnx', "mmdeploy's job. Export with -o model,"),
    ],
)
def test_a_mistake_is_named(line, message, capsys):
    assert main(line.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize('is_terminal', [False, True])
def test_the_console_has_no_dumps_and_on_a_terminal_a_bar(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, 'isatty', lambda: is_terminal)
    monkeypatch.setenv('TERM', 'xterm')
    stdout = sys.stdout
    assert train('--fast', '--data', 'data') == 0
    assert sys.stdout is stdout
    said = capsys.readouterr().out
    (log,) = (path.read_text('utf-8') for path in WORK.glob('*/*.log'))
    for dump in ('System environment', 'Config:', 'Hooks will be'):
        assert dump in log
        assert dump not in said
    for text in (said, log):
        assert text.count('Converted by --fast') == text.count('Epoch(train)') == 1
    assert said.index('Converted by --fast') < said.index('Checkpoints will be saved')
    assert said[: said.index('Epoch(train)')].count('\n') < 40
    assert ('Epoch 1/1' in said) == is_terminal
