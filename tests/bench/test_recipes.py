"""The recipe suites run, at a tiny size. What they measure is not judged here."""

from argparse import Namespace

import pytest

from mmbatch._utils import InputError
from mmbatch.bench import _photos, _recipes, _runner, _stock
from tests.narrow import shrunk


@pytest.fixture
def args(monkeypatch):
    load = _stock.load_config

    def load_small(name):
        cfg = load(name)
        cfg.train_dataloader.update(dataset=shrunk(cfg.train_dataloader.dataset), batch_size=4)
        return cfg

    monkeypatch.setattr(_stock, 'load_config', load_small)
    return Namespace(seconds=0.01, data=None, recipes=['RTMDet'])


def test_recipes(args):
    (report,) = _recipes.run(args)
    assert [row['path'] for row in report.rows[:4]] == ['stock', '--fast', '--fast --cache', '--to device']
    assert report.rows[0]['faster by'] == 1 and all(row['mean boxes'] > 1 for row in report.rows)


@pytest.mark.slow
def test_photos(args, monkeypatch):
    monkeypatch.setattr(_photos, '_PIXELS', 1e5)
    (report,) = _photos.run(args)
    assert [row['path'] for row in report.rows if 'peak MB' in row] == ['stock', '--fast', '--fast --cache']


@pytest.mark.slow
def test_runner(args, monkeypatch):
    monkeypatch.setattr(_runner, '_STEP_SECONDS', (0.01,))
    thread, rates = _runner.run(args)
    assert len(thread.rows) == 3 and 'stand-in' in rates.note
    assert all(0 < rates.rows[0][path] < rates.rows[0]['no data at all'] for path in _runner._PATHS)


def test_an_unknown_recipe_is_named():
    with pytest.raises(InputError, match=r'no recipe YOLO9.*YOLOv8-s'):
        _stock.chosen(['YOLO9'])
