"""``train`` and ``preview`` say so if no object reaches the model."""

import json

import pytest
from mmengine.runner import Runner

from mmbatch.cli import main
from tests.recorder import LOAD, PACK, RESIZE, draw, recording_config

REFINING = [
    dict(type='LoadImageFromFile'),
    dict(type='mmyolo.LoadAnnotations', with_mask=True, mask2bbox=True),
    dict(type='mmyolo.RemoveDataElement', keys=['gt_masks']),
    PACK,
]


def written(folder, pipeline, change=None):
    data = draw(folder)
    coco = json.loads((folder / 'train.json').read_text())
    coco['annotations'] = [{**each, **(change or {})} for each in coco['annotations']]
    (folder / 'train.json').write_text(json.dumps(coco))
    cfg = recording_config(data, folder / 'work', pipeline, log_level='INFO')
    cfg.train_cfg.max_epochs = 1
    cfg.dump(folder / 'mine.py')
    return str(folder / 'mine.py')


@pytest.mark.parametrize('command', [['train'], ['train', '--fast'], ['preview']])
def test_a_recipe_that_needs_outlines_refuses_labels_without_them(command, tmp_path, capsys):
    pytest.importorskip('mmyolo')
    assert main([*command, written(tmp_path, REFINING, dict(segmentation=[]))]) == 1
    said = capsys.readouterr().err
    assert 'no object reaches the model' in said and 'no outlines' in said


@pytest.mark.parametrize('command', ['train', 'preview'])
@pytest.mark.parametrize(
    ('steps', 'change', 'cause', 'status'),
    [
        ([dict(type='FilterAnnotations', min_gt_bbox_wh=(99, 99), keep_empty=False)], {}, 'crops and filters', 0),
        ([], dict(iscrowd=1), 'regions to ignore', 1),
        ([], dict(category_id=77), 'no labels', 1),
    ],
)
def test_other_causes_are_named_and_the_certain_ones_stop(command, steps, change, cause, status, tmp_path, capsys):
    assert main([command, written(tmp_path, [*LOAD, *steps, PACK], change)]) == status
    said = ''.join(capsys.readouterr())
    assert 'no object reaches the model' in said and cause in said


def test_the_trial_leaves_no_trace_and_the_report_comes_last(tmp_path, monkeypatch, capsys):
    runners = []
    train = Runner.train

    def noting(runner):
        assert runner.train_dataloader.dataset.pipeline.transforms[2].results_cache == []
        runners.append(runner)
        return train(runner)

    monkeypatch.setattr(Runner, 'train', noting)
    config = written(tmp_path, [*LOAD, dict(type='CachedMosaic'), RESIZE, PACK])
    assert main(['train', config, '--keep', 'CachedMosaic']) == 0
    said = capsys.readouterr().out
    assert len(runners) == 1 and 'no object' not in said.replace('leaves no object', '')
    assert said.index('Converted by --fast') < said.index('creating index') < said.index('Epoch(train)')
