"""The configs and checkpoints that each release stored still resume. A release's folders never change.

In each, ``tiny_fast.py`` is what ``convert`` made of ``tiny.py``, and training with it saved the other two files.
``0.1.0`` and ``0.3.0-device`` run their recipe on the device. Those named ``val-share`` were trained with ``SPLIT``.
"""

import shutil
from pathlib import Path

import pytest
import torch
from mmengine.registry import DATASETS, DefaultScope
from mmengine.runner import CheckpointLoader

from mmbatch.cli import main
from mmbatch.config import load_config

pytestmark = pytest.mark.portable

FOLDER = Path(__file__).parent
SPLIT = ['--data', 'scenes', '--cfg-options', 'coco_folder.val_share=0.3']


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resume(release, config, *flags):
    shutil.copytree(FOLDER / release, '.', dirs_exist_ok=True)
    assert main(['train', config, '--work-dir', 'run', '--resume', 'epoch_1.pth', *flags]) == 0

    before, after = (CheckpointLoader.load_checkpoint(path) for path in ('epoch_1.pth', 'run/epoch_2.pth'))
    assert not Path('run/epoch_1.pth').exists()
    assert (after['meta']['epoch'], after['meta']['iter']) == (2, 2 * before['meta']['iter'])
    assert after['state_dict'].keys() == before['state_dict'].keys()
    for name, weights in before['state_dict'].items():
        if name.endswith('conv.weight'):  # The rate is still warming up, so they have hardly moved.
            torch.testing.assert_close(after['state_dict'][name], weights, atol=0.01, rtol=0)


@pytest.mark.parametrize('release', ['0.1.0', '0.2.0', '0.3.0', '0.3.0-device', '0.4.0'])
@pytest.mark.parametrize('config', ['tiny_fast.py', 'saved.py'])
def test_its_checkpoint_resumes_with_a_config_that_it_wrote(release, config):
    assert main(['draw', 'scenes', '--size', '64']) == 0
    resume(release, config)


@pytest.mark.parametrize('release', ['0.3.0-val-share', '0.4.0-val-share'])
@pytest.mark.parametrize(('config', 'flags'), [('tiny_fast.py', SPLIT), ('saved.py', [])], ids=['flags', 'saved'])
def test_a_run_with_a_share_for_validation_resumes_on_its_own_split(release, config, flags):
    assert main(['draw', 'scenes', '--size', '64', '--images', '10']) == 0
    for path in ['scenes/val.json', *Path('scenes/images').glob('val_*')]:
        Path(path).unlink()
    resume(release, config, *flags)

    with DefaultScope.overwrite_default_scope('mmdet'):
        dataset = DATASETS.build(load_config(f'run/{config}').val_dataloader.dataset)
    names = {Path(dataset.get_data_info(index)['img_path']).stem for index in range(len(dataset))}
    assert names == {'train_0002', 'train_0005', 'train_0009'}
