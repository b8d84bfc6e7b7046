"""From our loader through a ``Fused`` and the packer, an image is rendered only once, where it is wanted."""

import copy
import pickle
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from mmengine.dataset import Compose, default_collate, pseudo_collate
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from mmbatch import (
    BatchPreprocessor,
    Fused,
    LoadShrunkImage,
    PackDetInputs,
    PixelTransform,
    flat_collate,
    packed_collate,
)
from mmbatch.config import build_preprocessor
from mmbatch.lazy.backends import _host
from mmbatch.lazy.plan import sources
from mmbatch.structures import DeferringDict, Unseen, peek
from tests.config.configs import fuse
from tests.helpers import NORMALISE, assert_same, make_item, step
from tests.transforms.fixed_draws import Fixed
from tests.transforms.numbered_sets import mixing_config, write_images
from tests.transforms.originals import fused, original
from tests.transforms.samples import loaded

IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
FLIP = step('RandomFlip', prob=1.0)


@pytest.fixture
def load(tmp_path):
    cv2.imwrite(str(tmp_path / 'a.png'), IMAGE)
    info = dict(img_path=str(tmp_path / 'a.png'), instances=[dict(bbox=[2, 4, 20, 30], bbox_label=1, ignore_flag=0)])
    return lambda *steps: LoadShrunkImage([dict(type='mmdet.LoadAnnotations'), *steps])(dict(info))


@pytest.fixture
def flipped(load):
    """Returns new results each time, which nothing has read yet."""
    return lambda: Fused([FLIP])(load())


@pytest.mark.parametrize(
    'read',
    [
        lambda results: results['img'],
        lambda results: results.get('img'),
        lambda results: results.pop('img'),
        lambda results: results.setdefault('img'),
        lambda results: dict(results)['img'],
        lambda results: {**results}['img'],
        lambda results: (lambda **keys: keys['img'])(**results),
        lambda results: dict(results.items())['img'],
        lambda results: next(value for value in results.values() if np.ndim(value) == 3),
        lambda results: results.copy()['img'],
        lambda results: copy.copy(results)['img'],
        lambda results: copy.deepcopy(results)['img'],
        lambda results: pickle.loads(pickle.dumps(results))['img'],
    ],
)
def test_any_step_that_reads_the_image_gets_an_array(flipped, read):
    assert_same(read(flipped()), IMAGE[:, ::-1])


def test_a_copy_of_the_results_shares_their_image(flipped):
    results = flipped()
    assert results.copy()['img'] is results['img']


def test_an_image_that_a_step_has_kept_may_be_overwritten_afterwards(load):
    results = Fused([FLIP])(load(lambda results: dict(results, raw=results['img'])))
    results['raw'][:] = 0
    assert_same(results['img'], IMAGE[:, ::-1])


def test_a_displacement_may_be_overwritten_for_the_next_sample(load):
    field = np.zeros((2, 2, 2), np.float32)
    results = Fused([step('GridSample', displacement=lambda size, rng: field)])(load())
    field[:] = 9
    assert_same(results['img'], IMAGE)


def test_a_pixel_transform_runs_before_the_next_sample_changes_it(load):
    class Flat(PixelTransform):
        def apply(self, image, rng):
            return image.fill_(self.level)

    flat = Flat()
    flat.level = 10
    results = Fused([flat, FLIP])(load())
    flat.level = 20
    assert (results['img'] == 10).all()


@pytest.mark.parametrize(('side', 'waits'), [(40, True), (16, False)])
def test_a_small_crop_does_not_keep_its_photo_waiting(load, side, waits):
    results = Fused([step('RandomCrop', crop_size=(side, side), allow_negative_crop=True)])(load())
    assert isinstance(peek(results, 'img'), np.ndarray) != waits


def test_what_a_step_writes_into_the_image_is_packed(flipped):
    results = flipped()
    results['img'][:4] = 0
    inputs = packed_collate([PackDetInputs(meta_keys=())(results)])['inputs'][0]
    assert not inputs[:, :4].any() and inputs[:, 4:].any()


@pytest.mark.parametrize('collate', [packed_collate, flat_collate, pseudo_collate, default_collate])
def test_every_collate_gets_the_image_and_ours_render_it_in_place(flipped, collate):
    with mock.patch.object(_host, 'render_planes', wraps=_host.render_planes) as render:
        items = [PackDetInputs(meta_keys=())(flipped()) for _ in range(2)]
        assert not render.called
        inputs = collate(items)['inputs']
    assert render.call_count == 2
    assert_same(inputs[1], torch.from_numpy(IMAGE[:, ::-1].transpose(2, 0, 1).copy()))
    assert np.shares_memory(render.call_args.args[1], inputs[1].numpy()) == (collate is not default_collate)


def test_a_hook_sees_mmyolos_batch_under_fast(tmp_path):
    cfg = mixing_config(write_images(tmp_path, 8), 'mmyolo', 'mosaic', 8, batch_size=4, num_workers=1)
    cfg.train_dataloader.collate_fn = dict(type='yolov5_collate')
    cfg.model.data_preprocessor.type = 'YOLOv5DetDataPreprocessor'
    with DefaultScope.overwrite_default_scope('mmyolo'):
        stock = build_preprocessor(cfg)
        fuse(cfg)
        batch = next(iter(Runner.build_dataloader(cfg.train_dataloader, seed=0)))
        ours = build_preprocessor(cfg)(batch, True)
    assert batch['inputs'].shape == (4, 3, 32, 32) and batch['data_samples']['bboxes_labels'].shape == (16, 6)
    theirs = stock(copy.deepcopy(batch), True)
    assert_same(ours['data_samples']['bboxes_labels'], theirs['data_samples']['bboxes_labels'])
    ours['data_samples']['bboxes_labels'].zero_()  # As YOLOv5's head overwrites them.
    assert batch['data_samples']['bboxes_labels'].any()


@pytest.mark.parametrize(
    'fields', [{}, dict(masks='bitmap'), dict(boxes=0), dict(meta=dict(texts=['a', 'b', 'c'], is_detection=1))]
)
def test_a_finished_flat_batch_gives_what_its_samples_give(fields):
    items = [make_item(seed=seed, **fields) for seed in range(3)]
    preprocessor = BatchPreprocessor(output='flat', **NORMALISE)
    with mock.patch('mmbatch.collate._batch.unflatten', side_effect=AssertionError):
        short = preprocessor(flat_collate(items), True)
    long = preprocessor(packed_collate(items), True)
    for own, full in zip(short['data_samples'].pop('img_metas'), long['data_samples'].pop('img_metas')):
        assert {key: full[key] for key in own} == own
    assert_same(short, long)


def test_a_flat_batch_with_a_bad_box_is_refused_by_name():
    batch = flat_collate([make_item(seed=seed) for seed in range(2)])
    batch['data_samples']['bboxes_labels'][-1, 4] = -5
    with pytest.raises(ValueError, match=r'sample 1 has a box that is inverted'):
        BatchPreprocessor(output='flat')(batch, True)


@pytest.mark.parametrize(
    ('key', 'value', 'meant'),
    [
        ('boxes', np.ones((2, 4)), 'gt_bboxes'),
        ('bboxes', [[1, 2, 3, 4]], 'gt_bboxes'),
        ('rectangles', torch.ones(2, 4), 'gt_bboxes'),
        ('target', dict(boxes=np.ones((2, 4))), 'gt_bboxes'),
        ('masks', np.ones((2, 48, 64), bool), 'gt_masks'),
        ('keypoints', np.ones((2, 5, 3)), 'gt_keypoints'),
        ('seg_map', np.ones((48, 64)), 'gt_seg_map'),
    ],
)
def test_targets_under_other_names_are_refused_if_the_image_moves(key, value, meant):
    results = {'img': IMAGE, 'img_path': 'a.jpg', key: value}
    with pytest.raises(ValueError, match=rf"a\.jpg.*'{key}'.*'{meant}'"):
        Fused([FLIP])(dict(results))
    assert Fused([step('YOLOXHSVRandomAug')])(results)[key] is value


def test_a_trace_of_the_preprocessor_is_refused():
    preprocessor = BatchPreprocessor(**NORMALISE).eval()
    with pytest.raises(RuntimeError, match=r'trace.*constant.*stock data_preprocessor'):
        torch.jit.trace(lambda images: preprocessor(dict(inputs=images))['inputs'], torch.ones(1, 3, 8, 8))


@pytest.mark.parametrize('short_side', [60, 90])
def test_an_image_that_was_small_on_the_way_is_as_soft_as_stocks(short_side):
    """DINO resizes, crops and resizes again."""
    results = dict(loaded(1, (72, 96)), img=np.random.default_rng(0).integers(0, 256, (72, 96, 3), np.uint8))
    steps = [
        ('Resize', dict(scale=(600, short_side), keep_ratio=True)),
        ('RandomCrop', dict(crop_size=(56, 56), allow_negative_crop=True)),
        ('Resize', dict(scale=(200, 100), keep_ratio=True)),
    ]
    ours = fused([results], *(step(name, **arguments) for name, arguments in steps), rng=Fixed(0.5))
    for name, arguments in steps:
        with Fixed(0.5).patched():
            results = original(name, arguments)(results)
    sharpness = [np.abs(cv2.Laplacian(each['img'], cv2.CV_32F)).mean() for each in (ours, results)]
    assert sharpness[0] == pytest.approx(sharpness[1], rel=0.03)


@pytest.mark.parametrize('side', [20_000, 64_000])
def test_a_mosaic_past_the_limit_is_refused_before_a_part_is_enlarged(side):
    no_memory = mock.patch('mmbatch.transforms._worker_context.render_source', side_effect=MemoryError)
    with no_memory, pytest.raises(ValueError, match='from 1 to 32000 pixels'):
        Fused([step('CachedMosaic', img_scale=(side, side))])(dict(img=IMAGE))


def read_only(size):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    image.flags.writeable = False
    return image


def test_a_cached_image_is_not_copied_as_an_image_or_as_a_partner():
    fused = Fused([step('CachedMosaic', img_scale=(200, 200)), step('YOLOXHSVRandomAug')])
    images = [read_only((200, 200)) for _ in range(3)]
    for image in images:
        results = fused(DeferringDict(img=Unseen(image)))
        used = list(sources(peek(results, 'img').image))
        packed_collate([PackDetInputs(meta_keys=())(results)])
        assert all(any(source.array is each for each in images) for source in used)
        assert not any('pixels' in vars(source) for source in used)  # A tensor would be a copy.
    assert len(set(used)) > 1


@pytest.mark.parametrize('steps', [[], [Fused([])]])
def test_a_stock_step_may_edit_a_cached_image(steps):
    image = read_only((8, 8))
    results = Compose(steps)(DeferringDict(img=Unseen(image)))
    results['img'][:] = 0
    assert image.any()
