"""What ``--to workers`` fuses, which partners it gives a mosaic, and what ``--to device`` leaves in the workers."""

import numpy as np
import pytest
import torch
from mmcv.transforms import Compose
from mmdet.datasets import MultiImageMixDataset
from mmengine.registry import DATASETS, DefaultScope
from mmengine.runner import Runner

from mmbatch import packed_collate
from mmbatch._utils import InputError, configs_in, zip_strict
from mmbatch.config import build_loader, build_preprocessor
from tests.config.configs import (
    CACHED,
    FLIP,
    HSV,
    MOSAIC,
    NO_TWIN,
    RESIZE,
    LaterSwitch,
    OwnDataset,
    OwnPreprocessor,
    OwnResize,
    OwnSwitch,
    coco,
    config,
    fuse,
    loading,
    mix,
    outline,
    packing,
)
from tests.recorder import LOAD, PACK, draw, recording_config


@pytest.mark.parametrize(
    ('dataset', 'expected', 'said'),
    [
        (coco(RESIZE, FLIP), [['Resize', 'RandomFlip']], 'fused Resize'),
        (coco(RESIZE, NO_TWIN, FLIP), [['Resize'], 'RandomShift', ['RandomFlip']], 'fused 2 RandomFlip'),
        (coco(dict(RESIZE, type=OwnResize), FLIP), ['OwnResize', ['RandomFlip']], 'If OwnResize adds a target'),
        (coco(RESIZE, pack=packing('scale', 'gt_bboxes')), [['Resize']], 'fused Resize'),
        (coco(FLIP, pack=dict(type='PackReIDInputs')), [['RandomFlip']], 'stays PackReIDInputs'),
        (coco(CACHED, FLIP, load=loading(with_seg=True)), ['CachedMosaic', ['RandomFlip']], 'semantic map'),
        (coco(CACHED, FLIP, pack=packing('text')), ['CachedMosaic', ['RandomFlip']], "differ in 'text'"),
        (
            coco(dict(type='CachedMixUp'), HSV, FLIP, load=loading(dict(to_float32=True))),
            ['CachedMixUp', 'YOLOXHSVRandomAug', ['RandomFlip']],
            'colour images of uint8',
        ),
        (
            mix(dict(type='PhotoMetricDistortion'), dict(type='MixUp')),
            [['PhotoMetricDistortion'], 'MixUp'],
            'colour images of uint8',
        ),
        (coco(FLIP, dict(type='ConvertBoxType'), FLIP), [['RandomFlip'], 'ConvertBoxType', 'RandomFlip'], 'targets'),
        (coco(MOSAIC, FLIP), ['Mosaic', ['RandomFlip']], 'not in the pipeline of a MultiImageMixDataset'),
        (dict(coco(FLIP), type=OwnDataset), [['RandomFlip']], 'fused RandomFlip'),
        (mix(MOSAIC, FLIP), [['Mosaic', 'RandomFlip']], "each worker's recent images"),
    ],
)
def test_each_run_of_twins_becomes_one_fused(dataset, expected, said):
    cfg = config(dataset)
    assert said in fuse(cfg)
    assert outline(cfg.train_dataloader.dataset.pipeline) == expected
    assert 'transforms' not in cfg.model.data_preprocessor
    once = cfg.to_dict()
    assert fuse(cfg) == 'Nothing is left to convert.' and cfg.to_dict() == once


def test_runs_are_found_in_wrappers_hooks_and_branches():
    choice = dict(type='RandomChoice', transforms=[[RESIZE, FLIP], [NO_TWIN, FLIP]])
    own = dict(type='NotRegisteredHere', dataset=coco(HSV), pipeline=[choice, PACK])
    hook = dict(type=LaterSwitch, switch_epoch=1, switch_pipeline=coco(RESIZE)['pipeline'])
    parts = [coco(CACHED), dict(type='RepeatDataset', times=2, dataset=own)]
    cfg = config(dict(type='ConcatDataset', datasets=parts), default_hooks=dict(switch=hook))
    fuse(cfg)
    first, second = cfg.train_dataloader.dataset.datasets
    assert outline(first.pipeline) == [['CachedMosaic']]
    assert outline(second.dataset.dataset.pipeline) == [['YOLOXHSVRandomAug']]
    branches = second.dataset.pipeline[0].transforms
    assert list(map(outline, branches)) == [[['Resize', 'RandomFlip']], ['RandomShift', ['RandomFlip']]]
    assert outline(cfg.default_hooks.switch.switch_pipeline) == [['Resize']]


def test_nothing_is_fused_under_a_hook_that_edits_single_steps():
    cfg = config(coco(FLIP), custom_hooks=[dict(type=OwnSwitch)])
    assert 'OwnSwitch may change single steps' in fuse(cfg)
    assert cfg.train_dataloader.dataset == dict(coco(FLIP), type='mmbatch.CocoDataset')


def test_a_fused_that_was_written_by_hand_gets_the_wrapper_that_can_skip_within_it():
    cfg = config(mix(dict(type='mmbatch.Fused', transforms=[dict(type='mmbatch.Mosaic')])))
    fuse(cfg)
    assert cfg.train_dataloader.dataset.type == 'mmbatch.MultiImageMixDataset'


class OwnMix(MultiImageMixDataset):
    pass


def test_a_wrapper_of_your_own_keeps_the_steps_that_it_turns_off_by_name():
    cfg = config(dict(mix(MOSAIC, RESIZE, FLIP), type=OwnMix), custom_hooks=[dict(type='YOLOXModeSwitchHook')])
    fuse(cfg)
    assert cfg.train_dataloader.dataset.type is OwnMix
    assert outline(cfg.train_dataloader.dataset.pipeline) == ['Mosaic', ['Resize', 'RandomFlip']]


@pytest.mark.parametrize('name', ['Resize', 'mmdet.Resize'])
def test_a_named_step_is_kept(name):
    steps = HSV, RESIZE, FLIP
    workers, device = config(coco(*steps)), config(coco(*steps))
    assert 'Resize you asked to keep it' in fuse(workers, keep=(name,))
    assert outline(workers.train_dataloader.dataset.pipeline) == [['YOLOXHSVRandomAug'], 'Resize', ['RandomFlip']]
    fuse(device, 'device', keep=(name,))
    assert outline(device.train_dataloader.dataset.pipeline) == ['YOLOXHSVRandomAug', 'Resize']


@pytest.mark.parametrize('to', ['workers', 'device'])
def test_the_whole_pipeline_is_kept(to):
    cfg = config(coco(FLIP))
    fuse(cfg, to, keep_pipeline=True)
    assert cfg.train_dataloader.dataset == coco(FLIP) and cfg.train_dataloader.collate_fn.type == 'packed_collate'


@pytest.mark.parametrize(
    ('cfg', 'options', 'message'),
    [
        (config(coco(FLIP)), dict(keep=('Flip',)), 'none of its steps: LoadImageFromFile, LoadAnnotations, RandomFlip'),
        (config(coco(FLIP)), dict(to='device', partners='dataset'), 'needs --to workers'),
        (config(coco(FLIP), dict(type=OwnPreprocessor)), dict(to='device'), 'With --to workers'),
        (config([], dict(type=OwnPreprocessor)), {}, 'behaviour of its own'),
    ],
)
def test_a_refusal_shows_the_way_on(cfg, options, message):
    with pytest.raises(InputError, match=message):
        fuse(cfg, **options)


def test_steps_are_fused_beside_a_preprocessor_that_stays():
    cfg = config(coco(FLIP), dict(type=OwnPreprocessor))
    assert 'OwnPreprocessor has behaviour of its own' in fuse(cfg)
    assert outline(cfg.train_dataloader.dataset.pipeline) == [['RandomFlip']]
    assert cfg.train_dataloader.dataset.pipeline[-1] == PACK and 'collate_fn' not in cfg.train_dataloader


def counting_collate(items):
    return {**packed_collate(items), 'count': len(items)}


def test_a_collate_of_your_own_is_kept_and_trains(tmp_path):
    cfg = recording_config(draw(tmp_path), tmp_path, [*LOAD, RESIZE, PACK])
    cfg.train_dataloader.collate_fn = dict(type=f'{__name__}.counting_collate')
    assert 'counting_collate stays' in fuse(cfg)
    assert cfg.model.data_preprocessor.type == 'mmbatch.BatchPreprocessor'
    runner = Runner.from_cfg(cfg)
    assert next(iter(runner.train_dataloader))['count'] == 2
    assert runner.train().seen[0][0].shape == (2, 3, 48, 64)


def partners(steps):
    return [
        twin.get('partners', 'cache')
        for twin in configs_in(steps)
        if 'Mosaic' in twin['type'] or 'MixUp' in twin['type']
    ]


@pytest.mark.parametrize(
    ('steps', 'expected'),
    [
        ([RESIZE, MOSAIC, dict(type='MixUp')], ['cache', 'cache']),
        ([MOSAIC, NO_TWIN, dict(type='MixUp')], ['cache', 'dataset']),
        ([NO_TWIN, CACHED], ['cache']),
    ],
)
def test_mmdets_partners_are_cached_only_as_the_wrapped_dataset_gives_them(steps, expected):
    cfg = config(mix(*steps))
    fuse(cfg)
    assert partners(cfg.train_dataloader.dataset.pipeline) == expected


SCALE = dict(type='mmdet.Resize', scale=(32, 32))
YOLO_MOSAIC = dict(type='Mosaic', img_scale=(32, 32), pre_transform=LOAD)


def mixup(*steps):
    return dict(type='YOLOv5MixUp', pre_transform=[*LOAD, *steps])


def yolo(*steps, **data):
    pytest.importorskip('mmyolo')
    dataset = dict(type='YOLOv5CocoDataset', pipeline=[*LOAD, *steps, dict(type='mmdet.PackDetInputs')], **data)
    return config(dataset, default_scope='mmyolo')


@pytest.mark.parametrize(
    ('steps', 'expected'),
    [
        ([YOLO_MOSAIC], 'cache'),
        ([SCALE, YOLO_MOSAIC], 'cache'),
        ([dict(type='mmdet.RandomShift'), YOLO_MOSAIC], 'dataset'),
        ([dict(YOLO_MOSAIC, pre_transform=loading(with_mask=True))], 'dataset'),
        ([SCALE, mixup(SCALE)], 'cache'),
        ([SCALE, mixup(dict(SCALE, type='Resize', _scope_='mmdet'))], 'cache'),
        ([SCALE, mixup(dict(SCALE, keep_ratio=True))], 'dataset'),
        ([dict(type='mmdet.RandomShift'), SCALE, mixup(dict(type='mmdet.RandomShift'))], 'input'),
        ([SCALE, dict(type='mmdet.RandomShift'), dict(type='YOLOv5MixUp', use_cached=True)], 'cache'),
    ],
)
def test_mmyolos_partners_are_cached_only_if_pre_transform_gives_the_same(steps, expected):
    cfg = yolo(*steps)
    fuse(cfg)
    assert partners(cfg.train_dataloader.dataset.pipeline) == [expected]
    device = yolo(*steps)
    fuse(device, 'device')
    assert partners(device.model.data_preprocessor) == [expected] * (expected != 'dataset')


@pytest.mark.parametrize('host', ['mmdet', 'mmyolo'])
def test_partners_from_the_dataset_are_there_from_the_first_sample_on(host, tmp_path):
    data = draw(tmp_path, images=6)
    if host == 'mmyolo':
        cfg = yolo(YOLO_MOSAIC, mixup(YOLO_MOSAIC), **data)
    else:
        cfg = config(mix(dict(MOSAIC, img_scale=(32, 32)), dict(type='MixUp', img_scale=(64, 64))))
        cfg.train_dataloader.dataset.dataset.update(data)
    fuse(cfg, partners='dataset')
    assert set(partners(cfg.train_dataloader.dataset.pipeline)) == {'dataset'}
    with DefaultScope.overwrite_default_scope(host):
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
    own = {instance['bbox_label'] for instance in dataset.get_data_info(0)['instances']}
    np.random.seed(0)
    with DefaultScope.overwrite_default_scope('mmengine'):  # As in a spawned worker.
        labels = {label for _ in range(8) for label in dataset[0]['data_samples'].gt_instances.labels.tolist()}
    assert labels > own


def test_the_wrapper_copies_no_image_for_a_fused(tmp_path, monkeypatch):
    cfg = config(mix(MOSAIC, RESIZE))
    cfg.train_dataloader.dataset.dataset.update(draw(tmp_path))
    fuse(cfg, keep=('LoadImageFromFile',))
    with DefaultScope.overwrite_default_scope('mmdet'):
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
    monkeypatch.setattr('mmbatch.datasets._wrappers.copy', type('NoCopy', (), dict(deepcopy=None)))
    assert dataset[0]['inputs'].shape == (3, 48, 64)
    dataset.pipeline = Compose([lambda results: results] * 3)  # As a PipelineSwitchHook does.
    monkeypatch.undo()
    assert dataset[0]['img'].shape == (64, 96, 3)


@pytest.mark.parametrize(('size', 'sent'), [((480, 640), (48, 64)), ((42, 56), (42, 56))])
def test_for_the_device_a_large_photo_is_shrunk_in_the_worker(size, sent, tmp_path):
    def batches(cfg):
        with DefaultScope.overwrite_default_scope('mmdet'):
            batch = next(iter(build_loader(cfg)))
            return [image.shape[1:] for image in batch['inputs']], build_preprocessor(cfg)(batch, True)

    steps = [*LOAD, dict(type='SegRescale'), dict(RESIZE, keep_ratio=True), dict(FLIP, prob=1.0), PACK]
    cfg = recording_config(draw(tmp_path, size=size), tmp_path, steps)
    _, stock = batches(cfg)
    fuse(cfg, 'device')
    sizes, ours = batches(cfg)
    assert sizes == [sent] * 2
    torch.testing.assert_close(ours['inputs'], stock['inputs'], rtol=0, atol=1.5)
    for one, other in zip_strict(ours['data_samples'], stock['data_samples']):
        torch.testing.assert_close(one.gt_instances.bboxes, other.gt_instances.bboxes)
        assert one.scale_factor == pytest.approx(other.scale_factor)


def test_the_cap_leaves_room_for_the_largest_use_in_any_phase():
    steps = dict(MOSAIC, img_scale=(32, 32)), dict(type='MixUp', img_scale=(40, 80)), dict(RESIZE, keep_ratio=True)
    cfg = config(mix(*steps), custom_hooks=[dict(type='YOLOXModeSwitchHook')], train_cfg=dict(max_epochs=30))
    fuse(cfg, 'device')
    assert cfg.train_dataloader.dataset.pipeline[0].transforms == [
        dict(type='mmbatch.Shrink', scale=(48, 80), fit='edges')
    ]
