"""The recipe suites run, at a tiny size. What they measure is not judged here."""

import os
from argparse import Namespace
from importlib.util import find_spec
from unittest import mock

import cv2
import numpy as np
import pytest

from mmbatch._utils import InputError
from mmbatch.bench import _data, _harness, _photos, _recipes, _stock, _training, _ultralytics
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


def test_recipes(args, monkeypatch):
    monkeypatch.setattr(_recipes, '_processor_cache_bytes', lambda: 4 << 20)
    (report,) = _recipes.recipes(args)
    rows = {row['path']: row for row in report.rows}
    assert list(rows)[:3] == ['stock', '--fast', '--fast --no-cache']
    assert {'--fast, OpenCV', '--fast --no-cache, OpenCV', '--fast, large set', '--to device'} <= rows.keys()
    assert rows['stock']['faster by'] == 1 and all(row['mean boxes'] > 1 for row in report.rows)
    assert 0 < rows['--fast']['floor'] < rows['--fast --no-cache']['floor']
    assert '64 distinct files' in report.note


@pytest.mark.parametrize('name', ['YOLOv8-s', 'Faster-R-CNN'])
def test_a_timed_side_decodes_nothing_with_the_cache_and_each_image_once_without(name, args, tmp_path, monkeypatch):
    pytest.importorskip(_stock.STOCK[name].partition('::')[0])
    sides = _recipes.sides_of(_stock.recipe_config(name, _data.data_options(None, tmp_path)))
    for path, share in (('--fast', 0), ('--fast --no-cache', 1)):
        monkeypatch.setattr(cv2, 'imdecode', mock.Mock(wraps=cv2.imdecode))
        sides[path].run_until(0)
        assert cv2.imdecode.call_count == share * len(sides[path].boxes)


def test_a_side_has_its_own_kernels_and_the_others_keep_the_users(monkeypatch):
    monkeypatch.setenv('MMBATCH_JIT', 'portable')
    seen = []

    def batches():
        while True:
            seen.append(getattr(_harness.active_kernels(), 'instruction_set', None))
            yield None, [()]

    for side in [_recipes.Side(batches(), 1, jit) for jit in ('0', None)]:
        side.run_until(0)
    assert seen == [None, 'portable'] * 2 and os.environ['MMBATCH_JIT'] == 'portable'


def test_the_large_set_is_distinct_files_of_the_same_pixels_and_objects(tmp_path):
    data = _data.data_options(None, tmp_path)
    large = _data.copied(data, tmp_path / 'large', 32 * 480 * 640 * 3 + 1)
    assert len({file.read_bytes() for file in _data.image_folder(large).iterdir()}) == 64

    def contents(data):
        coco = _data.read_labels(data)
        return [
            (
                hash(_data.decode(_data.image_folder(data) / image['file_name']).tobytes()),
                [each['bbox'] for each in coco['annotations'] if each['image_id'] == image['id']],
            )
            for image in coco['images']
        ]

    assert contents(large) == 2 * contents(data)


@pytest.mark.slow
def test_every_recipe_runs_on_every_side(monkeypatch):
    load = _stock.load_config
    monkeypatch.setattr(_stock, 'load_config', lambda name: load(name, {'train_dataloader.batch_size': 2}))
    monkeypatch.setattr(_recipes, '_warm_up', lambda cfg: 0)
    monkeypatch.setattr(_recipes, '_processor_cache_bytes', lambda: 0)
    (report,) = _recipes.recipes(Namespace(seconds=0, data=None, recipes=None))
    timed = {(row['recipe'], row['path']) for row in report.rows if row['ms an image'] > 0}
    assert {(name, path) for name in _stock.chosen(None) for path in _stock.PATHS} <= timed


@pytest.mark.slow
def test_photos(args, monkeypatch):
    monkeypatch.setattr(_data, '_PHOTO_PIXELS', 1e5)
    (report,) = _photos.photos(args)
    assert [row['path'] for row in report.rows if 'peak MB' in row] == ['stock', '--fast', '--fast --no-cache']


@pytest.mark.slow
def test_runner(args, monkeypatch):
    monkeypatch.setattr(_training, '_STEP_SECONDS', (0.01,))
    thread, rates = _training.runner(args)
    assert len(thread.rows) == 4 and 'stand-in' in rates.note
    assert all(0 < rates.rows[0][path] < rates.rows[0]['no data at all'] for path in _training._RUNNER_PATHS)


def test_ultralytics_gives_as_many_boxes_with_its_cache_as_without(tmp_path):
    if not find_spec('ultralytics'):  # Only the benchmark may import it, since it first turns its network use off.
        pytest.skip('ultralytics is not installed')

    def mean_boxes():
        peers = _ultralytics.ultralytics_batches(_data.data_options(None, tmp_path), tmp_path)
        return [np.mean([len(each) for _ in range(6) for each in next(batches)[1]]) for _, batches, _ in peers]

    without, cached = _harness.isolated(mean_boxes)
    assert without > 1 and cached == pytest.approx(without, rel=0.3)


def test_an_unknown_recipe_is_named():
    with pytest.raises(InputError, match=r'no recipe YOLO9.*YOLOv8-s'):
        _stock.chosen(['YOLO9'])
