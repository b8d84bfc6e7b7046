import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import RUNNERS
from mmengine.runner.checkpoint import _load_checkpoint

from mmbatch.cli import main
from mmbatch.config import find_config

TOOLS = Path(__file__).parents[2] / 'tools'

INTERRUPT = """
import os, signal
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class Interrupt(Hook):
    def before_train_epoch(self, runner):
        if runner.epoch == 1:
            os.killpg(0, signal.SIGINT)
"""


def flags(options):
    return ['--cfg-options', *(f'{key}={value}' for key, value in options.items())]


@pytest.fixture(scope='module')
def stopped_run(tmp_path_factory, small_options):
    """The work folder of a run of two epochs that got Ctrl-C after the first."""
    work = tmp_path_factory.mktemp('run')
    (work / 'interrupt.py').write_text(INTERRUPT)
    (work / 'mine.py').write_text(
        "_base_ = 'mmbatch::coco_folder.py'\n"
        "custom_imports = dict(imports=['interrupt'])\n"
        "custom_hooks = [dict(type='Interrupt')]"
    )
    result = subprocess.run(
        [
            sys.executable,
            TOOLS / 'train.py',
            work / 'mine.py',
            '--resume',
            '--work-dir',
            work / 'out',
            *flags(small_options),
        ],
        env={**os.environ, 'PYTHONPATH': os.pathsep.join([str(work), str(TOOLS.parent)])},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs inherit SIG_IGN.
        capture_output=True,
        text=True,
    )
    assert result.returncode == 130, result.stderr
    assert [path.name for path in (work / 'out').glob('*.pth')] == ['epoch_1.pth']
    return work / 'out'


def test_resume_continues_a_stopped_run(stopped_run, small_options):
    assert main(['train', 'coco_folder', '--resume', '--work-dir', str(stopped_run), *flags(small_options)]) == 0
    first, second = (_load_checkpoint(str(stopped_run / f'epoch_{epoch}.pth')) for epoch in (1, 2))
    assert (second['meta']['epoch'], second['meta']['iter']) == (2, 4)
    assert second['optimizer']['state'][0]['step'] == 4
    before, after = (saved['message_hub']['log_scalars']['train/loss'].data[0].tolist() for saved in (first, second))
    assert len(after) == 4 and after[:2] == before
    assert second['meta']['dataset_meta']['classes'] == ("it's 细胞", '{{$NO_SUCH_VARIABLE}}', '$a_$')


def test_load_from_and_auto_scale_lr(stopped_run, small_options, tmp_path):
    start = str(stopped_run / 'epoch_1.pth')
    options = {**small_options, 'load_from': start, 'train_cfg.max_epochs': 1, 'optim_wrapper.optimizer.lr': 4e-9}
    options.update({'randomness.seed': 1})
    # There is nothing to resume in this folder, so load_from must hold.
    assert (
        main(['train', 'coco_folder', '--resume', '--auto-scale-lr', '--work-dir', str(tmp_path), *flags(options)]) == 0
    )
    saved, name = _load_checkpoint(str(tmp_path / 'epoch_1.pth')), 'backbone.stem.0.conv.weight'
    assert saved['meta']['iter'] == 2
    torch.testing.assert_close(saved['state_dict'][name], _load_checkpoint(start)['state_dict'][name])
    assert saved['optimizer']['param_groups'][0]['initial_lr'] == pytest.approx(1e-9)


@pytest.mark.parametrize('tta', [False, True])
def test_the_saved_config_evaluates_the_checkpoint(stopped_run, tmp_path, capsys, tta):
    cfg = Config.fromfile(stopped_run / 'mine.py', import_custom_modules=False)
    cfg.custom_imports = cfg.custom_hooks = None
    cfg.model.test_cfg.score_thr = 0
    cfg.tta_pipeline[-1].transforms[0] = [dict(type='Resize', scale=(128, 128), keep_ratio=True)]
    cfg.tta_pipeline[-1].transforms[2] = [dict(type='Pad', size=(128, 128))]
    cfg.dump(tmp_path / 'saved.py')
    arguments = [
        tmp_path / 'saved.py',
        stopped_run / 'epoch_1.pth',
        '--work-dir',
        tmp_path,
        '--out',
        tmp_path / 'a.pkl',
    ]
    assert main(['test', *map(str, arguments), *(['--tta'] if tta else ['--show-dir', 'pictures'])]) == 0
    assert [sample['img_id'] for sample in pickle.loads((tmp_path / 'a.pkl').read_bytes())] == [1, 2]
    assert 'coco/bbox_mAP_50' in capsys.readouterr().out
    assert len(list(tmp_path.glob('*/pictures/*.png'))) == (0 if tta else 2)


def test_the_own_data_config_builds_as_mmdets_script_builds_it(small_options, tmp_path):
    cfg = Config.fromfile(find_config('coco_folder'))
    cfg.merge_from_dict({**small_options, 'work_dir': str(tmp_path)})
    runner = RUNNERS.build(cfg)
    assert runner.model.bbox_head.num_classes == 3
    assert len(runner.train_dataloader.dataset) == 4


def test_missing_validation_images_stop_the_run_before_it_trains(small_options, tmp_path, capsys):
    options = {**small_options, 'coco_folder.val_images': 'elsewhere'}
    assert main(['train', 'coco_folder', '--work-dir', str(tmp_path), *flags(options)]) == 1
    assert 'val.json are missing' in capsys.readouterr().err
    assert not list(tmp_path.glob('*.pth'))


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ('train rtmdte', 'rtmdte is neither a file nor one of the shipped configs (coco_folder, '),
        ('train broken.py', 'cannot read the config broken.py: SyntaxError'),
        ('train plugged.py', "No module named 'not_installed'. What its custom_imports need"),
        ('train empty.py', 'empty.py sets no model'),
        ('train empty.py --auto-scale-lr', 'add auto_scale_lr = dict(base_batch_size=N)'),
        pytest.param(
            'train empty.py --amp',
            '--amp needs a GPU',
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason='has a GPU'),
        ),
        ('train coco_folder', '--cfg-options coco_folder.root=PATH'),
        ('train coco_folder --cfg-options coco_folder.rot=.', "no setting 'rot'"),
        ('train coco_folder --cfg-options coco_folder.root=.', 'train.json does not exist'),
        ('test empty.py a.pth --tta', 'needs tta_model and tta_pipeline'),
        ('test empty.py a.pth --out a.json', 'must end in .pkl'),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path('broken.py').write_text('model = dict(')
    Path('empty.py').write_text('a = 1')
    Path('plugged.py').write_text("custom_imports = dict(imports=['plugin'])")
    Path('plugin.py').write_text('import not_installed')
    monkeypatch.syspath_prepend(tmp_path)
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_demo_prints_its_score_and_saves_a_picture(tmp_path, capsys, brief_workers):
    assert main(['demo', '--work-dir', str(tmp_path), '--images', '8', '--epochs', '1', *flags(brief_workers)]) == 0
    assert 'On 12 unseen images: mAP50 0.' in capsys.readouterr().out
    assert (tmp_path / 'detections.png').stat().st_size > 10_000


@pytest.mark.slow
def test_the_demo_learns(tmp_path, capsys):
    assert main(['demo', '--work-dir', str(tmp_path)]) == 0
    assert float(capsys.readouterr().out.split('mAP50 ')[-1].split(',')[0]) >= 0.7
