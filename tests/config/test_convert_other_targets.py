"""Converted configs on keypoints, on maps of another size than their images, and on grey images."""

import json
import math

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmengine.registry import MODELS, DefaultScope

from mmbatch._utils import configs_in
from mmbatch.cli import main
from mmbatch.config import build_loader, build_preprocessor, load_config
from tests.narrow import YOLO, shrunk
from tests.toolboxes import require


def converted(settings, folder):
    Config(settings, format_python_code=False).dump(str(folder / 'mine.py'))
    assert main(['convert', str(folder / 'mine.py'), '--fast']) == 0
    cfg = load_config(str(folder / 'mine_fast.py'))
    assert 'mmbatch.Fused' in repr(cfg.train_dataloader)
    return cfg


def first_batch(cfg):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return build_preprocessor(cfg)(next(iter(build_loader(cfg))), True)


def seg_settings(folder, map_size, steps, color_type='color'):
    require('mmseg')
    rng = np.random.default_rng(0)
    for name in ('images', 'maps'):
        (folder / name).mkdir()
    for index in range(2):
        image = cv2.resize(rng.integers(0, 256, (6, 8, 3), np.uint8), (64, 48))
        classes = cv2.resize(rng.integers(0, 5, (6, 8), np.uint8), map_size[::-1], interpolation=cv2.INTER_NEAREST)
        cv2.imwrite(str(folder / f'images/{index}.png'), image)
        cv2.imwrite(str(folder / f'maps/{index}.png'), classes)
    load = [dict(type='LoadImageFromFile', color_type=color_type), dict(type='LoadAnnotations')]
    dataset = dict(
        type='BaseSegDataset',
        data_root=str(folder),
        data_prefix=dict(img_path='images', seg_map_path='maps'),
        img_suffix='.png',
        metainfo=dict(classes=tuple('abcde'), palette=[[0, 0, 0]] * 5),
        pipeline=[*load, *steps, dict(type='PackSegInputs')],
    )
    preprocessor = dict(
        type='SegDataPreProcessor', mean=[90, 110, 130], std=[50, 60, 70], bgr_to_rgb=True, size=(112, 144)
    )
    return dict(
        default_scope='mmseg',
        model=dict(type='EncoderDecoder', data_preprocessor=preprocessor),
        train_dataloader=dict(batch_size=2, sampler=dict(type='DefaultSampler', shuffle=False), dataset=dataset),
    )


@pytest.mark.parametrize(
    ('map_size', 'color_type'),
    [((24, 32), 'color'), ((96, 128), 'color'), ((36, 48), 'color'), ((48, 64), 'grayscale')],
    ids=['half', 'twice', 'three quarters', 'grey'],
)
def test_mmsegs_batch_is_stocks(map_size, color_type, tmp_path):
    steps = [dict(type='Resize', scale=(128, 96), keep_ratio=True), dict(type='RandomFlip', prob=1.0)]
    settings = seg_settings(tmp_path, map_size, steps, color_type)
    stock = first_batch(Config(settings))
    ours = first_batch(converted(settings, tmp_path))
    torch.testing.assert_close(ours['inputs'], stock['inputs'], rtol=0, atol=0.03)  # One grey level.
    for mine, theirs in zip(ours['data_samples'], stock['data_samples']):
        assert torch.equal(mine.gt_sem_seg.data, theirs.gt_sem_seg.data)


def test_without_a_resize_mmsegs_map_is_cropped_where_its_image_is(tmp_path):
    settings = seg_settings(tmp_path, (24, 32), [dict(type='RandomCrop', crop_size=(16, 16))])
    for index in range(2):  # Each pixel tells its class.
        classes = cv2.imread(str(tmp_path / f'maps/{index}.png'))
        cv2.imwrite(str(tmp_path / f'images/{index}.png'), classes.repeat(2, 0).repeat(2, 1))
    settings['model']['data_preprocessor'] = dict(type='SegDataPreProcessor', size=(16, 16))
    batch = first_batch(converted(settings, tmp_path))
    maps = torch.stack([sample.gt_sem_seg.data for sample in batch['data_samples']])
    assert torch.equal(maps, batch['inputs'][:, :1].long())


def test_a_detectors_semantic_map_is_resized_to_its_image_too():
    from mmdet.datasets.transforms import Resize

    from mmbatch import Fused

    def results():
        classes = np.arange(12, dtype=np.uint8).reshape(3, 4).repeat(2, 0).repeat(2, 1)
        return dict(img=np.zeros((12, 16, 3), np.uint8), gt_seg_map=classes)

    ours = Fused([dict(type='mmbatch.Resize', scale=(32, 24))])(results())
    assert np.array_equal(ours['gt_seg_map'], Resize(scale=(32, 24))(results())['gt_seg_map'])


def write_people(folder):
    """Four images of one person each, with an outline as COCO's have."""
    rng = np.random.default_rng(0)
    people = []
    for index in range(4):
        cv2.imwrite(str(folder / f'{index}.png'), rng.integers(0, 256, (64, 64, 3), np.uint8))
        points = np.column_stack([rng.integers(14, 50, (17, 2)), [2] * 17]).ravel().tolist()
        person = dict(bbox=[12, 12, 40, 40], area=1600, iscrowd=0, num_keypoints=17, keypoints=points)
        people.append(
            dict(person, id=index + 1, image_id=index, category_id=1, segmentation=[[12, 12, 52, 12, 52, 52]])
        )
    images = [dict(id=index, file_name=f'{index}.png', height=64, width=64) for index in range(4)]
    coco = dict(images=images, annotations=people, categories=[dict(id=1, name='person')])
    (folder / 'people.json').write_text(json.dumps(coco))


@pytest.mark.filterwarnings('ignore:The metainfo config file')
def test_yolox_pose_takes_a_training_step(tmp_path, monkeypatch):
    require('mmpose')
    mmyolo = pytest.importorskip('mmyolo')
    # An earlier test may have imported mmyolo's loss while mmpose, which lacks xtcocotools, couldn't be imported.
    parse = pytest.importorskip('mmpose.datasets.datasets.utils').parse_pose_metainfo
    monkeypatch.setattr('mmyolo.models.losses.oks_loss.parse_pose_metainfo', parse)
    write_people(tmp_path)
    name = 'mmyolo::yolox/pose/yolox-pose_tiny_8xb32-300e-rtmdet-hyp_coco.py'
    stock = load_config(name, {f'model.{key}': value for key, value in YOLO.items()}).to_dict()
    settings = {key: stock[key] for key in ('default_scope', 'model', 'train_dataloader', 'custom_hooks')}
    settings['train_dataloader'].update(batch_size=2, num_workers=0, persistent_workers=False, pin_memory=False)
    dataset = settings['train_dataloader']['dataset']
    dataset.update(data_root=str(tmp_path), ann_file='people.json', data_prefix=dict(img=''))
    dataset['pipeline'] = shrunk(dataset['pipeline'])
    settings['model']['data_preprocessor']['batch_augments'] = None
    cfg = converted(settings, tmp_path)
    assert 'mmbatch.YOLOMosaic' in [step['type'] for step in configs_in(cfg.train_dataloader)]

    monkeypatch.chdir(f'{mmyolo.__path__[0]}/.mim')  # The config names the keypoints' file from there.
    np.random.seed(0)
    with DefaultScope.overwrite_default_scope('mmyolo'):
        model = MODELS.build(cfg.model)
        batch = next(iter(build_loader(cfg)))
        losses = model.train_step(batch, OptimWrapper(torch.optim.SGD(model.parameters(), lr=0.01)))
    assert 0 < losses['loss_kpt'].item() < math.inf
