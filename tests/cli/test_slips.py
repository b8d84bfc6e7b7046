"""What a newcomer gets wrong in a config is answered with the line to write."""

from pathlib import Path

import pytest
from mmengine.registry import FUNCTIONS

from mmbatch import PixelTransform, packed_collate
from mmbatch._utils import write_shapes
from mmbatch.cli import main
from mmbatch.registry import MODELS
from tests.pointed import RTMDET, narrowed


class Negative(PixelTransform):
    def apply(self, image, rng):
        return 255 - image


def in_the_pipeline(step):
    return f'train_dataloader = dict(dataset=dict(pipeline=[dict(type="LoadImageFromFile"), {step}]))'


def in_the_preprocessor(**settings):
    return f'model = dict(data_preprocessor={settings})'


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(MODELS.module_dict, 'Negative', Negative)
    monkeypatch.setitem(FUNCTIONS.module_dict, 'my_collate', packed_collate)
    for seed, split in enumerate(['train', 'val']):
        write_shapes(Path('shapes'), split, 2, seed, size=(64, 64))

    def error_of(line, *flags):
        Path('mine.py').write_text(f'_base_ = {RTMDET!r}\n{line}')
        assert main(['train', 'mine.py', *flags, *narrowed(RTMDET)]) == 1
        return capsys.readouterr().err

    return error_of


@pytest.mark.parametrize(
    ('line', 'fix'),
    [
        (in_the_pipeline(dict(type='mmbatch.Negative')), "Write dict(type='mmbatch.Fused'"),
        (in_the_pipeline(dict(type='Negative')), "Write dict(type='mmbatch.Fused'"),
        (in_the_pipeline(dict(type='Fused', transforms=[])), "Write type='mmbatch.Fused'"),
        (in_the_pipeline(dict(type='mmbatch.Fused', transforms=[dict(type='mmbatch.Other')])), 'custom_imports'),
        (in_the_preprocessor(type='BatchPreprocessor'), "Write type='mmbatch.BatchPreprocessor'"),
        (in_the_preprocessor(transforms=[dict(type='mmbatch.Negative')]), 'Set model.data_preprocessor.type to'),
        (in_the_preprocessor(batch_augments=[dict(type='mmbatch.Negative')]), 'cannot run in batch_augments'),
        ('train_dataloader = dict(collate_fn=dict(type="mmbatch.my_collate"))', "Write type='my_collate'"),
    ],
)
def test_a_misplaced_name_gets_its_fix(line, fix, train):
    assert fix in train(line, '--data', 'shapes')


def test_without_coco_it_names_the_flag_for_other_labels(train):
    assert 'give --data FOLDER' in train('')
