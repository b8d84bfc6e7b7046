import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.models import DetDataPreprocessor
from mmdet.structures.mask import BitmapMasks
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner
from mmengine.structures import InstanceData, PixelData

from mmbatch import Batch, BatchPreprocessor, flat_collate, packed_collate
from mmbatch.structures import CroppedMasks
from tests.helpers import NORMALISE, assert_same, box_masks, make_item, random_boxes
from tests.versions import SIXTEEN_BIT

pytestmark = pytest.mark.portable


@st.composite
def items(draw):
    channels = draw(st.sampled_from([1, 3, 5]))
    dtype = draw(st.sampled_from([torch.uint8, SIXTEEN_BIT, torch.float32, torch.bfloat16]))
    kind = draw(st.sampled_from([None, 'bitmap', 'polygon', 'tensor', 'array']))
    result = []
    for seed in range(draw(st.integers(1, 4))):
        size = draw(st.tuples(st.integers(4, 40), st.integers(4, 40)))
        image = torch.randint(0, 256, (*size, channels)).to(dtype).permute(2, 0, 1)
        item = make_item(
            size, draw(st.integers(0, 3)), kind, seed, image if draw(st.booleans()) else image.contiguous()
        )
        truth = item['data_samples'].gt_instances
        if kind == 'bitmap':  # Noise, and values that don't fit in a bit.
            truth.masks.masks[:] = np.random.default_rng(seed).integers(0, draw(st.sampled_from([2, 256])), (1, *size))
        item['data_samples'].set_data(
            dict(
                ignored_instances=copy.deepcopy(truth[:1]),
                proposals=InstanceData(bboxes=torch.rand(2, 4), scores=torch.rand(2).half()),
                gt_sem_seg=PixelData(sem_seg=torch.randint(0, 9, (1, *size))),
                own=dict(scalar=torch.tensor(2.5), view=torch.arange(12).view(3, 4).T, large=np.ones((300, 300)).T),
            )
        )
        item['data_samples'].set_metainfo(dict(texts=['a', 'ü', '"c"'], matrix=np.eye(3)))
        result.append(dict(item, note=f'note {seed}'))
    return result


@settings(max_examples=60)
@given(items())
def test_every_field_arrives(items):
    before = copy.deepcopy(items)
    batch = pickle.loads(pickle.dumps(packed_collate(items)))
    assert isinstance(batch, Batch)
    assert_same(dict(batch), pseudo_collate(before))
    assert_same(items, before)


@settings(max_examples=40)
@given(st.tuples(st.integers(4, 130), st.integers(4, 70)), st.integers(0, 99), st.booleans())
def test_packed_masks_keep_every_pixel_wherever_the_object_lies(size, seed, transposed):
    rng = np.random.default_rng(seed)
    masks = box_masks([*random_boxes(rng, size, 3), [0, 0, 0, 0]], size, 'array') & rng.integers(0, 2, size, np.uint8)
    masks[0, -1, -1] = 1
    packed = pickle.loads(pickle.dumps(CroppedMasks.of(np.asfortranarray(masks) if transposed else masks)))
    assert_same(packed.restore(), masks)
    assert_same(packed.write_bits(np.empty(packed.bits_shape, np.uint8)), np.packbits(masks, axis=2))
    masks[1, rng.integers(size[0]), rng.integers(size[1])] = 2
    assert_same(pickle.loads(pickle.dumps(CroppedMasks.of(masks))).restore(), masks)


def test_a_hundred_masks_take_a_bit_a_pixel():
    batch = packed_collate([make_item((640, 640), 100, 'bitmap')])
    assert len(batch._annotations) < 100 * 640 * 640 / 8 * 1.01
    assert len(batch._pixels) == 3 * 640 * 640
    masks = BatchPreprocessor()(batch, True)['data_samples'][0].gt_instances.masks.masks
    assert (masks.shape, masks.dtype) == ((100, 640, 640), np.uint8)


def test_a_stock_preprocessor_takes_it_too():
    items = [make_item(size, masks='bitmap') for size in [(32, 48), (40, 20)]]
    stock = DetDataPreprocessor(**NORMALISE, pad_mask=True)
    assert_same(stock(packed_collate(items), True), stock(pseudo_collate(items), True))


def test_test_time_augmentation_is_collated_as_stock():
    views = [make_item(seed=seed) for seed in range(2)]
    items = [{key: [view[key] for view in views] for key in views[0]}] * 3
    assert_same(packed_collate(items), pseudo_collate(items))


@pytest.mark.parametrize('name', ['packed_collate', 'flat_collate'])
def test_an_inherited_scope_is_accepted_and_a_misspelling_is_not(name):
    def first_batch(**options):
        config = dict(dataset=[make_item()], sampler=dict(type='DefaultSampler'), collate_fn=dict(type=name, **options))
        return next(iter(Runner.build_dataloader(config)))

    assert len(first_batch(_scope_='mmyolo')['inputs']) == 1
    with pytest.raises(TypeError, match='use_ms_trainig'):
        first_batch(use_ms_trainig=True)


def without_a_mask():
    item = make_item(boxes=5, masks='bitmap', seed=1)
    truth = item['data_samples'].gt_instances
    truth.set_field(truth.masks[:4], 'masks')
    return item


@pytest.mark.parametrize(
    'collate', [packed_collate, flat_collate, lambda b: BatchPreprocessor()(pseudo_collate(b), True)]
)
@pytest.mark.parametrize(
    ('bad', 'message'),
    [
        (make_item(boxes=[[1, 2, np.nan, 4]], seed=1), r'not finite: gt_instances.bboxes\[0\]'),
        (make_item(boxes=[[1, 2, 3, 4], [9, 2, 3, 4]], seed=1), r'inverted.*gt_instances.bboxes\[1\] is \[9.0'),
        (make_item(boxes=1, masks=box_masks([[0, 0, 4, 4]], (48, 32)), seed=1), 'masks of 48x32 but an image of 32x48'),
        (without_a_mask(), 'has 5 boxes but 4 masks'),
        (make_item(image=torch.zeros(1, 32, 48), seed=1), 'has 1 channels'),
        (make_item(image=torch.zeros(32, 48), seed=1), r'\(C, H, W\)'),
    ],
)
def test_a_bad_sample_is_named(collate, bad, message):
    with pytest.raises(ValueError, match=rf'sample 1 \(images/1.jpg\).*{message}'):
        collate([make_item(), bad])


@pytest.mark.parametrize('collate', [packed_collate, flat_collate, pseudo_collate])
def test_a_label_without_a_text_is_named_in_training(collate):
    items = [make_item(meta=dict(texts=['a', 'b'])), make_item(boxes=3, meta=dict(texts=['a', 'b']), seed=1)]
    with pytest.raises(ValueError, match=r'sample 1 \(images/1.jpg\) has 2 in gt_instances.labels, but only 2 texts'):
        BatchPreprocessor()(collate(items), True)


@pytest.mark.parametrize('collate', [packed_collate, pseudo_collate])
def test_validation_may_have_fewer_prompts_than_classes(collate):
    items = [make_item(boxes=3, meta=dict(texts=['a']))]
    assert_same(BatchPreprocessor()(collate(items), False), DetDataPreprocessor()(pseudo_collate(items), False))


def with_crops():
    crops = np.random.default_rng(0).integers(0, 2, (2, 56, 56), np.uint8)
    return [make_item(size, masks=BitmapMasks(crops, 56, 56)) for size in [(96, 130), (40, 150)]], crops


@pytest.mark.parametrize('pad_mask', [False, True])
@pytest.mark.parametrize('collate', [packed_collate, pseudo_collate])
def test_masks_cropped_to_their_boxes_pass_as_in_stock_until_a_transform_would_move_them(collate, pad_mask):
    items, _ = with_crops()
    ours = BatchPreprocessor(pad_mask=pad_mask)(collate(items), True)
    with pytest.raises(ValueError, match=r'sample 0 .* has masks of \(56, 56\) for an image of \(96, 130\)'):
        BatchPreprocessor(transforms=[dict(type='mmbatch.RandomFlip', prob=1.0)])(collate(items), True)
    assert_same(ours, DetDataPreprocessor(pad_mask=pad_mask)(pseudo_collate(items), True))


def test_masks_cropped_to_their_boxes_pass_in_the_flat_format():
    items, crops = with_crops()
    flat = flat_collate(items, use_ms_training=True)
    for batch in (flat, *(BatchPreprocessor(output='flat')(each, True) for each in (flat, packed_collate(items)))):
        assert np.array_equal(batch['data_samples']['masks'], np.vstack([crops, crops]))


def test_flat_boxes_downsampled_masks_and_masks_of_the_original_size_are_legal():
    small = make_item(boxes=[[3, 3, 3, 3]], masks=BitmapMasks(np.ones((1, 8, 12), np.uint8), 8, 12))
    original = make_item(boxes=1, masks=box_masks([[0, 0, 4, 4]], (50, 70)), meta=dict(ori_shape=(50, 70)))
    assert_same(dict(packed_collate([small, original])), pseudo_collate([small, original]))


def test_pairs_are_sent_to_the_other_collates():
    with pytest.raises(ValueError, match='padded_collate'):
        packed_collate([(torch.zeros(3, 4, 4), {})])
