"""The commands on the stock configs of mmseg, mmpose and mmpretrain, narrowed."""

import copy
import json
import random
import re

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmbatch._utils import InputError, configs_in, type_name, zip_strict
from mmbatch.cli import main
from mmbatch.cli._preview import _cells
from mmbatch.config import build_loader, build_preprocessor, load_config, remove_steps
from mmbatch.config.convert import Options, convert, make_fast
from mmbatch.structures import DeferredPlanes, peek
from mmbatch.transforms._image_pack import _FIRST_ENTRY
from tests.helpers import assert_same
from tests.toolboxes import require
from tests.versions import FORMAT_CODE

RESNET = {'model.backbone.base_channels': 4, 'model.backbone.stem_channels': 4}
SEGMENTER = {
    'model.pretrained': None,
    'model.backbone.init_cfg': None,
    'model.data_preprocessor.size': (64, 64),
    'model.decode_head.channels': 8,
    'train_cfg.max_iters': 2,
    'train_cfg.val_interval': 2,
}
MODELS = {
    'SegFormer': (
        'mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py',
        {
            **SEGMENTER,
            'model.backbone.embed_dims': 2,
            'model.backbone.num_layers': [1, 1, 1, 1],
            'model.decode_head.in_channels': [2, 4, 10, 16],
        },
        'mIoU',
    ),
    'DeepLabV3+': (
        'mmseg::deeplabv3plus/deeplabv3plus_r18-d8_4xb2-80k_cityscapes-512x1024.py',
        {
            **SEGMENTER,
            **RESNET,
            'model.decode_head.in_channels': 32,
            'model.decode_head.c1_in_channels': 4,
            'model.auxiliary_head.in_channels': 16,
            'model.auxiliary_head.channels': 8,
        },
        'mIoU',
    ),
    'RTMPose': (
        'mmpose::body_2d_keypoint/rtmpose/coco/rtmpose-t_8xb256-420e_coco-256x192.py',
        {
            'model.backbone.init_cfg': None,
            'model.backbone.widen_factor': 0.0625,
            'model.head.in_channels': 64,
            'train_cfg.max_epochs': 2,
            'train_cfg.val_interval': 2,
            'custom_hooks.0.switch_epoch': 1,
            'val_evaluator': dict(_delete_=True, type='PCKAccuracy'),  # Its CocoMetric needs the real xtcocotools.
        },
        'PCK',
    ),
    'ResNet-50': (
        'mmpretrain::resnet/resnet50_8xb32_in1k.py',
        {**RESNET, 'model.head.in_channels': 128, 'train_cfg.max_epochs': 1},
        'accuracy/top1',
    ),
}
DATA = {
    'SegFormer': dict(data_prefix=dict(img_path='images', seg_map_path='maps'), img_suffix='.png'),
    'DeepLabV3+': dict(
        data_prefix=dict(img_path='images', seg_map_path='maps'), img_suffix='.png', seg_map_suffix='.png'
    ),
    'RTMPose': dict(ann_file='people.json', data_prefix=dict(img='images')),
    'ResNet-50': dict(ann_file='classes.txt', data_prefix='images', split=''),
}
SMALL = {'RandomResize': dict(scale=(128, 48)), 'RandomCrop': dict(crop_size=(64, 64)), 'Resize': dict(scale=(64, 64))}


@pytest.fixture(autouse=True)
def unformatted(monkeypatch):
    """Laying out a config's text takes longer than these runs do."""
    monkeypatch.setattr(FORMAT_CODE, lambda text, **_: (text, False))


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, the threads of each tiny layer would wait for each other."""
    torch_threads = torch.get_num_threads()
    opencv_threads = cv2.getNumThreads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(torch_threads)
    cv2.setNumThreads(opencv_threads)


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    """Two images. Each has a bright person, whose keypoints lie on it."""
    root = tmp_path_factory.mktemp('data')
    rng = np.random.default_rng(0)
    for folder in ('images', 'maps'):
        (root / folder).mkdir()
    people = []
    for index in range(2):
        image = rng.integers(0, 60, (48, 56, 3), np.uint8)
        image[8:40, 16:36] += 190
        cv2.imwrite(str(root / f'images/{index}.png'), image)
        cv2.imwrite(str(root / f'maps/{index}.png'), rng.integers(0, 5, (6, 7), np.uint8).repeat(8, 0).repeat(8, 1))
        points = np.column_stack([rng.integers(19, 33, 17), rng.integers(11, 37, 17), [2] * 17]).ravel().tolist()
        person = dict(bbox=[16, 8, 20, 32], area=640, iscrowd=0, num_keypoints=17, keypoints=points)
        people.append(dict(person, id=index + 1, image_id=index, category_id=1))
    images = [dict(id=index, file_name=f'{index}.png', height=48, width=56) for index in range(2)]
    coco = dict(images=images, annotations=people, categories=[dict(id=1, name='person')])
    (root / 'people.json').write_text(json.dumps(coco))
    (root / 'classes.txt').write_text('0.png 0\n1.png 1\n')
    return root


def narrowed(name, data):
    path, options, _ = MODELS[name]
    require(path.partition('::')[0])
    cfg = load_config(path, {**options, 'default_hooks.checkpoint': None, 'default_hooks.logger.interval': 1})
    for loader in (cfg.train_dataloader, cfg.val_dataloader):
        loader.update(num_workers=0, persistent_workers=False)
        loader.dataset.update(DATA[name], data_root=str(data))
        for step in loader.dataset.pipeline:
            step.update(SMALL.get(step['type'], {}))
    cfg.train_dataloader.batch_size = 2
    if name == 'RTMPose':
        remove_steps(cfg, ['Albumentation'])
    return cfg


def saved(cfg, folder):
    cfg.dump(str(folder / 'config.py'))
    return str(folder / 'config.py')


def first_batch(cfg):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        loader = build_loader(cfg)
        np.random.seed(0)
        random.seed(0)
        return build_preprocessor(cfg)(loader.collate_fn([loader.dataset[0], loader.dataset[1]]), True)


def steps_of(cfg):
    return [type_name(step) for step in cfg.train_dataloader.dataset.pipeline]


@pytest.mark.parametrize('name', MODELS)
def test_it_trains_and_validates(name, data, tmp_path):
    cfg = narrowed(name, data)
    cfg.train_dataloader.num_workers = 1
    flags = ['--fast', '--cache', str(tmp_path / 'cache'), '--work-dir', str(tmp_path / 'run')]
    assert main(['train', saved(cfg, tmp_path), *flags]) == 0
    log = next((tmp_path / 'run').glob('*/*.log')).read_text()
    assert '-> packed_collate' in log
    assert re.search(r' loss: \d', log)
    assert re.search(rf'{MODELS[name][2]}: \d', log)
    files = 4 if cfg.default_scope == 'mmseg' else 2
    (pack,) = tmp_path.glob('cache/mmbatch-images/*.pack1')
    assert np.count_nonzero(np.fromfile(pack, np.uint64, _FIRST_ENTRY // 8)) == files  # The buckets in use.


@pytest.mark.parametrize('name', MODELS)
def test_without_random_twins_the_inputs_equal_stocks(name, data, tmp_path):
    """The steps that stay draw the same numbers on both sides."""
    stock = narrowed(name, data)
    if stock.default_scope == 'mmseg':
        remove_steps(stock, ['RandomResize', 'PhotoMetricDistortion'])
        stock.train_dataloader.dataset.pipeline[-2]['prob'] = 1.0
    elif name == 'RTMPose':
        remove_steps(stock, ['YOLOXHSVRandomAug'])
    fast = copy.deepcopy(stock)
    make_fast(fast, Options('workers', cache=str(tmp_path)))
    theirs = first_batch(stock)
    for _ in range(2):  # The second time from the cache.
        ours = first_batch(fast)
        torch.testing.assert_close(ours['inputs'], theirs['inputs'], rtol=0, atol=1e-5)
        for mine, other in zip_strict(ours['data_samples'], theirs['data_samples']):
            if other.get('flip'):
                other.set_metainfo({'flip_direction': str(other.flip_direction)})
                mine.set_metainfo({'flip_direction': str(mine.flip_direction)})
            assert_same(mine, other)
    if name == 'SegFormer':  # The file's class 0 is ignored, and so is the padding.
        assert ours['data_samples'][0].gt_sem_seg.data.unique().tolist() == [0, 1, 2, 3, 255]


def test_mmsegs_recipe_is_fused_whole_and_the_rest_of_the_config_stays(data, tmp_path, capsys):
    stock = narrowed('SegFormer', data)
    assert main(['convert', saved(stock, tmp_path)]) == 0
    assert len(re.findall(r'^  fused ', capsys.readouterr().out, re.MULTILINE)) == 4
    fast = Config.fromfile(tmp_path / 'config_fast.py')
    assert steps_of(fast) == [
        f'mmbatch.{name}' for name in ('LoadShrunkImage', 'LoadSegAnnotations', 'Fused', 'PackSegInputs')
    ]
    assert fast.model.data_preprocessor.type == 'mmbatch.SegPreprocessor'
    for key in ('val_dataloader', 'val_evaluator', 'test_dataloader'):
        assert fast[key] == stock[key]
    assert first_batch(fast)['inputs'].shape == (2, 3, 64, 64)
    with DefaultScope.overwrite_default_scope('mmseg'):
        assert isinstance(peek(build_loader(fast).dataset[0], 'inputs'), DeferredPlanes)  # The collate renders it.
    assert not convert(fast).edits
    with pytest.raises(InputError, match='config of mmseg'):
        convert(stock, Options('device'))


def test_steps_after_a_second_map_stay(data):
    cfg = narrowed('SegFormer', data)
    cfg.train_dataloader.dataset.pipeline.insert(3, dict(type='GenerateEdge'))
    assert 'GenerateEdge gives data' in make_fast(cfg, Options('workers'))
    assert steps_of(cfg)[2:6] == ['mmbatch.Fused', 'GenerateEdge', 'RandomCrop', 'RandomFlip']


def test_in_a_pose_pipeline_only_what_moves_nothing_is_fused(data):
    cfg = narrowed('RTMPose', data)
    cfg.train_dataloader.dataset.pipeline.insert(1, dict(type='mmdet.Pad', size=(64, 64)))
    stock = copy.deepcopy(cfg)
    assert "exact for mmpose's targets" in make_fast(cfg, Options('workers'))
    assert [type_name(step) for step in configs_in(cfg.train_dataloader.dataset) if 'mmbatch' in type_name(step)] == [
        'mmbatch.LoadShrunkImage',
        'mmbatch.Fused',
        'mmbatch.YOLOXHSVRandomAug',
    ]
    assert cfg.val_evaluator == stock.val_evaluator
    assert_same(*(first_batch(each)['data_samples'][0] for each in (cfg, stock)))


def test_a_preprocessor_that_may_need_its_collate_keeps_it(data):
    cfg = narrowed('ResNet-50', data)
    cfg.data_preprocessor = dict(type='SelfSupDataPreprocessor')
    assert 'collate_fn: stays' in make_fast(cfg, Options('workers'))


@pytest.mark.parametrize('name', ['SegFormer', 'RTMPose', 'ResNet-50'])
def test_a_preview_shows_the_targets_on_the_image(name, data):
    cfg = narrowed(name, data)
    remove_steps(cfg, {'RTMPose': ['YOLOXHSVRandomAug']}.get(name, []))
    make_fast(cfg, Options('workers'))
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        (cell,), _ = _cells(cfg, 0, 0, 1)
    if name == 'SegFormer':
        assert (cell.classes[cell.padding] == 255).all() and cell.classes.min() < 4
    elif name == 'RTMPose':
        x, y = cell.keypoints.astype(int).T
        assert len(x) and cell.image[y, x].min() > 0.6
    else:
        assert cell.prompts.startswith(('tench', 'goldfish'))


@pytest.mark.parametrize(
    ('name', 'step'),
    [
        ('SegFormer', 'Fused'),
        pytest.param('RTMPose', 'TopdownAffine', marks=pytest.mark.slow),
        pytest.param('ResNet-50', 'RandomResizedCrop', marks=pytest.mark.slow),
    ],
)
def test_preview_and_profile_run(name, step, data, tmp_path, capsys):
    config = saved(narrowed(name, data), tmp_path)
    assert main(['preview', config, '--fast', '--images', '1', '-o', str(tmp_path / 'sheet.png')]) == 0
    assert (tmp_path / 'sheet.png').exists()
    assert main(['profile', config, '--seconds', '0.1']) == 0
    assert step in capsys.readouterr().out
