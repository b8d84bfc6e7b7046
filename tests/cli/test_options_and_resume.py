"""Paths on the command line, the choice of a checkpoint, and ``--tta`` on tiles."""

import os
import shutil
from unittest import mock

import pytest
import torch
from mmengine.runner import Runner

from mmbatch.cli import main
from mmbatch.cli._arguments import read_options
from mmbatch.cli._parser import parse


@pytest.fixture
def configured():
    """Runs a command as far as the config that it would give to a Runner."""

    def configured(*arguments):
        with mock.patch.object(Runner, 'from_cfg', side_effect=KeyboardInterrupt) as build:
            assert main(list(map(str, arguments))) == 130
        return build.call_args.args[0]

    return configured


@pytest.mark.parametrize('name', ['my data', '2024.10', '007', 'a,b', '[old] (2)', 'true'])
def test_a_folder_keeps_its_name(name, shapes_folder, tmp_path, monkeypatch, configured):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes_folder, name)
    options = [f'{key}={name}' for key in ('coco_folder.root', 'work_dir', 'load_from')]
    cfg = configured('train', 'coco_folder', '--cfg-options', *options)
    assert cfg.train_dataloader.dataset.data_root == cfg.work_dir == cfg.load_from == name


def test_the_work_folder_has_the_name_that_was_typed(configured):
    cfg = configured('train', 'mask-rcnn_r50_fpn_mstrain-poly_3x_coco')
    assert os.path.basename(cfg.work_dir) == 'mask-rcnn_r50_fpn_mstrain-poly_3x_coco'
    assert 'mstrain' not in os.path.basename(cfg.filename)


def test_other_values_are_read_as_in_mmengine_but_keep_their_spaces():
    expected = {
        'a.classes=(traffic light, car )': ('traffic light', 'car'),
        'a.scales=[ (1, 2), (3,4)]': [(1, 2), (3, 4)],
        'a.drop_path=0.1': 0.1,
        'a.ann_file=[x.json,y z.json]': ['x.json', 'y z.json'],
        "a.data_root='x y'": 'x y',
        'a.data_prefix.img=01': '01',
        'load_from=None': None,
        'coco_folder.check_images=false': False,
        'coco_folder.val_share=0.2': 0.2,
    }
    options = parse(['demo', '--cfg-options', *expected], '0').cfg_options
    assert list(read_options(options).values()) == list(expected.values())


@pytest.mark.parametrize('how', [['--resume'], ['--cfg-options', 'resume=True']], ids=['flag', 'config'])
@pytest.mark.parametrize(
    ('last', 'times', 'expected'),
    [
        ('', {2: 2, 9: 3, 10: 4}, 10),
        (None, {2: 2, 3: 3}, 3),
        ('/old/name/epoch_3.pth', {2: 2, 3: 3}, 3),
        ('epoch_2.pth', {2: 2, 3: 3}, 3),
        ('epoch_3.pth', {2: 2, 3: 'cut'}, 2),
        ('epoch_2.pth', {2: 5, 3: 'cut', 12: 1}, 2),
        ('', {1: 'cut'}, None),
    ],
    ids=['empty', 'absent', 'renamed', 'behind', 'cut short', 'earlier run', 'none whole'],
)
def test_a_resume_finds_the_newest_whole_checkpoint(tmp_path, configured, how, last, times, expected):
    for epoch, time in times.items():
        torch.save(dict(meta=dict(time=f'20240101_00000{time}')), path := tmp_path / f'epoch_{epoch}.pth')
        os.truncate(path, 200 if time == 'cut' else path.stat().st_size)
    torch.save({}, tmp_path / 'best_coco_bbox_mAP_epoch_99.pth')
    if last is not None:
        (tmp_path / 'last_checkpoint').write_text(last and str(tmp_path / last))
    (config := tmp_path / 'mine.py').write_text(
        'model = train_dataloader = dict(a=1)\nresume = False\nload_from = None'
    )
    cfg = configured('train', config, '--work-dir', tmp_path, *how)
    assert (cfg.resume, cfg.load_from) == (bool(expected), expected and str(tmp_path / f'epoch_{expected}.pth'))


def test_test_time_augmentation_never_shrinks_a_scene_before_tiling(shapes_folder, tmp_path, configured, capsys):
    torch.save({}, checkpoint := tmp_path / 'a.pth')
    options = ['--tta', '--cfg-options', f'coco_folder.root={shapes_folder}']
    cfg = configured('test', 'tiled_shapes', checkpoint, *options)
    assert 'Resize' not in str(cfg.test_dataloader) and cfg.model.tta_cfg.max_per_img is None

    (config := tmp_path / 'mine.py').write_text(
        "_base_ = 'mmbatch::coco_folder.py'\n"
        "model = dict(type='mmbatch.TiledDetector', detector='RTMDet', tile_size=64)\n"
        'test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline[::3]))'
    )
    assert main(['test', str(config), str(checkpoint), *options]) == 1
    assert 'would shrink each scene before it is tiled' in capsys.readouterr().err
