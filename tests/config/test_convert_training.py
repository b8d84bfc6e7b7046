"""Converted configs under a real Runner, with the stock run as the oracle."""

import math
import re
import subprocess
import sys
from pathlib import Path

import mmdet
import pytest
import torch
from mmengine.config import Config
from mmengine.logging import MessageHub
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from mmbatch import BatchPreprocessor
from mmbatch._utils import configs_in, zip_strict
from mmbatch.cli import main
from mmbatch.cli._runner import build_runner
from mmbatch.config import find_config
from tests.config.configs import FAMILIES
from tests.narrow import CSP, shrunk
from tests.recorder import draw


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    return draw(tmp_path_factory.mktemp('data'))


COMMON = """
load = [dict(type='LoadImageFromFile'), dict(type='mmdet.LoadAnnotations')]
flip, pack = dict(type='mmdet.RandomFlip', prob=1.0), dict(type='mmdet.PackDetInputs')
pad, resize = dict(type='mmdet.Pad', size=(128, 96), pad_val=114), dict(type='mmdet.Resize', scale=(48, 32))
coco = dict(type='mmdet.CocoDataset', pipeline=[*load, flip, pad, pack], **DATA)
model = dict(type='InputRecorder', data_preprocessor=dict(type='mmdet.DetDataPreprocessor', mean=[1] * 3, std=[2] * 3))
train_dataloader = dict(batch_size=2, sampler=dict(type='DefaultSampler', shuffle=False), dataset=coco)
train_cfg = dict(by_epoch=True, max_epochs=4)
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
default_hooks, default_scope, log_level = dict(checkpoint=None), 'mmdet', 'ERROR'
switch = dict(type='mmdet.PipelineSwitchHook', switch_epoch=1, switch_pipeline=[*load, resize, pack])
"""
# Each with the width of the batches that it trains on.
RECIPES = {
    'pipeline switch': ('custom_hooks = [switch]', [128, 48, 48, 48]),
    'switch that cannot reach the pipeline': (
        "custom_hooks = [switch]\ntrain_dataloader['dataset'] = dict(type='RepeatDataset', times=1, dataset=coco)",
        [128] * 4,
    ),
    'mode switch': (
        "custom_hooks = [dict(type='YOLOXModeSwitchHook', num_last_epochs=1,\n"
        "    skip_type_keys=['mmdet.Pad', 'RandomFlip'])]\n"
        "train_dataloader['dataset'] = dict(\n"
        "    type='MultiImageMixDataset', dataset=dict(coco, pipeline=load), pipeline=[flip, pad, pack])",
        [128, 128, 96, 96],
    ),
    'mmyolo': (
        "default_scope, pack['type'], pack['meta_keys'] = 'mmyolo', 'PackDetInputs', ('img_id', 'flip')\n"
        "train_dataloader['collate_fn'] = dict(type='yolov5_collate')\n"
        "coco['type'], model['data_preprocessor']['type'] = 'YOLOv5CocoDataset', 'YOLOv5DetDataPreprocessor'\n"
        "custom_hooks = [dict(type='YOLOXModeSwitchHook', num_last_epochs=1,\n"
        '    new_train_pipeline=[*load, resize, flip, pack])]',
        [128, 128, 48, 48],
    ),
    'no scope': (
        'default_scope, other = None, dict(coco, pipeline=[*load, resize, pad, pack])\n'
        "train_dataloader.update(batch_size=4, dataset=dict(type='ConcatDataset', datasets=[coco, other]))",
        [128] * 4,
    ),
    'lazy': (
        'from mmdet.datasets.transforms import Pad, Resize\n'
        'from mmdet.engine import PipelineSwitchHook\n'
        'from mmdet.models import DetDataPreprocessor\n'
        "pad['type'], resize['type'], model['data_preprocessor']['type'] = Pad, Resize, DetDataPreprocessor\n"
        'default_scope, custom_hooks = None, [dict(switch, type=PipelineSwitchHook, switch_epoch=3)]',
        [128, 128, 128, 48],
    ),
}


def recorded(path, options=None):
    DefaultScope._instance_dict.clear()
    MessageHub._instance_dict.clear()
    cfg = Config.fromfile(path, format_python_code=False)
    cfg.merge_from_dict(options or {})
    cfg.work_dir = str(path.with_suffix(''))
    return Runner.from_cfg(cfg).train()


def assert_same_batches(converted, stock):
    for (images, boxes), (stock_images, stock_boxes) in zip_strict(converted.seen, stock.seen):
        torch.testing.assert_close(images, stock_images, rtol=0, atol=0.5)  # One grey level, after a resize.
        torch.testing.assert_close(boxes, stock_boxes)


@pytest.mark.parametrize('name', RECIPES)
def test_the_model_sees_what_it_saw_before_in_every_epoch(name, data, tmp_path):
    if name == 'mmyolo':
        pytest.importorskip('mmyolo')
    text, widths = RECIPES[name]
    (tmp_path / 'mine.py').write_text(COMMON.replace('DATA', repr(data)) + text)
    assert main(['convert', str(tmp_path / 'mine.py'), '--to', 'device']) == 0
    stock, converted = recorded(tmp_path / 'mine.py'), recorded(tmp_path / 'mine_fast.py')
    assert len(converted.data_preprocessor.transforms.transforms) > 0
    assert [inputs.shape[-1] for inputs, _ in stock.seen] == widths
    assert_same_batches(converted, stock)

    assert main(['convert', str(tmp_path / 'mine.py'), '--to', 'workers', '--force']) == 0
    assert 'mmbatch.Fused' in (tmp_path / 'mine_fast.py').read_text()
    fused = recorded(tmp_path / 'mine_fast.py')
    assert not fused.data_preprocessor.transforms.transforms
    assert_same_batches(fused, stock)


@pytest.mark.parametrize(
    ('name', 'options', 'widths'),
    [
        ('pipeline switch', {'custom_hooks.0.switch_epoch': 3}, [128, 128, 128, 48]),
        ('mode switch', {'train_cfg.max_epochs': 3}, [128, 96, 96]),
        ('mode switch', {'custom_hooks.0.skip_type_keys': ['mmdet.RandomFlip', 'Pad']}, [128] * 4),
        ('mode switch', {'train_dataloader.dataset.skip_type_keys': ['mmdet.Pad', 'mmdet.RandomFlip']}, [96] * 4),
        ('mmyolo', {'custom_hooks.0.num_last_epochs': 2}, [128, 48, 48, 48]),
    ],
)
def test_a_later_change_of_the_schedule_acts_on_fused_steps_as_on_stock_ones(name, options, widths, data, tmp_path):
    if name == 'mmyolo':
        pytest.importorskip('mmyolo')
    (tmp_path / 'mine.py').write_text(COMMON.replace('DATA', repr(data)) + RECIPES[name][0])
    assert main(['convert', str(tmp_path / 'mine.py'), '--to', 'workers']) == 0
    options = {**options, 'train_dataloader.num_workers': int('max_epochs' in str(options))}
    stock, fused = (recorded(tmp_path / file, options) for file in ('mine.py', 'mine_fast.py'))
    assert [inputs.shape[-1] for inputs, _ in stock.seen] == widths
    assert_same_batches(fused, stock)


def small_rtmdet(data):
    """mmdet's RTMDet, mosaic and switch and all, at a tenth of its size, for two epochs of one step."""
    base = find_config('mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py')
    stock = Config.fromfile(base).to_dict()
    data = dict(data, pipeline=shrunk(stock['train_pipeline']))
    return (
        f'_base_ = {str(base)!r}\n'
        + ''.join(f'_base_.model.{key} = {value}\n' for key, value in CSP.items())
        + f'train_dataloader = dict(batch_size=2, num_workers=1, pin_memory=False, dataset={data})\n'
        "train_dataloader['persistent_workers'] = False\n"
        'val_dataloader = val_cfg = val_evaluator = param_scheduler = None\n'
        'train_cfg = dict(max_epochs=2, dynamic_intervals=None)\n'
        'default_hooks = dict(checkpoint=None, logger=dict(interval=1))\n'
        f'_base_.custom_hooks[1].update(switch_epoch=1, switch_pipeline={shrunk(stock["train_pipeline_stage2"])})\n'
    )


def losses(log):
    return [float(loss) for loss in re.findall(r' loss: (\S+)', log)]


def test_mmdets_script_trains_the_file_as_fast_trains_the_original(data, tmp_path, capsys):
    (tmp_path / 'mine.py').write_text(small_rtmdet(data) + 'randomness = dict(seed=0)')
    assert main(['train', str(tmp_path / 'mine.py'), '--fast', '--work-dir', str(tmp_path / 'fast')]) == 0
    (log,) = (path.read_text() for path in (tmp_path / 'fast').glob('*/*.log'))
    assert re.search(r'fused +CachedMosaic', log)

    assert main(['convert', str(tmp_path / 'mine.py'), '--to', 'workers']) == 0
    (tmp_path / 'elsewhere').mkdir()
    script = Path(mmdet.__file__).parent / '.mim' / 'tools' / 'train.py'
    result = subprocess.run(
        [sys.executable, script, '../mine_fast.py'], cwd=tmp_path / 'elsewhere', capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert len(losses(log)) == 2 and losses(result.stdout) == pytest.approx(losses(log), rel=1e-2)


@pytest.mark.slow
def test_mmdets_script_trains_a_lazy_file(data, tmp_path):
    detector = Config.fromfile(find_config('mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'))
    detector.merge_from_dict({f'model.{key}': value for key, value in CSP.items()})
    text = f'{COMMON.replace("DATA", repr(data))}{RECIPES["lazy"][0]}\nmodel = {detector.to_dict()["model"]}\n'
    (tmp_path / 'mine.py').write_text(
        text + "default_scope, log_level, resize['scale'] = 'mmdet', 'INFO', (64, 64)\n"
        'default_hooks.update(logger=dict(type="LoggerHook", interval=1))'
    )
    assert main(['convert', str(tmp_path / 'mine.py'), '--to', 'device']) == 0
    script = Path(mmdet.__file__).parent / '.mim' / 'tools' / 'train.py'
    result = subprocess.run([sys.executable, script, 'mine_fast.py'], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(losses(result.stdout)) == 4


def narrow(model):
    """Thin out a ResNet and all that is stacked deep, and load no weights."""
    if model['backbone']['type'] == 'ResNet':
        model['backbone'].update(base_channels=4, stem_channels=4)
        model['neck']['in_channels'] = [channels // 16 for channels in model['neck']['in_channels']]
    for part in ('encoder', 'decoder'):
        if part in model:
            model[part]['num_layers'] = 2 if part == 'decoder' else 1
    if 'stacked_convs' in model.get('bbox_head', {}):
        model['bbox_head']['stacked_convs'] = 1
    model['backbone']['init_cfg'] = None


@pytest.mark.slow
@pytest.mark.parametrize('to', ['workers', 'device'])
@pytest.mark.parametrize('name', FAMILIES)
def test_a_converted_family_takes_a_training_step(name, to, data, tmp_path):
    pytest.importorskip(name.partition('::')[0])
    settings = Config.fromfile(find_config(name)).to_dict()
    narrow(settings['model'])
    settings['train_dataloader'].update(batch_size=2, num_workers=1, persistent_workers=False, pin_memory=False)
    for dataset in configs_in(settings['train_dataloader']['dataset']):
        if 'ann_file' in dataset:
            # Albu needs albumentations.
            dataset.update(data, pipeline=[step for step in dataset['pipeline'] if step['type'] != 'mmdet.Albu'])
    settings['optim_wrapper'] = dict(optimizer=dict(type='SGD', lr=0.01))
    settings.update(work_dir=str(tmp_path), load_from=None, randomness=dict(seed=0))
    Config(settings, format_python_code=False).dump(tmp_path / 'mine.py')
    assert main(['convert', str(tmp_path / 'mine.py'), '--to', to]) == 0

    cfg = Config.fromfile(tmp_path / 'mine_fast.py')
    runner = build_runner(cfg, ['train'])
    model = runner.model
    assert isinstance(model.data_preprocessor, BatchPreprocessor)
    model.init_weights()
    runner.message_hub.update_info_dict(dict(iter=0, epoch=0))
    before = [parameter.clone() for parameter in model.parameters()]
    loss = model.train_step(next(iter(runner.train_dataloader)), runner.build_optim_wrapper(cfg.optim_wrapper))['loss']
    assert 0 < loss.item() < math.inf
    assert not all(map(torch.equal, before, model.parameters()))
