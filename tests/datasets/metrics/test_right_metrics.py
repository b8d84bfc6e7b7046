"""Figures that mmdet's ``CocoMetric`` gets wrong, from the commands and from the metric alone."""

import json
import shlex

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.fileio import load
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import InstanceData

from mmbatch._utils import InputError
from mmbatch.cli import main
from mmbatch.config import load_config
from mmbatch.datasets.metrics import CocoMetric
from tests.stand_in import BOX, ColourDetector, figures_in, paint, write_coco, write_config
from tests.versions import IS_ONEDL

GRID = [('red', (x, y, x + 3, y + 3)) for x in range(0, 100, 5) for y in range(0, 75, 5)]
DETR = 'mmdet::detr/detr_r18_8xb2-500e_coco.py'


class Subclass(CocoMetric):
    """It runs mmdet's code."""


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def train(tmp_path, *arguments, **config):
    file = write_config(tmp_path / 'mine.py', tmp_path / 'data', **config)
    assert main(['train', file, '--work-dir', str(tmp_path / 'run'), *arguments]) == 0
    return figures_in(tmp_path / 'run')


def measure(metric, boxes, labels, images=(1, 2), size=(100, 100), meta=None, **fields):
    """The figures of the same detections in each image."""
    found = dict(
        bboxes=torch.tensor(boxes).float(), labels=torch.tensor(labels), scores=torch.ones(len(labels)), **fields
    )
    metric.dataset_meta = dict(classes=('red', 'green'), **(meta or {}))
    metric.process({}, [dict(img_id=key, ori_shape=size, pred_instances=found) for key in images])
    return metric.evaluate(len(images))


@pytest.fixture
def only_red(tmp_path):
    return write_coco(tmp_path / 'data', objects=[('red', BOX)]) / 'val.json'


@pytest.mark.parametrize('flags', [[], ['--fast']])
def test_each_class_has_its_own_figure_and_the_best_checkpoint_goes_by_map(tmp_path, flags):
    data = write_coco(tmp_path / 'data', categories=[(2, 'red'), (1, 'green')])
    for name in ('val0.png', 'val1.png'):
        paint(data / 'images' / name, [('red', BOX)], shade=50)  # The green object can't be found.
    options = ['val_evaluator.classwise=True', 'default_hooks.checkpoint.save_best=auto']
    figures = train(tmp_path, *flags, '--cfg-options', *options)
    assert (figures['coco/red_precision'], figures['coco/green_precision']) == (1, 0)
    assert [path.name for path in (tmp_path / 'run').glob('best_*')] == ['best_coco_bbox_mAP_epoch_1.pth']


def test_the_best_checkpoint_goes_by_map_with_the_data_flag(tmp_path):
    data = write_coco(tmp_path / 'data')
    options = ['val_evaluator.classwise=True', 'default_hooks.checkpoint.save_best=auto']
    train(tmp_path, '--data', str(data), '--cfg-options', *options)
    assert [path.name for path in (tmp_path / 'run').glob('best_*')] == ['best_coco_bbox_mAP_epoch_1.pth']


def test_an_annotation_with_the_id_0_is_found_by_train_and_test(tmp_path, only_red):
    edit(only_red, lambda content: content['annotations'][0].update(id=0))
    assert train(tmp_path)['coco/bbox_mAP'] == 1
    checkpoint = str(tmp_path / 'run' / 'epoch_1.pth')
    assert main(['test', str(tmp_path / 'mine.py'), checkpoint, '--work-dir', str(tmp_path / 'test')]) == 0
    assert figures_in(tmp_path / 'test')['coco/bbox_mAP'] == 1


def test_a_subclass_gets_the_right_figures_too(tmp_path):
    file = write_coco(tmp_path, categories=[(2, 'red'), (1, 'green')]) / 'val.json'
    edit(file, lambda content: content['annotations'][0].update(id=0))
    figures = measure(Subclass(str(file), classwise=True), [BOX], [0])
    assert (figures['coco/red_precision'], figures['coco/green_precision']) == (1, 0)
    assert next(iter(figures)) == 'coco/bbox_mAP'


def test_numbers_in_other_types_under_fast(tmp_path, only_red):
    def loosen(content):
        for entry in content['annotations']:
            entry['iscrowd'] = 0.0

    edit(only_red, loosen)
    assert train(tmp_path, '--fast')['coco/bbox_mAP'] == 1


def test_300_objects_an_image_are_measured_predicted_and_exported(tmp_path):
    data = write_coco(tmp_path / 'data', objects=GRID)
    assert train(tmp_path, '--data', str(data))['coco/bbox_mAP'] == 1
    saved = tmp_path / 'run' / 'mine.py'
    assert Config.fromfile(saved).model.test_cfg.max_per_img == 300
    trained = [str(saved), str(tmp_path / 'run' / 'epoch_1.pth')]
    assert main(['predict', *trained, str(data / 'images' / 'val0.png'), '-o', str(tmp_path / 'found')]) == 0
    (image,) = load(tmp_path / 'found' / 'detections.json')['images']
    assert len(image['detections']) == 300
    assert main(['export', *trained, '-o', str(tmp_path / 'export')]) == 0
    assert Config.fromfile(tmp_path / 'export' / 'config.py').model.test_cfg.max_per_img == 300


def test_a_config_with_its_own_data_is_told_how_to_raise_its_limit(tmp_path, capsys):
    write_coco(tmp_path / 'data', objects=GRID)
    assert train(tmp_path)['coco/bbox_mAP'] == pytest.approx(1 / 3, abs=0.01)
    (warning,) = [line for line in capsys.readouterr().out.splitlines() if 'the model returns at most 100' in line]
    options = shlex.split(warning.partition('--cfg-options')[2])
    assert train(tmp_path, '--cfg-options', *options)['coco/bbox_mAP'] == 1


def test_too_few_queries_stop_a_new_run(tmp_path, capsys):
    data = write_coco(tmp_path / 'data', objects=GRID)
    options = {'coco_folder.root': str(data), 'coco_folder.override': True}
    assert load_config(DETR, options).model.test_cfg.max_per_img == 100  # Any more would fail for a single class.
    assert load_config(DETR, {**options, 'model.num_queries': 300}).model.test_cfg.max_per_img == 300

    narrow = ['model.encoder.num_layers=1', 'model.decoder.num_layers=1', 'model.backbone.init_cfg=None']
    assert (
        main(['train', DETR, '--data', str(data), '--work-dir', str(tmp_path / 'run'), '--cfg-options', *narrow]) != 0
    )
    assert '--cfg-options model.num_queries=300' in capsys.readouterr().err


def write_voc(folder, objects):
    for split in ('train', 'val'):
        entries = ''.join(
            f'<object><name>red</name><difficult>{difficult}</difficult><bndbox><xmin>{box[0] + 1}</xmin>'
            f'<ymin>{box[1] + 1}</ymin><xmax>{box[2] + 1}</xmax><ymax>{box[3] + 1}</ymax></bndbox></object>'
            for box, difficult in objects
        )
        (folder / split).mkdir(parents=True)
        size = '<size><width>220</width><height>120</height></size>'
        text = f'<annotation><filename>{split}.png</filename>{size}{entries}</annotation>'
        (folder / split / f'{split}.xml').write_text(text)


@pytest.mark.parametrize(('detection', 'expected'), [((110, 10, 130, 30), 0.5), ((100, 0, 200, 100), 1)])
def test_a_difficult_object_excuses_only_a_detection_that_fits_it(tmp_path, detection, expected):
    data = tmp_path / 'data'
    write_voc(data, [(BOX, 0), ((100, 0, 200, 100), 1)])
    paint(data / 'train' / 'train.png', [('red', BOX)], (120, 220))
    paint(data / 'val' / 'val.png', [('red', BOX), ('red', detection)], (120, 220), shade=9)
    assert train(tmp_path, '--data', str(data))['coco/bbox_mAP_50'] == expected


def test_the_masks_of_rtmdet_ins_on_a_photo_of_1500_by_1000(tmp_path, time_limit):
    """The real head resizes the mask, which is given to it in place of its own."""
    cfg = load_config('mmdet::rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py')
    with DefaultScope.overwrite_default_scope('mmdet'):
        head = MODELS.build(dict(cfg.model.bbox_head, in_channels=8, feat_channels=8))
    logits = -torch.ones(1, 80, 80)
    logits[:, 8:48, 16:72] = 1
    head._mask_predict_by_feat_single = lambda *_: logits
    row = torch.zeros(1, 4)
    found = InstanceData(bboxes=torch.tensor([[128.0, 64, 576, 384]]), scores=torch.ones(1), kernels=row, priors=row)
    found.labels = torch.zeros(1, dtype=torch.long)
    meta = dict(ori_shape=(1000, 1500), scale_factor=(640 / 1500, 427 / 1000))
    found = head._bbox_mask_post_process(found, None, cfg.model.test_cfg, rescale=True, img_meta=meta)
    assert found.masks.shape == (1, 1000, 1500 if IS_ONEDL else 1499)

    outline = [[300, 150, 1350, 150, 1350, 900, 300, 900]]
    entry = dict(
        id=1, image_id=1, category_id=1, bbox=[300, 150, 1050, 750], area=787500, iscrowd=0, segmentation=outline
    )
    content = dict(
        info={}, images=[dict(id=1, height=1000, width=1500)], annotations=[entry], categories=[dict(id=1, name='red')]
    )
    (tmp_path / 'val.json').write_text(json.dumps(content))

    metric = CocoMetric(str(tmp_path / 'val.json'), 'segm')
    figures = measure(metric, found.bboxes.tolist(), [0], images=[1], size=(1000, 1500), masks=found.masks)
    assert figures['coco/segm_mAP'] == 1


def test_saved_predictions_have_masks_that_fit(tmp_path, only_red, monkeypatch):
    predict = ColourDetector.predict

    def with_narrow_masks(self, images, samples):
        for sample in predict(self, images, samples):
            sample.pred_instances.masks = torch.ones(len(sample.pred_instances), 100, 99, dtype=torch.bool)
        return samples

    monkeypatch.setattr(ColourDetector, 'predict', with_narrow_masks)
    train(tmp_path)
    trained = [str(tmp_path / 'mine.py'), str(tmp_path / 'run' / 'epoch_1.pth')]
    assert main(['test', *trained, '--work-dir', str(tmp_path / 'test'), '--out', str(tmp_path / 'found.pkl')]) == 0
    assert load(tmp_path / 'found.pkl')[0]['pred_instances']['masks'][0]['size'] == [100, 100]


def test_masks_are_fitted_to_the_size_in_the_file_and_an_object_without_one_is_ignored(only_red, time_limit):
    def add_outline(content):
        content['annotations'][0]['segmentation'] = [[20, 30, 60, 30, 60, 70, 20, 70]]
        content['images'][0]['width'] = 101

    edit(only_red, add_outline)
    masks = torch.zeros(1, 100, 100, dtype=torch.bool)
    masks[:, 30:70, 20:60] = True

    assert measure(CocoMetric(str(only_red), 'segm'), [BOX], [0], masks=masks)['coco/segm_mAP'] == 1


def test_only_the_images_of_the_dataset_count(only_red):
    assert measure(CocoMetric(str(only_red)), [BOX], [0], images=[2])['coco/bbox_mAP'] == 1


def test_an_object_to_ignore_need_not_be_found(only_red):
    def add_one(content):
        content['annotations'].append(dict(content['annotations'][0], id=9, bbox=[70, 70, 20, 20], ignore=1))

    edit(only_red, add_one)
    assert measure(CocoMetric(str(only_red)), [BOX], [0])['coco/bbox_mAP'] == 1


@pytest.mark.parametrize('thresholds', [[0.5, 0.75], np.arange(0.5, 1, 0.05)])
def test_thresholds_and_limits_of_ones_own(only_red, thresholds):
    metric = CocoMetric(str(only_red), classwise=True, iou_thrs=thresholds, proposal_nums=(1, 10, 300))
    figures = measure(metric, [BOX], [0])
    assert [figures[f'coco/{name}'] for name in ('bbox_mAP', 'bbox_mAP_50', 'bbox_mAP_75', 'red_precision')] == [1] * 4


@pytest.mark.parametrize('kind', [CocoMetric, Subclass])
def test_labels_go_by_name_if_the_model_names_them(tmp_path, kind):
    file = write_coco(tmp_path, categories=[(0, 'red'), (1, 'red'), (2, 'green')]) / 'val.json'
    boxes = [(70, 10, 90, 25), (0, 0, 9, 9), BOX]
    figures = measure(
        kind(str(file), classwise=True), boxes, [0, 1, 2], meta=dict(label_names=('green', 'blue', 'red'))
    )
    assert figures['coco/bbox_mAP'] == 1
    assert np.isnan(figures['coco/blue_precision'])


def test_detections_that_cannot_be_placed_are_refused(only_red):
    with pytest.raises(InputError, match='predicts the label 2'):
        measure(CocoMetric(str(only_red)), [BOX], [2])
    with pytest.raises(InputError, match='2 of the evaluated images have the id 1'):
        measure(CocoMetric(str(only_red)), [BOX], [0], images=[1, 1])
    with pytest.raises(InputError, match='no object has a segmentation'):
        CocoMetric(str(only_red), 'segm')
