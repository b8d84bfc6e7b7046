"""What ``--to device`` moves, what stays, and what the report says about it."""

from importlib.util import find_spec

import numpy as np
import pytest
from mmdet.datasets.transforms import Resize

from mmbatch._utils import InputError, remove_prefix, without
from mmbatch.config import load_config
from mmbatch.config.convert import Options, make_fast
from mmbatch.transforms import Compose, Transform
from tests.config.configs import (
    CACHED,
    FLIP,
    HSV,
    LOAD,
    MOSAIC,
    NO_TWIN,
    PACK,
    RESIZE,
    LaterSwitch,
    OwnDataset,
    OwnPreprocessor,
    OwnResize,
    OwnSwitch,
    coco,
    config,
    loading,
    mix,
    packing,
)
from tests.helpers import make_item, transform

pytestmark = pytest.mark.quick

DEVICE = Options('device')


def fast(cfg):
    """The report, on one line."""
    return ' '.join(make_fast(cfg, DEVICE).split())


def moved(cfg):
    stages = cfg.model.data_preprocessor.get('transforms', [])
    return [remove_prefix(twin.type, 'mmbatch.') for stage in stages for twin in stage.transforms]


def unshrunk(pipeline):
    """The steps without the one that shrinks a large photo before it leaves the worker."""
    return [
        step for step in pipeline if step['type'] != 'mmbatch.Fused' or types(step.transforms) != ['mmbatch.Shrink']
    ]


def types(pipeline):
    return [step['type'] for step in pipeline]


@pytest.mark.parametrize(
    ('dataset', 'tail', 'said'),
    [
        (coco(RESIZE, FLIP), ['Resize', 'RandomFlip'], 'moves Resize'),
        (coco(RESIZE, NO_TWIN, FLIP), ['RandomFlip'], 'Resize it comes before RandomShift, which stays'),
        (coco(RESIZE, FLIP, dict(type='SegRescale')), [], 'RandomFlip it comes before SegRescale'),
        (coco(HSV, dict(RESIZE, backend='pillow'), FLIP), ['RandomFlip'], 'refuses the arguments'),
        (coco(dict(RESIZE, type=OwnResize), FLIP), ['RandomFlip'], 'OwnResize it has no twin'),
        (coco(dict(RESIZE, type=Resize), FLIP), ['Resize', 'RandomFlip'], 'moves Resize'),
        (coco(dict(RESIZE, type='mmcv.transforms.Resize')), [], "it is mmcv.Resize, and only mmdet's"),
        (coco(dict(type='Misspelt'), FLIP), ['RandomFlip'], 'Misspelt it is not registered'),
        (coco(dict(FLIP, prob=np.float32(0.5))), ['RandomFlip'], 'moves RandomFlip'),
        (coco(dict(RESIZE, scale=np.array([4, 4]))), [], 'is not plain data'),
        (coco(dict(type='RandomResize', scale=[(8, 8), (9, 9)], resize_type='FixScaleResize')), [], 'FixScaleResize'),
        (coco(dict(type='RandomChoice', transforms=[[RESIZE], FLIP])), ['RandomChoice'], 'moves RandomChoice'),
        (coco(dict(type='RandomChoice', transforms=[[RESIZE], [NO_TWIN]])), [], 'RandomShift inside it stays'),
        (coco(dict(type='Pad', size=(9, 9), pad_val=dict(img=114.0))), [], 'only the first channel'),
        (coco(dict(type='RandomAffine', border_val=114)), [], 'only the first channel'),
        (coco(CACHED, FLIP), ['CachedMosaic', 'RandomFlip'], 'partners from the batch and from a cache'),
        (coco(CACHED, FLIP, load=loading(with_seg=True)), ['RandomFlip'], 'semantic map'),
        (coco(CACHED, FLIP, pack=packing('text')), ['RandomFlip'], "images may differ in 'text'"),
        (coco(HSV, FLIP, load=loading(dict(to_float32=True))), ['RandomFlip'], 'colour images of uint8'),
        (coco(FLIP, HSV, load=loading(with_keypoints=True)), ['YOLOXHSVRandomAug'], 'keypoints'),
        (coco(FLIP, load=loading(box_type='qbox')), [], 'gives targets that its twin treats otherwise'),
        (coco(RESIZE, FLIP, pack=packing('scale')), ['RandomFlip'], "'scale', which its twin does not write"),
        (coco(FLIP, pack=packing('gt_bboxes')), [], "'gt_bboxes', which its twin would not update"),
        (coco(FLIP, pack=dict(type='PackReIDInputs')), [], 'does not end in PackDetInputs'),
        (coco(dict(type='RandomCrop', crop_size=(8, 8))), ['RandomCrop'], 'the same image is tried again'),
        (mix(RESIZE, MOSAIC, FLIP), ['Resize', 'Mosaic', 'RandomFlip'], 'If you train on a CPU'),
        (mix(NO_TWIN, MOSAIC, FLIP), ['RandomFlip'], 'its partners come from the wrapped dataset'),
        (mix(MOSAIC, NO_TWIN, HSV, dict(type='MixUp'), FLIP), ['RandomFlip'], 'comes before MixUp, which stays'),
        (dict(mix(MOSAIC, FLIP), skip_type_keys=['Mosaic']), ['RandomFlip'], 'Mosaic turned off'),
        (coco(MOSAIC, FLIP), ['RandomFlip'], 'not in the pipeline of a MultiImageMixDataset'),
        (dict(coco(FLIP), type=OwnDataset), [], 'OwnDataset prepares samples in a way of its own'),
    ],
)
def test_only_a_tail_of_true_twins_moves(dataset, tail, said):
    cfg = config(dataset)
    assert said in fast(cfg)
    assert moved(cfg) == tail
    kept = unshrunk(cfg.train_dataloader.dataset.pipeline)[:-1]
    assert types(kept) == types(dataset['pipeline'])[: len(kept)]
    assert len(kept) + len(tail) + len(dataset.get('skip_type_keys', ())) == len(dataset['pipeline']) - 1
    assert cfg.train_dataloader.collate_fn == dict(type='packed_collate')


def test_moved_steps_do_not_run_in_evaluation():
    cfg = config(coco(RESIZE, dict(type='Pad', size=(96, 96))))
    make_fast(cfg, DEVICE)
    transforms = cfg.model.data_preprocessor.transforms
    assert transform([make_item((20, 30))], *transforms)[0].shape[2:] == (96, 96)
    assert transform([make_item((20, 30))], *transforms, training=False)[0].shape[2:] == (20, 30)


def test_concatenated_datasets_give_up_only_the_tail_that_they_share():
    parts = [
        coco(RESIZE, HSV, FLIP),
        dict(type='RepeatDataset', times=2, dataset=coco(dict(RESIZE, scale=9), HSV, FLIP)),
    ]
    cfg = config(dict(type='ClassBalancedDataset', dataset=dict(type='ConcatDataset', datasets=parts)))
    assert 'the concatenated datasets differ' in fast(cfg)
    assert moved(cfg) == ['YOLOXHSVRandomAug', 'RandomFlip']
    first, second = cfg.train_dataloader.dataset.dataset.datasets
    assert [first.pipeline[2].scale, second.dataset.pipeline[2].scale] == [(64, 48), 9]
    assert len(first.pipeline) == len(second.dataset.pipeline) == 4


def test_mixing_does_not_spread_across_concatenated_datasets():
    shared = coco(CACHED, FLIP)
    cfg = config(dict(type='ConcatDataset', datasets=[shared, shared]))
    assert 'would mix across them' in fast(cfg)
    assert moved(cfg) == ['RandomFlip']


@pytest.mark.parametrize('hook', [OwnSwitch, LaterSwitch, 'Misspelt'])
def test_nothing_moves_under_a_hook_that_may_change_the_pipeline(hook):
    cfg = config(coco(FLIP), custom_hooks=[dict(type=hook)])
    assert 'pipelines: stay as they are, as the hook' in fast(cfg)
    assert cfg.train_dataloader.dataset == coco(FLIP)
    assert not moved(cfg)


def test_a_switch_hook_stays_while_it_has_steps_of_its_own_to_switch():
    hook = dict(type='PipelineSwitchHook', switch_epoch=3, switch_pipeline=[*LOAD, RESIZE, FLIP, PACK])
    cfg = config(coco(NO_TWIN, FLIP), custom_hooks=[hook])
    make_fast(cfg, DEVICE)
    assert types(unshrunk(cfg.custom_hooks[0].switch_pipeline)) == [*types(LOAD), 'mmbatch.PackDetInputs']
    spans = [(s.get('begin'), s.get('end'), types(s.transforms)) for s in cfg.model.data_preprocessor.transforms]
    assert spans == [(3, None, ['mmbatch.Resize']), (None, None, ['mmbatch.RandomFlip'])]


def test_a_switch_hook_goes_when_nothing_is_left_for_it_to_switch():
    hook = dict(type='PipelineSwitchHook', switch_epoch=3, switch_pipeline=[*LOAD, FLIP, PACK])
    cfg = config(coco(HSV, FLIP), custom_hooks=[hook])
    assert 'PipelineSwitchHook: removed' in fast(cfg)
    assert cfg.custom_hooks == []


def test_names_are_read_in_the_scope_of_their_step():
    pytest.importorskip('mmyolo')
    steps = [FLIP, dict(type='mmdet.RandomResize', scale=[(8, 8), (9, 9)]), dict(FLIP, _scope_='mmdet')]
    cfg = config(dict(coco(*steps), type='YOLOv5CocoDataset'), default_scope='mmyolo')
    said = fast(cfg)
    assert 'it resizes with mmyolo.Resize' in said
    assert moved(cfg) == ['RandomFlip']
    packer = cfg.train_dataloader.dataset.pipeline[-1]
    assert packer.packer == 'mmyolo.PackDetInputs'
    assert packer.meta_keys == ('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor')


def test_a_preprocessor_with_its_own_work_gets_the_flat_collate_alone():
    pytest.importorskip('mmyolo')
    name = 'mmyolo::ppyoloe/ppyoloe_plus_s_fast_8xb8-80e_coco.py'
    cfg = load_config(name)
    cfg.model.data_preprocessor.batch_augments = []  # With twins for its augments, it would be replaced.
    model, steps = cfg.to_dict()['model'], types(cfg.train_dataloader.dataset.pipeline)
    assert 'PPYOLOEDetDataPreprocessor has behaviour of its own' in fast(cfg)
    assert cfg.train_dataloader.collate_fn == dict(type='flat_collate', use_ms_training=True)
    assert cfg.to_dict()['model'] == model and types(cfg.train_dataloader.dataset.pipeline)[:-1] == steps[:-1]


@pytest.mark.parametrize(
    ('cfg', 'reason'),
    [
        (config(coco(FLIP), dict(type=OwnPreprocessor)), 'OwnPreprocessor has behaviour of its own'),
        (config(coco(FLIP), dict(type='Misspelt')), 'Misspelt is not registered'),
        (config(coco(FLIP), dict(type='DetDataPreprocessor', to_rgb=True)), 'the argument to_rgb'),
        pytest.param(
            config(coco(FLIP), dict(type='mmyolo.YOLOv5DetDataPreprocessor')),
            'the collate function pseudo_collate',
            marks=pytest.mark.skipif(not find_spec('mmyolo'), reason='needs mmyolo'),
        ),
        (config(coco(FLIP), model=dict(type='Detectron2Wrapper')), 'no data_preprocessor'),
        (
            config(
                coco(FLIP),
                model=dict(type='YOLOX', data_preprocessor=None),
                data_preprocessor=dict(type='DetDataPreprocessor'),
            ),
            'no data_preprocessor',
        ),
        (config(coco(FLIP), train_dataloader=None), 'sets no train_dataloader'),
    ],
)
def test_a_refusal_has_its_reason_and_changes_nothing(cfg, reason):
    before = cfg.to_dict()
    with pytest.raises(InputError, match=reason):
        make_fast(cfg, DEVICE)
    assert cfg.to_dict() == before


def test_a_preprocessor_at_the_top_of_the_config_is_found():
    cfg = config(coco(FLIP), model=dict(type='RetinaNet'), data_preprocessor=dict(type='DetDataPreprocessor'))
    make_fast(cfg, DEVICE)
    assert cfg.data_preprocessor.type == 'mmbatch.BatchPreprocessor' and len(cfg.data_preprocessor.transforms) == 1


def test_moved_steps_come_before_the_transforms_that_were_there_and_only_once():
    block = dict(type='mmbatch.PadToBlock', block_size=32)
    cfg = config(coco(FLIP), dict(type='mmbatch.BatchPreprocessor', transforms=[block]))
    make_fast(cfg, DEVICE)
    once = cfg.to_dict()
    assert types(cfg.model.data_preprocessor.transforms) == ['mmbatch.Stage', 'mmbatch.PadToBlock']
    assert make_fast(cfg, DEVICE) == 'Nothing is left to convert.' and cfg.to_dict() == once

    cfg = config(coco(FLIP), dict(type='mmbatch.BatchPreprocessor', transforms=[dict(type='mmbatch.Mosaic')]))
    assert 'take partners as the dataset gives them' in fast(cfg)
    assert cfg.train_dataloader.dataset.pipeline[2] == FLIP


def test_a_batch_resize_stays_where_images_do_not_fill_a_square():
    augments = [dict(type='BatchSyncRandomResize', random_size_range=(32, 64))]
    steps = [dict(RESIZE, keep_ratio=True), dict(type='Pad', pad_to_square=True)]
    cfg = config(coco(*steps), dict(type='DetDataPreprocessor', batch_augments=augments))
    make_fast(cfg, DEVICE)
    assert cfg.model.data_preprocessor.batch_augments == augments and moved(cfg) == ['Resize', 'Pad']


def worker_steps(dataset):
    inner = worker_steps(dataset.dataset) if 'dataset' in dataset else []
    return [*inner, *(without(step, ['_scope_']) for step in unshrunk(dataset.pipeline))]


def at_epoch(transforms, epoch):
    """The transforms that run in training in that epoch, each with its settings."""
    for each in transforms:
        if not isinstance(each, Transform):
            (each,) = Compose([each]).transforms
        if not isinstance(each, Compose):
            yield type(each), {key: value for key, value in vars(each).items() if not isinstance(value, dict)}
        elif each.begin <= epoch < (each.end or 1000):
            yield from at_epoch(each.transforms, epoch)


@pytest.mark.parametrize(
    ('stock', 'by_hand', 'switch'),
    [
        ('rtmdet/rtmdet_l_8xb32-300e_coco.py', 'rtmdet_recipe', 280),
        ('yolox/yolox_s_8xb8-300e_coco.py', 'yolox_recipe', 284),
        ('grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py', 'grounding_dino', 1),
    ],
)
def test_it_arrives_at_the_shipped_recipes(stock, by_hand, switch):
    ours, theirs = load_config(f'mmdet::{stock}'), load_config(by_hand)
    make_fast(ours, DEVICE)
    for epoch in (switch - 1, switch):
        recipes = [list(at_epoch(cfg.model.data_preprocessor.transforms, epoch)) for cfg in (ours, theirs)]
        assert recipes[0] == recipes[1]
    assert worker_steps(ours.train_dataloader.dataset) == worker_steps(theirs.train_dataloader.dataset)
    hooks = list(ours.get('custom_hooks', []))
    if by_hand == 'rtmdet_recipe':  # Its switch stays, only to shrink to another size.
        assert unshrunk(hooks.pop().switch_pipeline) == unshrunk(ours.train_dataloader.dataset.pipeline)
    assert types(hooks) == types(theirs.get('custom_hooks', []))
    assert ours.model.data_preprocessor.get('batch_augments') is None
