"""Ordinary exports on which ``--data`` could leak, hide objects, stop in mid-run or give wrong advice."""

import json
import zlib

import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS, METRICS, DefaultScope

from mmbatch._utils import InputError
from mmbatch.config import load_config

RTMDET = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
COPY_PASTE = 'mmdet::simple_copy_paste/mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_32xb2-ssj-scp-90k_coco.py'


def write_split(folder, objects_by_name):
    """A split in Roboflow's layout, with so many squares of four pixels in each image."""
    folder.mkdir(exist_ok=True)
    images = []
    annotations = []
    for number, (name, count) in enumerate(objects_by_name.items()):
        image = np.full((96, 96), number, np.uint8)
        image[-1, -1] = 255 * (folder.name == 'train')  # A copy of a training image would not be evaluated.
        cv2.imwrite(str(folder / name), image)
        images.append(dict(id=number, file_name=name, height=96, width=96))
        for place in range(count):
            x = place % 16 * 6
            y = place // 16 * 6
            outline = [x, y, x + 4, y, x + 4, y + 4, x, y + 4]
            entry = dict(image_id=number, category_id=1, bbox=[x, y, 4, 4], segmentation=[outline])
            annotations.append(dict(entry, id=len(annotations) + 1))
    coco = dict(images=images, annotations=annotations, categories=[dict(id=1, name='square')])
    (folder / '_annotations.coco.json').write_text(json.dumps(coco))


def pointed(name, root, options=None, **settings):
    settings = dict(settings, root=str(root), override=True)
    return load_config(name, {**(options or {}), **{f'coco_folder.{key}': value for key, value in settings.items()}})


def dataset(cfg, split):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return DATASETS.build(cfg[f'{split}_dataloader'].dataset)


def file_names(cfg, split):
    built = dataset(cfg, split)
    paths = [built.get_data_info(index)['img_path'] for index in range(len(built))]
    return {path.replace('\\', '/').rpartition('/')[2] for path in paths}


def test_copies_of_a_photo_stay_on_one_side_of_the_split(tmp_path):
    rng = np.random.default_rng(0)
    names = [f'p{photo}_jpg.rf.{rng.bytes(16).hex()}.jpg' for photo in range(20) for _ in range(3)]
    write_split(tmp_path / 'train', dict.fromkeys(names, 1))
    cfg = pointed(RTMDET, tmp_path, val_share=0.2)
    train = file_names(cfg, 'train')
    val = file_names(cfg, 'val')
    assert not {name.partition('.')[0] for name in train} & {name.partition('.')[0] for name in val}
    assert (len(train), len(val)) == (48, 12)


@pytest.mark.parametrize('pattern', ['p{}.jpg', 'p{}_jpg.rf.0a1b2c.jpg'])
def test_a_folder_without_copies_keeps_its_released_split(tmp_path, pattern):
    names = [pattern.format(photo) for photo in range(20)]
    write_split(tmp_path / 'train', dict.fromkeys(names, 1))
    released = sorted(names, key=lambda name: zlib.crc32(ascii(name).encode()))[:4]
    assert file_names(pointed(RTMDET, tmp_path, val_share=0.2), 'val') == set(released)


def map_of_perfect_predictions(cfg, limit):
    validation = dataset(cfg, 'val')
    metric = METRICS.build(cfg.val_evaluator)
    metric.dataset_meta = validation.metainfo
    for index in range(len(validation)):
        sample = validation[index]['data_samples']
        boxes = torch.tensor([each['bbox'] for each in sample.instances])[:limit]
        found = dict(bboxes=boxes, labels=torch.zeros(len(boxes), dtype=torch.long), scores=torch.ones(len(boxes)))
        metric.process({}, [dict(sample.metainfo, pred_instances=found)])
    return metric.evaluate(len(validation))['coco/bbox_mAP']


def test_the_limits_of_a_real_config_follow_the_labels(tmp_path):
    write_split(tmp_path / 'train', {'a.png': 1})
    write_split(tmp_path / 'valid', {'a.png': 150, 'b.png': 130, 'c.png': 5, 'd.png': 5, 'e.png': 5})
    cfg = pointed('mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py', tmp_path)
    limits = cfg.model.test_cfg
    assert (limits.rcnn.max_per_img, limits.rpn.max_per_img, limits.rpn.nms_pre) == (200, 2000, 2000)
    assert cfg.model.train_cfg.rpn_proposal.max_per_img == 1000
    assert map_of_perfect_predictions(cfg, limits.rcnn.max_per_img) == 1

    cfg = pointed(RTMDET, tmp_path)
    assert (cfg.model.test_cfg.max_per_img, cfg.tta_model.tta_cfg.max_per_img) == (300, 200)


@pytest.fixture
def half_empty(tmp_path):
    write_split(tmp_path / 'train', {'a.png': 256, 'b.png': 0, 'c.png': 256, 'd.png': 0})
    write_split(tmp_path / 'valid', {'a.png': 1, 'b.png': 0})
    return tmp_path


@pytest.mark.parametrize('without_filter', [{}, {'train_dataloader.dataset.dataset.filter_cfg': None}])
def test_a_crop_in_a_mixing_wrapper_meets_no_image_without_objects(half_empty, without_filter):
    options = {
        **without_filter,
        'train_dataloader.dataset.dataset.pipeline': [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')],
        'train_dataloader.dataset.pipeline': [dict(type='RandomCrop', crop_size=(64, 64)), dict(type='PackDetInputs')],
    }
    cfg = pointed(COPY_PASTE, half_empty, options)
    train = dataset(cfg, 'train')
    assert [len(train[index]['data_samples'].gt_instances) > 0 for index in range(len(train))] == [True, True]
    assert len(dataset(cfg, 'val')) == 2
    with pytest.raises(InputError, match='RandomCrop in a MultiImageMixDataset'):
        pointed(COPY_PASTE, half_empty, options, skip_empty=False)


def test_images_without_objects_are_trained_on_unless_a_wrapper_relies_on_their_filter(half_empty):
    assert len(dataset(pointed(RTMDET, half_empty), 'train')) == 4
    assert len(dataset(pointed('mmdet::yolox/yolox_tiny_8xb8-300e_coco.py', half_empty), 'train')) == 4
    assert len(dataset(pointed(COPY_PASTE, half_empty), 'train')) == 2
    assert len(dataset(pointed(COPY_PASTE, half_empty, skip_empty=False), 'train')) == 4
    assert len(dataset(pointed(RTMDET, half_empty, skip_empty=True), 'train')) == 2


@pytest.fixture
def scattered(tmp_path):
    """A quarter of the validation images lie in a subfolder."""
    for split in ('train', 'valid'):
        write_split(tmp_path / split, {f'{number}.png': 1 for number in range(4)})
    (tmp_path / 'valid' / 'more').mkdir()
    (tmp_path / 'valid' / '3.png').rename(tmp_path / 'valid' / 'more' / '3.png')
    return tmp_path


def test_images_in_a_subfolder_are_found(scattered):
    validation = dataset(pointed(RTMDET, scattered), 'val')
    assert [int(validation[index]['inputs'][0, 0, 0]) for index in range(len(validation))] == [0, 1, 2, 3]


@pytest.mark.parametrize('ambiguity', ['two of that name', 'the folder of another split', 'a folder beside its own'])
def test_an_image_that_may_be_another_is_not_taken_and_the_advice_is_for_its_split(scattered, ambiguity):
    more = scattered / 'valid' / 'more'
    if ambiguity == 'two of that name':
        write_split(more / 'others', {'3.png': 1})
    elif ambiguity == 'a folder beside its own':
        file = scattered / 'valid' / '_annotations.coco.json'
        file.write_text(file.read_text().replace('3.png', 'camera 1/3.png'))
    else:
        more.rename(more.with_name('Train'))
    with pytest.raises(InputError, match=r'1 of the 4 images .* coco_folder\.val_images=FOLDER'):
        dataset(pointed(RTMDET, scattered), 'val')


def test_the_advice_for_the_training_images_keeps_the_validation_set(scattered):
    (scattered / 'elsewhere').mkdir()
    for image in (scattered / 'train').glob('*.png'):
        image.rename(scattered / 'elsewhere' / image.name)
    with pytest.raises(InputError, match=r'coco_folder\.train_images=FOLDER'):
        dataset(pointed(RTMDET, scattered), 'train')
    cfg = pointed(RTMDET, scattered, train_images='elsewhere')
    assert (len(dataset(cfg, 'train')), len(dataset(cfg, 'val'))) == (4, 4)
