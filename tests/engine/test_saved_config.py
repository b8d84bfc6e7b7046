"""A run with mmengine's own formatter and report of the environment, which the other tests skip to save time."""

import pytest

from mmbatch.cli import main
from mmbatch.config import load_config


@pytest.fixture(scope='module')
def plain_logs():
    """Takes the place of the fixture in conftest.py that skips them."""


def test_a_formatted_saved_config_loads_and_tests_its_checkpoint(small_options, tmp_path):
    options = [f'{key}={value}' for key, value in small_options.items()]
    assert main(['train', 'coco_folder', '--fast', '--work-dir', str(tmp_path), '--cfg-options', *options]) == 0
    (log,) = tmp_path.glob('*/*.log')
    assert 'PyTorch compiling details' in log.read_text('utf-8')

    saved = tmp_path / 'coco_folder.py'
    assert '\nmodel = dict(' in saved.read_text('utf-8'), 'only the formatter writes those spaces'
    dataset = load_config(str(saved)).train_dataloader.dataset
    assert 'mmbatch.Fused' in [step.type for step in dataset.pipeline]
    assert main(['test', str(saved), str(tmp_path / 'epoch_2.pth'), '--work-dir', str(tmp_path / 'test')]) == 0
