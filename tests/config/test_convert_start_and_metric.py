"""What ``--fast`` and ``convert --to workers`` do to datasets and metrics."""

import pytest
from mmengine.config import Config
from mmengine.registry import DATASETS, METRICS, DefaultScope

import mmbatch
from mmbatch._utils import CLASSES, write_shapes
from mmbatch.cli import main
from mmbatch.config import load_config
from mmbatch.config.convert import Options, make_fast

RTMDET = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
YOLOV8 = 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py'

pytest.importorskip('ultrafast_pycocotools')


def fast(cfg, **options):
    """The report, on one line."""
    return ' '.join(make_fast(cfg, Options('workers', **options)).split())


def built(cfg, registry, settings):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return registry.build(settings)


@pytest.mark.parametrize(('name', 'kind'), [(RTMDET, 'CocoDataset'), (YOLOV8, 'YOLOv5CocoDataset')])
def test_datasets_within_wrappers_are_replaced_and_keep_their_samples(tmp_path, name, kind):
    pytest.importorskip(name.partition(':')[0])
    ann_file = str(write_shapes(tmp_path, 'train', 3, size=(64, 96), object_size=(16, 24)))
    cfg = load_config(name, {'val_evaluator.ann_file': ann_file})
    plain = dict(cfg.train_dataloader.dataset, ann_file=ann_file, metainfo=dict(classes=CLASSES), pipeline=[])
    repeated = dict(type='RepeatDataset', times=2, dataset=plain)
    cfg.train_dataloader.dataset = dict(type='ConcatDataset', datasets=[repeated, plain])
    stock = built(cfg, DATASETS, cfg.train_dataloader.dataset)

    report = fast(cfg, cache=str(tmp_path / 'cache'))
    assert report.count(f'{kind} -> mmbatch.{kind}') == report.count('CocoMetric -> mmbatch.CocoMetric') == 1
    assert 'annotations: kept as parsed in' in report
    ours = built(cfg, DATASETS, cfg.train_dataloader.dataset)
    assert type(ours.datasets[0].dataset) is type(ours.datasets[1]) is getattr(mmbatch, kind)
    assert not ours.datasets[1].data_bytes.flags.writeable
    assert [ours.get_data_info(index) for index in range(9)] == [stock.get_data_info(index) for index in range(9)]
    assert (cfg.val_dataloader.dataset.type, cfg.test_dataloader.dataset.type) == (f'mmbatch.{kind}', kind)
    assert type(built(cfg, METRICS, cfg.val_evaluator)) is mmbatch.CocoMetric


@pytest.mark.parametrize('kept', ['CocoMetric', 'CocoDataset'])
def test_keep_leaves_one_part(kept):
    cfg = load_config(RTMDET)
    assert f'{kept}: stays, as you asked' in fast(cfg, keep=(kept,))
    types = {cfg.val_evaluator.type, cfg.test_evaluator.type, cfg.train_dataloader.dataset.type}
    assert [each for each in types if not each.startswith('mmbatch.')] == [kept]


def test_keep_reaches_the_parts_that_the_data_flag_puts_in(shapes_folder, tmp_path):
    cfg = load_config('coco_folder', {'coco_folder.root': str(shapes_folder)})
    fast(cfg, keep=('CocoFolderMetric', 'CocoFolderDataset'), cache=str(tmp_path))
    assert built(cfg, METRICS, cfg.val_evaluator).fast is False
    assert 'cache' not in cfg.train_dataloader.dataset


def test_without_the_library_the_metric_is_still_ours_and_the_report_names_the_library_once(monkeypatch):
    monkeypatch.setattr('mmbatch.config.convert._run.find_spec', lambda name: None)
    cfg = load_config(RTMDET)
    assert fast(cfg).count('pip install ultrafast-pycocotools') == 1
    assert cfg.val_evaluator.type == cfg.test_evaluator.type == 'mmbatch.CocoMetric'


def test_subclasses_stay():
    cfg = load_config(RTMDET, {'train_dataloader.dataset.type': 'LVISV1Dataset'})
    cfg.val_evaluator = [dict(type='LVISMetric'), dict(type='CocoMetric')]
    report = fast(cfg)
    assert [metric.type for metric in cfg.val_evaluator] == ['LVISMetric', 'mmbatch.CocoMetric']
    assert cfg.train_dataloader.dataset.type == 'LVISV1Dataset'
    assert 'LVISMetric stays' in report and 'LVISV1Dataset stays' in report


def test_a_written_config_has_both_and_its_cache_serves_the_data_flag(shapes_folder, tmp_path):
    output = str(tmp_path / 'mine.py')
    cache = str(tmp_path / 'cache')
    assert main(['convert', RTMDET, '--to', 'workers', '--cache', cache, '-o', output]) == 0
    cfg = Config.fromfile(output)
    assert cfg.val_evaluator.type == cfg.test_evaluator.type == 'mmbatch.CocoMetric'
    assert (cfg.train_dataloader.dataset.type, cfg.train_dataloader.dataset.cache) == ('mmbatch.CocoDataset', cache)

    cfg = load_config(output, {'coco_folder.root': str(shapes_folder)})
    assert not built(cfg, DATASETS, cfg.val_dataloader.dataset).data_bytes.flags.writeable
