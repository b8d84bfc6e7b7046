"""An option is applied in full, or the command stops. Of the current folder, only what a config names is run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from mmengine.config import Config
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

import mmbatch
from mmbatch._utils import InputError
from mmbatch.cli import main
from mmbatch.config import find_config, load_config
from tests.stand_in import figures_in, write_coco, write_config

RTMDET = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
YOLOX = 'mmdet::yolox/yolox_s_8xb8-300e_coco.py'
RCNN = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'
YOLOV5 = 'mmyolo::yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py'
THREE = ((1, 'red'), (2, 'green'), (3, 'blue'))


def on_data(root):
    return {'coco_folder.root': str(root), 'coco_folder.override': True}


def listed(error):
    """The options that a message lists."""
    return dict(re.findall(r'\n    (\S+?)=(\S+)', str(error.value)))


@pytest.mark.parametrize(
    ('name', 'old', 'new'), [('max_epochs', 300, 20), ('img_scale', (640, 640), (320, 320)), ('base_lr', 0.01, 0.5)]
)
def test_a_variable_acts_as_an_edit_of_the_base_would(tmp_path, name, old, new):
    pytest.importorskip('mmyolo')
    configs = find_config(YOLOV5).parents[1]
    child = Path('yolov5', find_config(YOLOV5).name)
    base = Path('yolov5', 'yolov5_s-v61_syncbn_8xb16-300e_coco.py')
    shutil.copytree(configs / '_base_', tmp_path / '_base_')
    (tmp_path / 'yolov5').mkdir()
    shutil.copy(configs / child, tmp_path / child)
    (tmp_path / base).write_text((configs / base).read_text().replace(f'\n{name} = {old}', f'\n{name} = {new}'))
    assert load_config(YOLOV5, {name: new}).to_dict() == Config.fromfile(tmp_path / child).to_dict()
    assert load_config(YOLOV5)[name] == old


def test_max_epochs_moves_the_whole_schedule():
    with pytest.raises(InputError, match='only in part') as error:
        load_config(RTMDET, {'max_epochs': 20})
    assert listed(error) == {'custom_hooks.1.switch_epoch': '280'}
    cfg = load_config(RTMDET, {'max_epochs': 20, 'stage2_num_epochs': 4, 'custom_hooks.1.switch_epoch': 16})
    assert (cfg.train_cfg.max_epochs, cfg.param_scheduler[1].begin, cfg.param_scheduler[1].end) == (20, 10, 20)
    assert (cfg.custom_hooks[1].switch_epoch, cfg.train_cfg.dynamic_intervals) == (16, [(16, 1)])


def test_a_variable_of_a_lazy_config_is_followed(tmp_path):
    (tmp_path / 'base.py').write_text(
        'from torch.optim import SGD\nbase_lr = 1\noptim_wrapper = dict(optimizer=dict(type=SGD, lr=base_lr / 2))'
    )
    (tmp_path / 'child.py').write_text(
        'from mmengine.config import read_base\nwith read_base():\n    from .base import *\n'
        'param_scheduler = [dict(eta_min=base_lr / share) for share in (4, 8)]'
    )
    cfg = load_config(str(tmp_path / 'child.py'), {'base_lr': 8})
    assert (cfg.optim_wrapper.optimizer.lr, cfg.param_scheduler[1].eta_min) == (4, 1)


@pytest.mark.parametrize(
    ('config', 'key', 'value', 'cause', 'place'),
    [
        (RCNN, 'max_epochs', 20, 'change nothing', 'param_scheduler.1.milestones=[8,11]'),
        (RTMDET, 'img_scale', (320, 320), 'change nothing', 'train_dataloader.dataset.pipeline.3.scale=(1280,1280)'),
        (RCNN, 'train_pipeline.3.prob', 0, 'change nothing', 'train_dataloader.dataset.pipeline.3.prob=0.5'),
        (RCNN, 'max_epohcs', 20, 'change nothing', 'whole path'),
        (YOLOX, 'img_scale', (320, 320), 'only in part', 'random_size_range=(480,800)'),
        (YOLOX, 'max_epochs', 20, 'too short', 'begin at 5 and end at 5'),
        (YOLOX, 'img_scale', 320, 'with img_scale=320', 'TypeError'),
    ],
)
def test_a_variable_that_cannot_be_applied_in_full_stops(config, key, value, cause, place):
    with pytest.raises(InputError, match=cause) as error:
        load_config(config, {key: value})
    assert place in str(error.value)


@pytest.mark.parametrize(
    ('more', 'key', 'value', 'left'),
    [
        (
            "max_epochs = 12\ntrain_cfg['max_epochs'] = max_epochs\n"
            'param_scheduler = [dict(by_epoch=False, end=500), dict(end=1), dict(end=max_epochs, milestones=[8, 11])]',
            'max_epochs',
            24,
            'param_scheduler.2.milestones',
        ),
        (
            "batch = 1\ntrain_dataloader['batch_size'] = batch\ntest_dataloader = None",
            'batch',
            4,
            'val_dataloader.batch_size',
        ),
    ],
)
def test_the_settings_that_are_spelt_out_can_be_given_beside_it(tmp_path, more, key, value, left):
    config = write_config(tmp_path / 'config.py', more=more)
    with pytest.raises(InputError, match='only in part') as error:
        load_config(config, {key: value})
    assert list(listed(error)) == [left]
    assert load_config(config, {key: value, left: 7})[key] == value


def test_a_setting_that_only_mmbatch_reads_is_no_variable():
    assert load_config(RCNN, {'trusted_hooks': ['MyHook']}).trusted_hooks == ['MyHook']


@pytest.mark.parametrize('default', ['', "note = 'old'"])
def test_a_setting_that_the_users_own_hook_reads_is_set(tmp_path, monkeypatch, default):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, 'noting_hook', raising=False)
    (tmp_path / 'noting_hook.py').write_text("def before_run(self, runner):\n    print(runner.cfg.get('note'))\n")
    config = write_config(tmp_path / 'config.py', more=f"custom_imports['imports'].append('noting_hook')\n{default}")
    assert load_config(config, {'note': 'new'}).note == 'new'
    with pytest.raises(InputError, match='change nothing'):
        load_config(config, {'notes': 'new'})


def test_a_converted_config_takes_a_variable_only_if_its_recipe_stays(tmp_path):
    pytest.importorskip('mmyolo')
    converted = str(tmp_path / 'fast.py')
    assert main(['convert', YOLOV5, '--fast', '-o', converted]) == 0
    assert load_config(converted, {'base_lr': 0.5}).optim_wrapper.optimizer.lr == 0.5
    with pytest.raises(InputError, match='Use its base with --fast'):
        load_config(converted, {'img_scale': (320, 320)})


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('train_dataloader.dataset.ann_file', 'other.json'),
        ('val_dataloader.dataset.data_prefix.img', 'other'),
        ('train_dataloader.dataset.metainfo.classes', ('red',)),
        ('val_evaluator.ann_file', 'other.json'),
        ('model.roi_head.bbox_head.num_classes', 5),
        ('data_root', 'elsewhere/'),
        ('train_dataloader.dataset.filter_cfg.filter_empty_gt', True),
    ],
)
def test_an_option_that_the_data_flag_would_drop_stops(tmp_path, key, value):
    with pytest.raises(InputError, match=f'{key}=... would be dropped'):
        load_config(RCNN, {key: value, **on_data(write_coco(tmp_path))})


def test_two_data_folders_stop(tmp_path, capsys):
    data = ['--data', str(write_coco(tmp_path / 'data')), '--cfg-options', 'coco_folder.root=other']
    assert main(['train', write_config(tmp_path / 'config.py'), *data, '--work-dir', str(tmp_path / 'run')]) == 1
    assert 'coco_folder.root=... would be dropped' in capsys.readouterr().err


def test_other_options_hold_beside_the_data_flag(tmp_path):
    dots = [('red', (x, y, x + 2, y + 2)) for x in range(0, 96, 8) for y in range(0, 96, 8)]
    options = {'model.test_cfg.rcnn.max_per_img': 50, 'train_dataloader.dataset.pipeline.3.prob': 0.25}
    cfg = load_config(RCNN, {**options, **on_data(write_coco(tmp_path, objects=dots))})
    assert (cfg.model.test_cfg.rcnn.max_per_img, cfg.train_dataloader.dataset.pipeline[3].prob) == (50, 0.25)


@pytest.mark.parametrize(
    ('options', 'weight'),
    [({}, 0.01875), ({'loss_cls_weight': 1.0}, 0.0375), ({'model.bbox_head.loss_cls.loss_weight': 0.5}, 0.5)],
)
def test_the_class_loss_of_yolov5_follows_the_data(tmp_path, options, weight):
    pytest.importorskip('mmyolo')
    head = load_config(YOLOV5, {**options, **on_data(write_coco(tmp_path, THREE))}).model.bbox_head
    assert (head.head_module.num_classes, head.loss_cls.loss_weight) == (3, pytest.approx(weight))


def test_it_does_so_in_a_converted_config_under_mmdets_own_script(tmp_path):
    pytest.importorskip('mmyolo')
    data = write_coco(tmp_path / 'data', THREE)
    assert main(['convert', YOLOV5, '--fast', '--data', str(data), '-o', str(tmp_path / 'fast.py')]) == 0
    cfg = Config.fromfile(tmp_path / 'fast.py')
    cfg.work_dir = str(tmp_path / 'run')
    with mock.patch.object(Runner, 'from_cfg', side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        RUNNERS.build(cfg)
    assert cfg.model.bbox_head.loss_cls.loss_weight == pytest.approx(0.01875)


def test_a_saved_config_keeps_the_weight_that_it_trained_with(tmp_path):
    pytest.importorskip('mmyolo')
    saved = tmp_path / 'saved.py'
    saved.write_text(''.join(f'{key} = {value!r}\n' for key, value in load_config(YOLOV5).to_dict().items()))
    cfg = load_config(str(saved), on_data(write_coco(tmp_path / 'data', THREE)))
    assert cfg.model.bbox_head.loss_cls.loss_weight == 0.5


@pytest.mark.parametrize(
    'samplers',
    [
        "sampler=dict(type='MultiSourceSampler', batch_size=2, source_ratio=[1, 1])",
        "sampler=dict(type='MultiDataSampler', dataset_ratio=[1, 1]), "
        "batch_sampler=dict(type='MultiDataAspectRatioBatchSampler', num_datasets=2)",
    ],
    ids=['sources', 'ratios'],
)
def test_the_data_flag_takes_the_place_of_two_datasets_and_their_sampler(tmp_path, samplers):
    more = (
        "two = dict(type='ConcatDataset', datasets=[train_dataloader['dataset']] * 2)\n"
        f'train_dataloader.update(dataset=two, {samplers})\n'
        "train_cfg = dict(type='IterBasedTrainLoop', max_iters=2, val_interval=2)\n"
    )
    arguments = ['--data', str(write_coco(tmp_path / 'data')), '--work-dir', str(tmp_path / 'run')]
    option = ['--cfg-options', 'train_dataloader.dataset.datasets.0.pipeline.2.prob=0.25']
    assert main(['train', write_config(tmp_path / 'config.py', more=more), *arguments, *option]) == 0
    assert figures_in(tmp_path / 'run')['coco/bbox_mAP'] == 1


_TRAP = "open('was run', 'w').close()\nraise ImportError\n"
_STEP = """
import importlib.util
from mmdet.registry import TRANSFORMS
import my_helper

@TRANSFORMS.register_module()
class MyStep:
    def __call__(self, results):
        import my_late_helper
        exec('try:\\n    import imagecorruptions\\nexcept ImportError:\\n    pass', dict(__name__='a_library'))
        return results
"""


@pytest.fixture
def download(tmp_path, monkeypatch):
    """The current folder: data, a config that names a module there, and files that libraries try to import."""
    monkeypatch.chdir(write_coco(tmp_path))
    for name in ('imagecorruptions', 'tensorboardX', 'opt_einsum'):
        Path(f'{name}.py').write_text(_TRAP)
    Path('projects').mkdir()
    Path('projects/my_steps.py').write_text(_STEP)
    Path('my_helper.py').touch()
    Path('my_late_helper.py').touch()
    more = "custom_imports['imports'].append('projects.my_steps')\ntrain_pipeline.insert(0, dict(type='MyStep'))\n"
    write_config(tmp_path / 'config.py', '.', more=more)
    return tmp_path


def test_only_the_modules_that_a_config_names_come_from_the_current_folder(download, monkeypatch):
    monkeypatch.setattr(sys, 'path', [folder for folder in sys.path if folder not in ('', '.')])
    try:
        assert main(['train', 'config.py']) == 0
        assert 'my_late_helper' in sys.modules
    finally:
        for name in ('projects', 'projects.my_steps', 'my_helper', 'my_late_helper'):
            sys.modules.pop(name, None)
    assert not Path('was run').exists()


@pytest.mark.slow
def test_the_same_holds_under_python_m_and_in_a_spawned_worker(download):
    options = ['train_dataloader.num_workers=1', 'env_cfg.mp_cfg.mp_start_method=spawn']
    path = os.pathsep.join([str(Path(mmbatch.__file__).parents[1]), str(Path(__file__).parents[2])])
    command = [sys.executable, '-m', 'mmbatch', 'train', 'config.py', '--cfg-options', *options]
    result = subprocess.run(command, env={**os.environ, 'PYTHONPATH': path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not Path('was run').exists()
