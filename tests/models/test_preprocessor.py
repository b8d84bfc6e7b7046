import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.models import DetDataPreprocessor
from mmengine.dataset import pseudo_collate
from mmengine.logging import MessageHub
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import InstanceData, PixelData

from mmbatch import BatchPreprocessor, flat_collate, packed_collate
from mmbatch._utils import zip_strict
from tests.helpers import NORMALISE, assert_same, make_item, step, transform
from tests.versions import SIXTEEN_BIT

pytestmark = pytest.mark.portable

SIZES = st.lists(st.tuples(st.integers(4, 70), st.integers(4, 70)), min_size=1, max_size=4)
OPTIONS = st.fixed_dictionaries(
    dict(
        pad_size_divisor=st.sampled_from([1, 32, 7]),
        pad_value=st.sampled_from([0, -1.5]),
        pad_mask=st.booleans(),
        mask_pad_value=st.sampled_from([0, 1]),
        pad_seg=st.booleans(),
        seg_pad_value=st.sampled_from([255, 9]),
        boxtype2tensor=st.booleans(),
    )
)


def full_items(sizes, masks='bitmap'):
    items = [make_item(size, seed % 3, masks, seed + 1, meta=dict(own=[seed])) for seed, size in enumerate(sizes)]
    for item, size in zip_strict(items, sizes):
        item['data_samples'].ignored_instances = make_item(size, 1, masks)['data_samples'].gt_instances
        item['data_samples'].proposals = InstanceData(bboxes=torch.rand(3, 4))
        item['data_samples'].gt_sem_seg = PixelData(sem_seg=torch.randint(0, 5, (1, *size), dtype=torch.uint8))
    return items


def assert_like_stock(ours, theirs):
    torch.testing.assert_close(ours['inputs'], theirs['inputs'], rtol=0, atol=1e-5)
    assert ours.keys() == theirs.keys()
    assert_same(ours['data_samples'], theirs['data_samples'])


@settings(max_examples=80)
@given(
    SIZES,
    OPTIONS,
    st.sampled_from([{}, NORMALISE, dict(mean=[0], std=[255], rgb_to_bgr=True), dict(mean=[0.4] * 3, std=[0.2] * 3)]),
    st.sampled_from([None, 'bitmap', 'polygon']),
    st.sampled_from([packed_collate, pseudo_collate]),
    st.sampled_from(['cpu', 'torch']),
    st.booleans(),
    st.booleans(),
)
def test_it_equals_the_stock_path(sizes, options, normalise, masks, collate, renderer, channels_last, training):
    items = full_items(sizes, masks)
    before = copy.deepcopy(items)
    ours = BatchPreprocessor(**options, **normalise, renderer=renderer, channels_last=channels_last)(
        collate(items), training
    )
    assert_like_stock(ours, DetDataPreprocessor(**options, **normalise)(pseudo_collate(copy.deepcopy(items)), training))
    assert ours['inputs'].is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    assert_same(items, before)


@pytest.mark.parametrize(
    'data',
    [
        dict(inputs=torch.randint(0, 256, (2, 3, 20, 30)), data_samples=[make_item()['data_samples'] for _ in 'ab']),
        dict(inputs=[torch.rand(3, 20, 30) * 255]),
    ],
)
def test_batches_that_inference_code_builds(data):
    ours, theirs = (kind(**NORMALISE, pad_size_divisor=8) for kind in (BatchPreprocessor, DetDataPreprocessor))
    assert_like_stock(ours(data), theirs(data))


def test_batch_augments(hub):
    augments = [dict(type='BatchFixedSizePad', size=(64, 80), pad_mask=True)]
    items = full_items([(32, 48), (40, 20)])
    for training in (True, False):
        ours = BatchPreprocessor(batch_augments=augments)(packed_collate(items), training)
        assert_like_stock(ours, DetDataPreprocessor(batch_augments=augments)(pseudo_collate(items), training))


def fixed_size_pad(size, options):
    shared = {name: options[name] for name in ('pad_mask', 'mask_pad_value', 'pad_seg', 'seg_pad_value')}
    return dict(type='BatchFixedSizePad', size=size, img_pad_value=options['pad_value'], **shared)


@settings(max_examples=60)
@given(
    SIZES,
    OPTIONS,
    st.none() | OPTIONS,
    st.sampled_from([(96, 96), (96, 128), (100, 110)]),
    st.sampled_from(['bitmap', 'polygon']),
    st.booleans(),
)
def test_padding_to_a_fixed_size_equals_the_stock_path(sizes, options, other, size, masks, training):
    items = full_items(sizes, masks)
    before = copy.deepcopy(items)
    options = dict(options, **NORMALISE, batch_augments=[fixed_size_pad(size, other or options)])
    ours = BatchPreprocessor(**options)(packed_collate(items), training)
    assert_like_stock(ours, DetDataPreprocessor(**options)(pseudo_collate(copy.deepcopy(items)), training))
    assert_same(items, before)


@pytest.mark.parametrize(('size', 'drawn_at'), [((64, 80), (64, 80)), ((40, 48), (40, 48)), ((32, 80), (40, 48))])
def test_a_batch_that_fits_the_fixed_size_is_drawn_at_it(size, drawn_at):
    options = dict(batch_augments=[dict(type='BatchFixedSizePad', size=size)])
    items, preprocessor, seen = full_items([(32, 48), (40, 20)]), BatchPreprocessor(**options), []
    preprocessor.batch_augments[0].register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0].shape[2:]))
    ours = preprocessor(packed_collate(items), True)
    assert_like_stock(ours, DetDataPreprocessor(**options)(pseudo_collate(items), True))
    assert seen == [drawn_at]


@pytest.mark.parametrize('renderer', ['cpu', 'torch'])
@pytest.mark.parametrize('channels_last', [False, True])
@pytest.mark.parametrize('channels', [1, 4, 5])
def test_other_channel_counts(channels, channels_last, renderer):
    image = torch.randint(0, 256, (channels, 32, 48), dtype=torch.uint8)
    mean, std = torch.arange(channels) * 10.0, torch.arange(channels) + 50.0
    options = dict(
        mean=mean.tolist(), std=std.tolist(), bgr_to_rgb=True, channels_last=channels_last, renderer=renderer
    )
    swapped = image[[2, 1, 0, *range(3, channels)]] if channels > 1 else image
    expected = (swapped - mean[:, None, None]) / std[:, None, None]
    torch.testing.assert_close(transform([make_item(image=image)], **options)[0][0], expected)
    flipped, _ = transform(
        [make_item(image=image)], step('RandomFlip', prob=1.0), step('Pad', size=(50, 32)), **options
    )
    torch.testing.assert_close(flipped[0, :, :, :48], expected.flip(2), atol=1e-4, rtol=0)


def test_one_channel_with_three_means_is_an_error():
    with pytest.raises(ValueError, match=r'sample 0 .* has 1 channels, but data_preprocessor.mean has 3'):
        transform([make_item(image=torch.zeros(1, 32, 48))], **NORMALISE)


@pytest.mark.parametrize('renderer', ['cpu', 'torch'])
@pytest.mark.parametrize('chain', [[], [step('Resize', scale=(4, 24))]])
def test_sixteen_bit_images(chain, renderer):
    values = [0, 256, 40000, 65535]
    image = torch.tensor(values).to(SIXTEEN_BIT).expand(1, 8, 4)
    images, _ = transform([make_item((8, 4), image=image)], *chain, renderer=renderer)
    assert (images == torch.tensor(values)).all()


@pytest.mark.parametrize('dtype', ['float16', 'bfloat16'])
def test_half_precision_output(dtype):
    items = [make_item((200, 200))]
    assert_same(
        transform(items, **NORMALISE, dtype=dtype)[0], transform(items, **NORMALISE)[0].to(getattr(torch, dtype))
    )


@pytest.mark.parametrize('collate', [packed_collate, pseudo_collate, flat_collate, lambda b: flat_collate(b, True)])
def test_each_collate_feeds_each_output(collate):
    items = [make_item(boxes=count, masks='tensor', seed=count) for count in (2, 0, 1)]
    flat = BatchPreprocessor(output='flat')(collate(items), True)['data_samples']
    assert [meta['batch_input_shape'] for meta in flat.pop('img_metas')] == [(32, 48)] * 3
    assert_same(flat, flat_collate(items)['data_samples'])
    stock = DetDataPreprocessor()(pseudo_collate(items), True)['data_samples']
    for ours, theirs in zip_strict(BatchPreprocessor()(collate(items), True)['data_samples'], stock):
        assert_same(ours.gt_instances, theirs.gt_instances)
        assert (ours.img_shape, ours.pad_shape) == (theirs.img_shape, theirs.pad_shape)
    if collate in (packed_collate, pseudo_collate):
        assert_same(BatchPreprocessor(output='flat')(collate(items), False)['data_samples'], stock)
    else:
        with pytest.raises(ValueError, match='Remove collate_fn from val_dataloader'):
            BatchPreprocessor(output='flat')(collate(items), False)


def test_padding_is_not_counted_as_content():
    items = full_items([(30, 50), (50, 30)])
    images, samples = transform(items, step('PadToBlock', block_size=32, padding_mask=True), **NORMALISE, pad_value=7)
    assert images.shape == (2, 3, 64, 64)
    assert [(sample.img_shape, sample.pad_shape) for sample in samples] == [((30, 50), (32, 64)), ((50, 30), (64, 32))]
    for image, sample in zip_strict(images, samples):
        assert (~sample.padding_mask).sum() == 1500
        assert torch.equal((image == 7).all(0), sample.padding_mask)
        assert torch.equal(sample.gt_sem_seg.sem_seg[0] == 255, sample.padding_mask)
        assert sample.gt_instances.masks.masks.shape[1:] == (64, 64)


@pytest.mark.parametrize(
    ('block', 'divisor', 'canvas'), [(56, 1, (56, 112)), ((8, 25), 1, (32, 75)), (56, 32, (224, 224)), (1, 1, (30, 60))]
)
@pytest.mark.parametrize('training', [True, False])
def test_any_block_size(block, divisor, canvas, training):
    images, _ = transform(
        [make_item((30, 60))], step('PadToBlock', block_size=block), pad_size_divisor=divisor, training=training
    )
    assert images.shape[2:] == canvas


def test_flat_masks_are_padded_at_their_own_scale():
    masks = [torch.ones(1, 8, 12, dtype=torch.bool), torch.ones(1, 10, 5, dtype=torch.bool)]
    items = [make_item((32, 48), 1, masks[0]), make_item((40, 20), 1, masks[1])]
    _, flat = transform(items, step('PadToBlock', block_size=32, padding_mask=True), output='flat')
    assert torch.equal(flat['masks'], ~flat['padding_mask'][:, ::4, ::4])


@pytest.mark.parametrize('scope', ['mmdet', 'mmyolo', None])
def test_it_builds_under_any_scope_and_adds_nothing_to_checkpoints(scope):
    config = step('BatchPreprocessor', **NORMALISE, transforms=[step('CachedMixUp'), dict(type='RandomFlip', prob=0.5)])
    with DefaultScope.overwrite_default_scope(scope):
        preprocessor = MODELS.build(config)
    preprocessor(packed_collate([make_item((200, 200))] * 2), True)
    visited = []
    twin = copy.deepcopy(preprocessor).apply(visited.append)  # As EMA and weight initialisers do.
    assert twin in visited and not twin.state_dict()
    assert not twin.transforms.transforms[0]._cache and not twin._images._pool._blocks


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(output='dict'), 'output must be one of'),
        (dict(mean=[1]), 'both mean and'),
        (dict(mean=[1], std=[0]), 'without zeros'),
        (dict(bgr_to_rgb=True, rgb_to_bgr=True), 'only one of'),
        (dict(transforms=[step('PadToBlock', block_size=0)]), 'block_size must be a positive'),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        BatchPreprocessor(**options)


@pytest.mark.parametrize(
    'too_large',
    [step('Resize', scale=(10**6, 10)), step('Resize', scale=(30_000, 30_000)), step('PadToBlock', block_size=10**6)],
)
def test_a_canvas_past_the_limits_is_refused_before_allocating(too_large):
    with pytest.raises(ValueError, match=r'32000.*sample 0|sample 0.*32000'):
        transform([make_item(masks='bitmap')] * 2, too_large)


def test_evaluation_maps_back_and_leaves_the_targets():
    item = make_item((40, 80), meta=dict(scale_factor=(2.0, 2.0), pad_param=np.array([1, 2, 3, 4])))
    chain = [step('RandomAffine'), step('Stage', transforms=[step('Resize', scale=8)]), step('Letterbox', size=40)]
    images, (sample,) = transform([item], *chain, training=False)
    assert images.shape == (1, 3, 40, 40) and (images[:, :, 20:] == 114).all()
    assert (sample.scale_factor, sample.img_shape, sample.pad_param.tolist()) == ((1, 1), (20, 40), [0.5, 21, 1.5, 2])
    assert torch.equal(sample.gt_instances.bboxes, item['data_samples'].gt_instances.bboxes.tensor)


def test_proposals_follow_the_image_in_evaluation():
    proposals = InstanceData(bboxes=torch.tensor([[1.0, 2, 8, 9]]), scores=torch.tensor([0.5]))
    _, (sample,) = transform([make_item(data=dict(proposals=proposals))], step('Resize', scale=96), training=False)
    assert (sample.proposals.bboxes.tolist(), sample.proposals.scores.tolist()) == ([[2, 6, 16, 27]], [0.5])


def test_a_batch_resize_on_the_cpu_gives_stocks_batch():
    augments = [dict(type='mmdet.BatchSyncRandomResize', random_size_range=(96, 96), interval=1)]
    image = torch.randint(256, (3, 64, 64), dtype=torch.uint8)
    MessageHub.get_current_instance().update_info('iter', 0)
    results = []
    for preprocessor in (DetDataPreprocessor(batch_augments=augments), BatchPreprocessor(batch_augments=augments)):
        for _ in range(2):  # The first batch keeps its size.
            batch = preprocessor(pseudo_collate([make_item((64, 64), [[4, 8, 40, 50]], image=image)]), True)
        results.append((batch['inputs'], batch['data_samples'][0]))
    (stock_inputs, stock_sample), (inputs, sample) = results
    torch.testing.assert_close(inputs, stock_inputs, atol=0.01, rtol=0)
    assert sample.batch_input_shape == stock_sample.batch_input_shape == (96, 96)
    assert sample.gt_instances.bboxes.tolist() == [[6, 12, 60, 75]]
