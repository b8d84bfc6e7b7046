"""What differs on Windows: spawned workers, drives, open files and cp1252. ``make test-windows`` runs it under Wine."""

import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest
from mmengine.config import Config

from mmbatch._utils import write_shapes
from mmbatch.cli import main
from mmbatch.config import SMALL_RTMDET, find_config
from mmbatch.transforms import LoadShrunkImage, bytes_cached_in, room_in_memory

pytestmark = [pytest.mark.portable, pytest.mark.skipif(sys.platform != 'win32', reason='needs Windows')]


def test_training_with_fast_and_a_cache_on_a_chinese_path_with_the_output_piped(tmp_path):
    folder = tmp_path / '我的 照片'
    for seed, split in enumerate(['train', 'val']):
        write_shapes(folder / 'data', split, 4, seed, size=(288, 384), object_size=(60, 120))
    options = {
        **SMALL_RTMDET,
        'train_dataloader.num_workers': 2,
        'train_dataloader.batch_size': 2,
        'train_cfg.max_epochs': 2,
        'train_cfg.val_interval': 2,
    }
    command = [sys.executable, '-m', 'mmbatch', 'train', 'coco_folder', '--fast']
    command += ['--data', folder / 'data', '--cache', folder / 'cache', '--work-dir', folder / 'run']
    command += ['--cfg-options', *(f'{key}={value}' for key, value in options.items())]
    result = subprocess.run(command, input='', capture_output=True, encoding='cp1252')
    assert result.returncode == 0, result.stdout + result.stderr
    assert 'UnicodeEncodeError' not in result.stderr
    assert 'coco/bbox_mAP' in result.stdout
    assert (folder / 'run' / 'epoch_2.pth').is_file()
    assert bytes_cached_in(folder / 'cache') > 4 * 100 * 100 * 3


def test_a_config_on_another_drive_is_converted(tmp_path):
    source = find_config('mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py')
    if source.resolve().drive == tmp_path.resolve().drive:
        pytest.skip('needs the temporary folder on another drive')
    assert main(['convert', str(source), '--to', 'workers', '-o', str(tmp_path / 'fast.py')]) == 0
    assert Config.fromfile(tmp_path / 'fast.py').train_dataloader.collate_fn.type == 'packed_collate'


def test_images_are_decoded_each_time_where_linux_would_keep_them_in_memory(tmp_path):
    cv2.imencode('.png', np.full((8, 8, 3), 7, np.uint8))[1].tofile(tmp_path / 'a.png')
    load = pickle.loads(pickle.dumps(LoadShrunkImage([], cache=True)))
    assert (load(dict(img_path=tmp_path / 'a.png'))['img'] == 7).all()
    assert room_in_memory() == 0


def test_the_cache_goes_on_growing_while_it_is_mapped(tmp_path):
    load = LoadShrunkImage([], cache=str(tmp_path))
    for level in (1, 2, 10, 13):  # The last two would be line ends, in a file that is opened as text.
        cv2.imencode('.png', np.full((8, 8, 3), level, np.uint8))[1].tofile(tmp_path / 'a.png')
        for _ in range(2):
            assert (load(dict(img_path=tmp_path / 'a.png'))['img'] == level).all()
    assert bytes_cached_in(tmp_path) == 4 * (8 * 8 * 3 + 128)
