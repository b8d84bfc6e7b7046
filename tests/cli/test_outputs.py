"""What the commands write: over nothing of the user's, with nothing private, and right for the image."""

import contextlib
import io
import json
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from PIL import ImageFont
from pycocotools import mask as run_length

from mmbatch.bench import Report
from mmbatch.cli import main
from mmbatch.config import load_config
from tests.cli.trained import predicted, record_texts, save_run, small_config
from tests.config import own_parts  # noqa: F401
from tests.pointed import RTMDET, YOLOV8
from tests.stand_in import BOX, ColourDetector, paint, run_capped, write_coco, write_config

FRUIT = ('苹果', '香蕉')
VOC = """<annotation><size><width>100</width><height>100</height></size><object><name>red</name>
<bndbox><xmin>21</xmin><ymin>31</ymin><xmax>60</xmax><ymax>70</ymax></bndbox></object></annotation>"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stand_in_run(more='', classes=('red', 'green'), root='data'):
    """The paths of a config, and of a checkpoint that gives red the label 0 and green the label 1."""
    model = ColourDetector(dict(num_classes=2), {})
    model.bbox_head.conv_cls.weight.data = torch.tensor([[0.0, 0, 1], [0, 1, 0]])
    meta = dict(dataset_meta=dict(classes=classes), cfg=more, experiment_name='SECRET')
    torch.save(dict(meta=meta, state_dict=model.state_dict()), 'weights.pth')
    return write_config(Path('mine.py'), root, classes, more), 'weights.pth'


def detections_in(run, image, *flags):
    assert main(['predict', *run, str(image), '--device', 'cpu', *flags]) == 0
    (entry,) = json.loads(Path('predictions/detections.json').read_text('utf-8'))['images']
    return entry['detections']


def test_preview_writes_over_its_own_picture_alone(capsys):
    config = write_config(Path('mine.py'), write_coco(Path('data')))
    image = Path('data/images/train0.png')
    before = image.read_bytes()
    assert main(['preview', config, '-o', str(image)]) == 1
    assert image.read_bytes() == before and 'did not write it' in capsys.readouterr().err
    for _ in range(2):
        assert main(['preview', config, '--images', '1', '-o', 'look.jpg']) == 0


def test_predict_keeps_an_image_that_took_the_place_of_its_picture():
    run = stand_in_run()
    detections_in(run, paint(Path('a.png')))
    mine = paint(Path('predictions/pictures/a.jpg'))
    before = mine.read_bytes()
    assert main(['predict', *run, 'a.png']) == 1 and mine.read_bytes() == before


def test_export_is_not_forced_over_a_base_of_its_config(capsys):
    _, checkpoint = stand_in_run()
    before = Path(write_config(Path('config.py'))).read_text()
    Path('child.py').write_text("_base_ = 'config.py'")
    Path(checkpoint).rename('epoch_1.pth')
    assert main(['export', 'child.py', 'epoch_1.pth', '-o', '.', '--force']) == 1
    assert Path('config.py').read_text() == before and 'is an input' in capsys.readouterr().err


def test_bench_writes_over_its_own_results_alone(monkeypatch):
    monkeypatch.setattr('sys.platform', 'linux')
    monkeypatch.setattr('mmbatch.cli._bench.describe_machine', dict)
    monkeypatch.setattr('mmbatch.cli._bench.run_suite', lambda suite, args: [Report(suite, [])])
    labels = write_coco(Path('data')) / 'train.json'
    before = labels.read_bytes()
    assert main(['bench', '--json', str(labels)]) == 1 and labels.read_bytes() == before
    for _ in range(2):
        assert main(['bench', '--json', 'new/times.json']) == 0


def test_bench_keeps_the_results_from_before_an_interruption(monkeypatch):
    monkeypatch.setattr('sys.platform', 'linux')
    monkeypatch.setattr('mmbatch.cli._bench.describe_machine', dict)
    monkeypatch.setattr('mmbatch.cli._bench.run_suite', mock.Mock(side_effect=[[Report('a', [])], KeyboardInterrupt]))
    assert main(['bench', '--json', 'times.json']) == 130
    assert [report['title'] for report in json.loads(Path('times.json').read_text())['reports']] == ['a']


def test_our_own_pictures_are_never_data():
    run = stand_in_run()
    for name in 'abcd':
        paint(Path('photos', f'{name}.png'), [('red', BOX)], shade=ord(name))
        Path('photos', f'{name}.xml').write_text(VOC)
    assert main(['preview', run[0], '--data', 'photos', '--images', '1', '-o', 'photos/look.png']) == 0
    for folder in ('photos/first', 'photos/second'):
        assert len(predicted(run, 'photos', Path(folder))['images']) == 4
    cfg = load_config(run[0], {'coco_folder.root': 'photos', 'coco_folder.override': True}, training_only=True)
    dataset = DATASETS.build({**cfg.train_dataloader.dataset, 'pipeline': []})
    names = sorted(Path(dataset[index]['img_path']).name for index in range(len(dataset)))
    assert names == ['a.png', 'b.png', 'c.png', 'd.png']


PRIVATE = """
model.update(
    type='DetectorWithFiles',
    init_cfg=dict(type='Pretrained', checkpoint='https://host.invalid/start.pth?signature=SECRET'),
    pretrained='SECRET/start.pth',
    hf_token='SECRET',
    vocabulary='someone/published-words',
)
backend_args = dict(backend='petrel', path_mapping={'/SECRET': 's3://SECRET'})
load[0].update(backend_args=backend_args)
train_dataloader['dataset'].update(ann_file='SECRET.json', data_prefix=dict(img='SECRET'), proposal_file='SECRET.pkl')
val_evaluator.update(outfile_prefix='SECRET/results', backend_args=backend_args)
default_hooks['checkpoint'].update(out_dir='SECRET', save_best='coco/bbox_mAP')
custom_hooks = [dict(type='ChatHook', room='SECRET', interval=5, priority='LOW')]
env_cfg = dict(dist_cfg=dict(backend='nccl', init_method='file:///SECRET'))
visualizer = dict(type='DetLocalVisualizer', save_dir='SECRET', vis_backends=[
    dict(type='MLflowVisBackend', tracking_uri='https://me:SECRET@host.invalid'),
    dict(type='WandbVisBackend', init_kwargs=dict(project='SECRET')),
])
work_dir = load_from = experiment_name = 'SECRET'
"""


@pytest.mark.parametrize('root', ['/home/SECRET/data', 'customers/SECRET'])
def test_nothing_private_is_exported(root, capsys):
    assert main(['export', *stand_in_run(PRIVATE, root=root), '-o', 'out']) == 0
    for file in Path('out').iterdir():
        assert b'SECRET' not in file.read_bytes(), file
    said = capsys.readouterr().out
    assert all(key in said for key in ('visualizer.vis_backends', 'custom_hooks.0.room', 'model.init_cfg'))

    cfg = Config.fromfile('out/config.py')
    assert cfg.model.vocabulary == 'someone/published-words'
    assert cfg.default_hooks.checkpoint.save_best == 'coco/bbox_mAP' and cfg.custom_hooks[0].priority == 'LOW'
    dataset = cfg.test_dataloader.dataset
    assert Path(dataset.data_root, dataset.ann_file) == Path(cfg.test_evaluator.ann_file) == Path('data/val.json')
    assert len(detections_in(('out/config.py', 'out/weights.pth'), paint(Path('a.png')))) == 2


def test_a_private_path_that_the_model_needs_stops_the_export(capsys):
    run = stand_in_run("model.update(type='DetectorWithFiles', vocabulary='/home/SECRET/words')")
    assert main(['export', *run, '-o', 'out']) == 1
    assert 'model.vocabulary' in capsys.readouterr().err and not Path('out').exists()
    assert main(['export', *run, '-o', 'out', '--cfg-options', 'model.vocabulary=words']) == 0


def test_published_initial_weights_stay_in_the_export():
    run = stand_in_run("model.update(type='DetectorWithFiles', pretrained='torchvision://resnet50')")
    assert main(['export', *run, '-o', 'out']) == 0
    assert Config.fromfile('out/config.py').model.pretrained == 'torchvision://resnet50'


@pytest.mark.parametrize(('name', 'kind'), [(RTMDET, 'CocoDataset'), (YOLOV8, 'YOLOv5CocoDataset')])
def test_an_export_has_what_mmdeploy_reads(name, kind, shapes_folder, tmp_path):
    """That is ``test_pipeline``, and types without a package, by which it finds the steps and the classes."""
    pytest.importorskip(name.partition('::')[0])
    run = save_run(small_config(name, shapes_folder), shapes_folder, tmp_path / 'run')
    assert main(['export', *run, '-o', 'out']) == 0
    cfg = Config.fromfile('out/config.py')
    dataset = cfg.test_dataloader.dataset
    assert cfg.test_pipeline == dataset.pipeline and dataset.type == kind and len(dataset.metainfo.classes) == 3
    assert {'LoadImageFromFile', 'LoadAnnotations'} <= {step.type for step in cfg.test_pipeline}


def test_score_thr_reaches_below_the_models_own(capsys):
    run = stand_in_run("model['test_cfg'].update(score=0.03)")
    image = paint(Path('a.png'))
    assert [each['score'] for each in detections_in(run, image, '--score-thr', '0.01')] == [0.03, 0.03]
    assert not detections_in(run, image, '--score-thr', '0.04')
    assert main(['predict', *run, 'a.png', '--cfg-options', 'model.test_cfg.score_thr=0.6']) == 1
    assert 'Pass --score-thr 0.6' in capsys.readouterr().err


def test_rtmdets_boxes_lie_inside_the_image(shapes_folder, tmp_path):
    cfg = small_config(RTMDET, shapes_folder, place=None)
    cfg.model.test_cfg.max_per_img = 100
    run = save_run(cfg, shapes_folder, tmp_path / 'run')
    found = detections_in(run, paint(Path('a.png'), size=(60, 80)), '--score-thr', '0', '--no-pictures')
    boxes = torch.tensor([each['box'] for each in found])
    assert boxes.min() >= 0 and boxes.max(dim=0).values[2:].tolist() == [80, 60] and boxes[:, 1].max() < 60


@MODELS.register_module(force=True)
class DetectorWithMasks(ColourDetector):
    """Its masks are a column short, as RTMDet-Ins's. It may leave its boxes at zero, as SOLO does."""

    def predict(self, images, samples):
        for image, sample in zip(images, super().predict(images, samples)):
            sample.pred_instances.masks = image[2:, :, :-1] > 127
            sample.pred_instances.bboxes *= self.test_cfg['has_boxes']
        return samples


@pytest.mark.parametrize('has_boxes', [True, False])
def test_masks_are_fitted_to_the_image(has_boxes):
    run = stand_in_run(f"model.update(type='DetectorWithMasks'); model['test_cfg'].update(has_boxes={has_boxes})")
    (found,) = detections_in(run, paint(Path('a.png'), [('red', BOX)], size=(100, 150)))
    assert found['mask']['size'] == [100, 150]
    assert run_length.toBbox(found['mask']).tolist() == [20, 30, 40, 40] and found['box'] == list(BOX)


def test_a_folder_with_an_images_name_is_read_and_a_video_is_named(capsys):
    run = stand_in_run()
    paint(Path('slides/slide.tif/tile.png'))
    assert len(detections_in(run, 'slides')) == 2
    Path('clip.mp4').write_bytes(b'\0\0\0\x18ftypmp42')
    assert main(['predict', *run, 'clip.mp4']) == 1
    assert "videos aren't read" in capsys.readouterr().err


def write_font(path, letters):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys(['.notdef', 'triangle'], pen.glyph())
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys([*range(32, 127), *map(ord, letters)], 'triangle'))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable(dict(familyName='Triangles', styleName='Regular'))
    builder.setupOS2()
    builder.setupPost()
    builder.save(str(path))
    return str(path)


@pytest.mark.parametrize('has_font', [False, True])
@pytest.mark.parametrize('command', ['preview', 'predict', 'test'])
def test_class_names_are_legible_or_else_numbers(command, has_font, tmp_path, monkeypatch, capsys):
    fonts = [write_font(tmp_path / 'font.ttf', ''.join(FRUIT))] if has_font else []
    monkeypatch.setattr(font_manager, 'findSystemFonts', lambda: fonts)
    monkeypatch.setattr(font_manager.fontManager, 'ttflist', list(font_manager.fontManager.ttflist))
    for file in write_coco(Path('data'), train=1, val=1).glob('*.json'):
        text = file.read_text().replace('"red"', json.dumps(FRUIT[0]))
        file.write_text(text.replace('"green"', json.dumps(FRUIT[1])))
    drawing = f"visualizer = dict(type='DetLocalVisualizer', name={tmp_path.name!r})\n"
    run = stand_in_run(drawing + "default_hooks.update(visualization=dict(type='DetVisualizationHook'))", FRUIT)
    written = record_texts(monkeypatch)
    monkeypatch.setattr(ImageFont, 'truetype', mock.Mock(wraps=ImageFont.truetype))
    arguments = dict(preview=run[:1], predict=[*run, 'data/images'], test=[*run, '--show-dir', 'shown'])
    with warnings.catch_warnings():
        warnings.filterwarnings('error', 'Glyph')
        assert main([command, *arguments[command]]) == 0
    names = {text.split()[0].rstrip(':') for text in written if '.png' not in text}
    assert names == (set(FRUIT) if has_font else {'0', '1'})
    if command == 'predict' and has_font:  # Pillow does not warn of a letter that its font lacks.
        assert ImageFont.truetype.call_args[0][0] in fonts
    assert ('0 = 苹果, 1 = 香蕉' in capsys.readouterr().err) != has_font


@pytest.mark.parametrize(
    'arguments', [['preview', 'rtmdet', '--images', '1000000'], ['draw', 'new', '--size', '99999']]
)
def test_too_large_a_picture_is_refused_at_once(arguments):
    def refused():
        assert main(arguments) == 1
        assert 'must be from' in sys.stderr.getvalue()

    with contextlib.redirect_stderr(io.StringIO()):
        assert run_capped(refused) == ''
