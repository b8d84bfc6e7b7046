"""``predict`` and ``export``, with mmdet's own way to predict as the oracle."""

import json
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import cv2
import mmcv
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.config import Config
from mmengine.runner import Runner
from pycocotools import mask as run_length

from mmbatch._utils import short_type_name
from mmbatch.cli import main
from mmbatch.config import load_config
from tests.cli.trained import DETECTIONS, classes_in, predicted, save_run, small_config
from tests.pointed import MASK_RCNN, RTMDET, YOLOV8

MODELS = {'rtmdet': RTMDET, 'mask_rcnn': MASK_RCNN, 'yolov8': YOLOV8}
WITHOUT_MMBATCH = """
import json, sys
sys.modules['mmbatch'] = None
from mmdet.apis import inference_detector, init_detector
for folder in sys.argv[2:]:
    model = init_detector(f'{folder}/config.py', f'{folder}/weights.pth', device='cpu')
    found = inference_detector(model, sys.argv[1]).pred_instances
    with open(f'{folder}/found.json', 'w') as file:
        json.dump({key: value.tolist() for key, value in found.items()}, file)
"""


@pytest.fixture(scope='module')
def run_of(shapes_folder, tmp_path_factory):
    runs = {}

    def run(name):
        if name == 'yolov8':
            pytest.importorskip('mmyolo')
        if name not in runs:
            runs[name] = save_run(
                small_config(MODELS[name], shapes_folder), shapes_folder, tmp_path_factory.mktemp(name)
            )
        return runs[name]

    return run


@pytest.fixture
def image(shapes_folder):
    return shapes_folder / 'images' / 'val_0001.png'


def assert_same_detections(entry, stock):
    """``entry`` is of ``detections.json``, and ``stock`` has the fields of ``pred_instances``."""
    ours = entry['detections']
    size = np.array([entry['width'], entry['height']])
    boxes = np.asarray(stock['bboxes'])
    in_image = (boxes[:, :2] < size).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1)
    stock = {key: np.asarray(column)[in_image] for key, column in stock.items()}
    stock['bboxes'] = stock['bboxes'].clip(0, np.tile(size, 2))
    assert len(boxes) == DETECTIONS and len({each['score'] for each in ours}) > 1
    assert [each['label'] for each in ours] == np.asarray(stock['labels']).tolist()
    np.testing.assert_allclose([each['score'] for each in ours], stock['scores'], atol=2e-4)
    np.testing.assert_allclose([each['box'] for each in ours], stock['bboxes'], atol=0.02)
    for each, mask in zip(ours, stock.get('masks', ())):
        assert (run_length.decode(each['mask']) != np.asarray(mask)).mean() < 1e-3


def exported(run, folder):
    assert main(['export', *run, '-o', str(folder)]) == 0
    return str(folder / 'config.py'), str(folder / 'weights.pth')


@pytest.mark.parametrize('name', MODELS)
def test_predict_finds_what_the_exported_model_finds(name, run_of, shapes_folder, image, tmp_path):
    content = predicted(run_of(name), image, tmp_path / 'out')
    (entry,) = content['images']
    classes = classes_in(shapes_folder)
    assert tuple(content['classes']) == classes
    assert all(each['class'] == classes[each['label']] for each in entry['detections'])
    assert ('mask' in entry['detections'][0]) == (name == 'mask_rcnn')
    picture = cv2.imread(str(tmp_path / 'out' / entry['picture']))
    assert picture.shape == (entry['height'], entry['width'], 3) == (72, 96, 3)

    config, weights = exported(run_of(name), tmp_path / 'model')
    assert 'mmbatch' not in Path(config).read_text('utf-8')
    assert Config.fromfile(config).test_dataloader.dataset.metainfo.classes == classes
    assert torch.load(weights, weights_only=True).keys() == {'meta', 'state_dict'}
    model = init_detector(config, weights, device='cpu')
    assert model.dataset_meta['classes'] == classes
    assert not type(model.data_preprocessor).__module__.startswith('mmbatch')
    assert_same_detections(entry, dict(inference_detector(model, str(image)).pred_instances.items()))


@pytest.mark.skipif(not PathFinder.find_spec('_ext', mmcv.__path__), reason='needs a compiled mmcv')
def test_an_export_needs_no_mmbatch(run_of, image, tmp_path):
    folders = {name: tmp_path / name for name in ('rtmdet', 'mask_rcnn')}
    for name, folder in folders.items():
        exported(run_of(name), folder)
    subprocess.run([sys.executable, '-c', WITHOUT_MMBATCH, image, *folders.values()], check=True)
    for name, folder in folders.items():
        (entry,) = predicted(run_of(name), image, tmp_path / 'out')['images']
        assert_same_detections(entry, json.loads((folder / 'found.json').read_text()))


@pytest.mark.parametrize('name', ['rtmdet', 'yolov8'])
def test_the_export_has_the_stock_recipe(name, run_of, shapes_folder, tmp_path):
    cfg = Config.fromfile(exported(run_of(name), tmp_path)[0])
    stock = small_config(MODELS[name], shapes_folder, place=None)
    for split in ('train', 'val'):
        now, before = (each[f'{split}_dataloader'].dataset.pipeline for each in (cfg, stock))
        assert list(map(short_type_name, now)) == list(map(short_type_name, before))


def test_the_export_trains_and_serves_the_inferencer(
    run_of, shapes_folder, brief_workers, image, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config, weights = exported(run_of('mask_rcnn'), tmp_path)
    assert len(DetInferencer(config, weights, 'cpu')(str(image))['predictions'][0]['labels']) == DETECTIONS
    cfg = Config.fromfile(config)
    cfg.merge_from_dict({**brief_workers, 'train_dataloader.num_workers': 0, 'val_dataloader.num_workers': 0})
    cfg.merge_from_dict({'work_dir': str(tmp_path), 'load_from': weights, 'train_cfg.max_epochs': 1})
    cfg.optim_wrapper.optimizer.lr = 1e-9  # A real step can make so narrow a model diverge, and find nothing.
    shutil.copytree(shapes_folder, 'data')
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert runner.iter == 2 and 'val/coco/segm_mAP' in runner.message_hub.log_scalars


def test_the_config_from_before_data_serves_too(run_of, shapes_folder, image, tmp_path):
    _, checkpoint = run_of('rtmdet')
    cfg = small_config(RTMDET, shapes_folder, place=None)
    stock = load_config(
        RTMDET, {'model': cfg.model, 'test_dataloader.dataset.pipeline': cfg.test_dataloader.dataset.pipeline}
    )
    stock.model.bbox_head.num_classes = 80
    stock.dump(config := str(tmp_path / 'stock.py'))
    assert predicted((config, checkpoint), image, tmp_path / 'a') == predicted(run_of('rtmdet'), image, tmp_path / 'b')
    written = Config.fromfile(exported((config, checkpoint), tmp_path / 'model')[0])
    assert written.model.bbox_head.num_classes == 3
    assert written.train_dataloader.dataset.metainfo.classes == classes_in(shapes_folder)


def test_folders_keep_their_shape_and_a_bad_file_stops_nothing(run_of, image, tmp_path, capsys):
    photos = tmp_path / 'new 照片'
    (photos / 'deeper').mkdir(parents=True)
    for name in ('a.png', 'a.jpg', 'deeper/a.png'):
        shutil.copy(image, photos / name)
    (photos / 'cut.png').write_bytes(image.read_bytes()[:40])
    (photos / 'thin.png').write_bytes(cv2.imencode('.png', np.zeros((2, 900), np.uint8))[1])
    (photos / 'notes.txt').write_text('no image')

    arguments = ['predict', *run_of('rtmdet'), str(photos), '-o', str(photos / 'out'), '--score-thr', '1']
    for _ in range(2):  # The second call doesn't take the pictures of the first for photos.
        assert main(arguments) == 1
        content = json.loads((photos / 'out' / 'detections.json').read_text('utf-8'))
        pictures = [entry['picture'] for entry in content['images']]
        assert pictures == ['pictures/a.jpg', 'pictures/a_2.jpg', 'pictures/deeper/a.jpg']
    assert all((photos / 'out' / name).is_file() for name in pictures)
    assert not any(entry['detections'] for entry in content['images'])
    assert [Path(entry['file']).name for entry in content['unreadable']] == ['cut.png', 'thin.png']
    said = capsys.readouterr().err
    assert 'cut.png' in said and '100%' in said

    output = photos / 'out'
    predicted(run_of('rtmdet'), image, output)
    assert [path.name for path in output.rglob('*.jpg')] == ['val_0001.jpg']
    shutil.copy(image, output / 'pictures' / 'a.jpg')
    assert main(arguments) == 1 and (output / 'pictures' / 'a.jpg').read_bytes() == image.read_bytes()


def test_the_tiled_detector_predicts_and_is_not_exported(shapes_folder, image, tmp_path, capsys):
    options = {'model.tile_size': 64, 'model.overlap': 16, 'model.max_per_img': DETECTIONS, 'model.test_cfg.nms_pre': 9}
    cfg = load_config('tiled_shapes', {'coco_folder.root': str(shapes_folder), **options})
    run = save_run(cfg, shapes_folder, tmp_path)
    (entry,) = predicted(run, image, tmp_path / 'out', '--no-pictures')['images']
    stock = inference_detector(init_detector(*run, device='cpu'), str(image)).pred_instances
    assert_same_detections(entry, dict(stock.items()))
    assert not (tmp_path / 'out' / 'pictures').exists()

    assert main(['export', *run, '-o', str(tmp_path / 'model')]) == 1
    assert 'needs mmbatch: TiledDetector' in capsys.readouterr().err and not (tmp_path / 'model').exists()


@pytest.mark.parametrize(
    ('transform', 'reason'),
    [
        (dict(type='mmbatch.Letterbox', size=64), 'Letterbox runs in evaluation too'),
        (dict(type='mmbatch.PadToBlock', block_size=32, padding_mask=True), 'padding_mask'),
    ],
)
def test_a_preprocessor_that_stock_lacks_is_refused(transform, reason, run_of, tmp_path, capsys):
    config, checkpoint = run_of('rtmdet')
    cfg = Config.fromfile(config)
    cfg.model.data_preprocessor.transforms = [transform]
    cfg.dump(config := str(tmp_path / 'mine.py'))
    assert main(['export', config, checkpoint, '-o', str(tmp_path / 'model')]) == 1
    assert reason in capsys.readouterr().err


def test_training_that_needs_mmbatch_is_left_out_and_said(run_of, shapes_folder, image, tmp_path, capsys):
    small_config(RTMDET, shapes_folder, 'device').dump(config := str(tmp_path / 'mine.py'))
    files = exported((config, run_of('rtmdet')[1]), tmp_path / 'model')
    assert 'Training is left out' in capsys.readouterr().out and 'train_dataloader' not in Config.fromfile(files[0])
    (entry,) = predicted(run_of('rtmdet'), image, tmp_path / 'out')['images']
    stock = inference_detector(init_detector(*files, device='cpu'), str(image)).pred_instances
    assert_same_detections(entry, dict(stock.items()))


def test_mistakes_are_named_and_overwrite_nothing(run_of, image, tmp_path, capsys):
    run = run_of('rtmdet')
    (tmp_path / 'config.py').write_text('mine')
    (tmp_path / 'detections.json').write_text('[]')
    output = ['-o', str(tmp_path / 'out')]
    for arguments, message in [
        (['export', *run, '-o', str(tmp_path)], 'Pass --force'),
        (['export', run[0], run_of('mask_rcnn')[1], *output], 'is not of the model in'),
        (['export', run[0], str(tmp_path / 'absent.pth'), *output], 'absent.pth'),
        (['export', run[0], str(Path(run[1]).parent), *output], f'such as {run[1]}'),
        (['export', run[0], str(image), *output], image.name),
        (['predict', *run, str(image), '-o', str(tmp_path)], 'this command did not write it'),
        (['predict', *run, str(tmp_path / 'absent.jpg'), *output], 'absent.jpg does not exist'),
        (['predict', *run, str(image), *output, '--score-thr', '30'], 'from 0 to 1'),
    ]:
        assert main(arguments) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / 'config.py').read_text() == 'mine' and not (tmp_path / 'out').exists()
