"""``mmbatch.CocoMetric`` gives and logs the figures of mmdet's, wherever those are right."""

import json
import re
import sys

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from mmdet import evaluation
from mmengine.logging import MMLogger
from pycocotools import mask as run_length

from mmbatch._utils import InputError
from mmbatch.datasets.metrics import CocoFolderMetric, CocoMetric, _coco_metric, encode_masks
from mmbatch.datasets.metrics._evaluation import fast_library
from tests.datasets.metrics.validations import CLASSES, figures_of, make_validation

OPTIONS = st.fixed_dictionaries(
    {
        'metric': st.sampled_from([['bbox', 'segm'], ['segm', 'proposal'], 'bbox']),
        'classwise': st.booleans(),
        'proposal_nums': st.sampled_from([(100, 300, 1000), (100, 1, 10), (100, 2, 3)]),
        'metric_items': st.sampled_from([None, None, ['mAP', 'AR@100', 'AR_m@1000']]),
        'iou_thrs': st.sampled_from([None, None, np.linspace(0.5, 0.75, 6)]),
    }
)
ID_STYLES = st.sampled_from(['ascending', 'shuffled', 'from zero', 'text'])


def assert_same_figures(ours, stock):
    assert list(ours) == sorted(stock, key=lambda name: name.endswith('_precision'))
    np.testing.assert_equal(ours, stock)


def logged_figures(metric, samples, capsys, monkeypatch):
    """Those that it returns, and the lines that it logs or prints with figures in them."""
    lines = []
    monkeypatch.setattr(MMLogger.get_current_instance(), '_log', lambda level, message, *_, **__: lines.append(message))
    capsys.readouterr()
    figures = figures_of(metric, samples)
    lines += capsys.readouterr().out.splitlines()
    return figures, [line for line in lines if re.search('Average|copypaste|category|AR@|empty', line)]


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), options=OPTIONS, ids=ID_STYLES, from_file=st.booleans())
def test_every_figure_is_stocks(tmp_path_factory, capsys, monkeypatch, seed, options, ids, from_file):
    pytest.importorskip('ultrafast_pycocotools')
    file, samples = make_validation(tmp_path_factory.mktemp('metric'), seed, ids)
    options = dict(options, ann_file=file if from_file else None)
    if ids in ('shuffled', 'text') and from_file:  # Stock would give the classes each other's figures.
        options['classwise'] = False
    stock, stock_lines = logged_figures(evaluation.CocoMetric(**options), samples, capsys, monkeypatch)
    metric = CocoMetric(**options)
    for _ in range(2):  # The second validation reuses the ground truth.
        ours, lines = logged_figures(metric, samples, capsys, monkeypatch)
        assert_same_figures(ours, stock)
        assert lines == stock_lines
    assert list(metric._evaluations) == [fast_library()]


@pytest.mark.parametrize(
    'case', ['no library', 'a broken library', 'fast=False', 'a NaN', 'no detections', 'half precision']
)
def test_the_rare_cases_are_stocks_too(tmp_path, monkeypatch, case):
    file, samples = make_validation(tmp_path, 3)
    for sample in samples:
        found = sample['pred_instances']
        if case == 'a NaN':
            found['scores'][:1] = float('nan')
        if case == 'no detections':
            found.update({key: value[:0] for key, value in found.items()})
        if case == 'half precision':
            found.update(bboxes=found['bboxes'].half(), scores=found['scores'].half())
    if case == 'no library':
        monkeypatch.setattr(_coco_metric, 'fast_library', lambda: None)
    if case == 'a broken library':
        (tmp_path / 'ultrafast_pycocotools.py').write_text('raise OSError("an undefined symbol")')
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, 'ultrafast_pycocotools', raising=False)
        monkeypatch.setattr(_coco_metric, 'fast_library', fast_library.__wrapped__)
    options = dict(ann_file=file, metric=['bbox', 'segm'], classwise=True)
    ours = CocoMetric(**options, fast=case != 'fast=False')
    assert_same_figures(figures_of(ours, samples), figures_of(evaluation.CocoMetric(**options), samples))


@pytest.mark.parametrize('format_only', [False, True])
def test_result_files_are_stocks_and_are_written_only_on_request(tmp_path, monkeypatch, format_only):
    _, samples = make_validation(tmp_path, 1)
    for name, kind in dict(ours=CocoMetric, stock=evaluation.CocoMetric).items():
        figures_of(kind(metric=['bbox', 'segm'], outfile_prefix=str(tmp_path / name), format_only=format_only), samples)
    for kind in ('bbox', 'segm', 'gt'):
        ours, stock = (json.loads((tmp_path / f'{name}.{kind}.json').read_text()) for name in ('ours', 'stock'))
        if kind == 'gt':
            del ours['info'], stock['info']
        assert ours == stock

    monkeypatch.setattr(json, 'dump', None)
    monkeypatch.setattr(json, 'dumps', None)
    assert figures_of(CocoFolderMetric(metric=['bbox', 'segm']), samples)['coco/segm_mAP'] > 0


def test_a_subclass_keeps_its_methods(tmp_path):
    class Shifted(CocoFolderMetric):
        def xyxy2xywh(self, bbox):
            return super().xyxy2xywh(bbox + 1000)

    _, samples = make_validation(tmp_path, 1)
    assert figures_of(CocoFolderMetric(), samples)['coco/bbox_mAP'] > 0
    assert figures_of(Shifted(), samples)['coco/bbox_mAP'] == 0


def test_max_detections_is_the_limit_of_map(tmp_path):
    file, samples = make_validation(tmp_path, 5)
    ours = figures_of(CocoMetric(file, max_detections=3, classwise=True), samples)
    stock = figures_of(evaluation.CocoMetric(file, proposal_nums=(1, 2, 3), classwise=True), samples)
    by_class = [stock[f'coco/{name}_precision'] for name in CLASSES]
    assert ours.pop('coco/bbox_mAP') == pytest.approx(np.nanmean(by_class), abs=0.001)
    del stock['coco/bbox_mAP']
    assert_same_figures(ours, stock)


def test_an_image_of_another_file_is_named(tmp_path):
    file, samples = make_validation(tmp_path, 1)
    samples[2]['img_id'] = 999
    with pytest.raises(InputError, match='the id 999 is not in the ann_file'):
        figures_of(CocoMetric(file), samples)


def test_other_metrics_still_get_the_masks(tmp_path):
    file, samples = make_validation(tmp_path, 1)
    CocoMetric(file).process({}, samples)
    assert all(isinstance(sample['pred_instances']['masks'], torch.Tensor) for sample in samples)


@given(arrays(bool, st.tuples(st.integers(0, 3), st.integers(1, 7), st.integers(1, 7))))
@example(np.ones((1, 3, 4), bool))
@example(np.zeros((1, 3, 4), bool))
def test_a_code_from_the_crop_is_the_code_of_the_whole_mask(masks):
    assert encode_masks(masks) == [run_length.encode(np.asfortranarray(mask, np.uint8)) for mask in masks]


def test_masks_that_are_views_are_encoded_alike():
    masks = (np.random.default_rng(0).random((3, 9, 12)) < 0.5).transpose(0, 2, 1)[:, 1:, ::2]
    assert encode_masks(masks) == [run_length.encode(np.asfortranarray(mask, np.uint8)) for mask in masks]
