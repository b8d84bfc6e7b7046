"""``Tile``, ``SpaceToBatch`` and ``BatchToSpace`` in a preprocessor, with their targets."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures.mask import PolygonMasks
from mmengine.structures import InstanceData, PixelData

from mmbatch import BatchTransforms, typed_collate
from mmbatch._utils import zip_strict
from mmbatch.ops import batch_to_space, space_to_batch
from tests.helpers import NORMALISE, assert_same, make_item, step, transform


def corners(samples):
    """The left and top of each tile in its image."""
    return [tuple(int(-v) for v in sample.homography_matrix[:2, 2]) for sample in samples]


def boxes_of(samples):
    return [sample.gt_instances.bboxes.tolist() for sample in samples]


def with_everything(size=(40, 56), boxes=((4, 6, 30, 20), (20, 22, 52, 38)), seed=0):
    classes = torch.from_numpy(np.random.default_rng(seed).integers(0, 9, (1, *size), np.uint8))
    centres = torch.tensor(boxes).view(-1, 2, 2).float().mean(1, keepdim=True) + 0.25
    return make_item(
        size,
        boxes,
        'bitmap',
        seed,
        data=dict(gt_sem_seg=PixelData(sem_seg=classes)),
        keypoints=centres,
        keypoints_visible=torch.ones(len(boxes), 1),
    )


@settings(max_examples=40)
@given(
    st.tuples(st.integers(4, 50), st.integers(4, 50)), st.tuples(st.integers(12, 30), st.integers(12, 30)), st.data()
)
def test_tiles_are_equal_crops_that_cover_the_image(size, tile, data):
    item, overlap = make_item(size), data.draw(st.integers(0, 6))
    images, samples = transform([item], step('Tile', tile_size=tile, overlap=overlap))
    assert images.shape[2:] == tile
    covered = torch.zeros(size, dtype=torch.bool)
    for image, sample, (left, top) in zip_strict(images, samples, corners(samples)):
        height, width = sample.img_shape
        assert torch.equal(
            image[:, :height, :width], item['inputs'][:, top : top + tile[0], left : left + tile[1]].float()
        )
        covered[top : top + height, left : left + width] = True
    assert covered.all()
    for starts, side in zip_strict(np.array(corners(samples)).T, tile[::-1]):
        assert (np.diff(np.unique(starts)) <= side - overlap).all()


@pytest.mark.parametrize('renderer', ['cpu', 'torch'])
def test_images_just_below_and_above_the_tile(renderer):
    items = [make_item((20, 20), masks='bitmap'), make_item((65, 65), masks='bitmap')]
    images, samples = transform(items, step('Tile', tile_size=64, pad_val=7), renderer=renderer)
    assert images.shape == (5, 3, 64, 64)
    assert [sample.img_shape for sample in samples] == [(20, 20)] + [(64, 64)] * 4
    assert (images[0, :, 20:] == 7).all() and (images[0, :, :, 20:] == 7).all()
    assert {sample.gt_instances.masks.masks.shape[1:] for sample in samples} == {(64, 64)}


@pytest.mark.parametrize('kind', ['bitmap', 'polygon'])
def test_a_u_across_a_seam_keeps_its_hollow(kind):
    item = make_item((32, 64), [(8, 4, 60, 28)], 'polygon')
    truth = item['data_samples'].gt_instances
    truth.masks.masks[0][0] = np.array([8, 4, 44, 4, 44, 10, 14, 10, 14, 22, 60, 22, 60, 28, 8, 28], float)
    whole = truth.masks.to_ndarray()[0]
    if kind == 'bitmap':
        truth.masks = truth.masks.to_bitmap()
    _, samples = transform([item], step('Tile', tile_size=32, overlap=0))
    np.testing.assert_array_equal(np.hstack([sample.gt_instances.masks.to_ndarray()[0] for sample in samples]), whole)
    assert not whole[10:22, 14:].any()
    # Further right only the lower arm is left, and the box follows it.
    _, samples = transform([item], step('Tile', tile_size=(32, 16), overlap=0, min_visible=0))
    assert boxes_of(samples)[3] == [[0, 22, 12, 28]]


def test_boxes_are_kept_by_visible_share_but_regions_to_ignore_always():
    crowd = InstanceData(bboxes=torch.tensor([[0.0, 0, 34, 30]]))
    item = make_item((32, 64), [(26, 0, 46, 10), (2, 2, 6, 6)], data=dict(ignored_instances=crowd), ids=['a', 'b'])
    for share, ids in ((0.3, ['a', 'b']), (0.31, ['b'])):
        _, (left, right) = transform([item], step('Tile', tile_size=32, overlap=0, min_visible=share))
        assert (left.gt_instances.ids, boxes_of([right])) == (ids, [[[0, 0, 14, 10]]])
        assert right.ignored_instances.bboxes.tolist() == [[0, 0, 2, 30]]


def test_a_crowd_without_a_mask_stays():
    """``LoadAnnotations(poly2mask=False)`` gives each crowd this stand-in."""
    crowd = InstanceData(bboxes=torch.tensor([[20.0, 4, 44, 30]]), masks=PolygonMasks([[np.zeros(6)]], 32, 64))
    item = make_item((32, 64), 1, 'polygon', data=dict(ignored_instances=crowd))
    _, samples = transform([item], step('Tile', tile_size=32, overlap=0))
    assert [sample.ignored_instances.bboxes.tolist() for sample in samples] == [[[20, 4, 32, 30]], [[0, 4, 12, 30]]]


@pytest.mark.parametrize('box', [[34, 16, 10, 8, -np.pi / 2], [30, 11, 38, 11, 38, 21, 30, 21]])
def test_rotated_boxes_stay_whole(box):
    item = make_item((32, 64), 1)
    item['data_samples'].gt_instances.bboxes = torch.tensor([box]).float()
    _, (left, right) = transform([item], step('Tile', tile_size=32, overlap=0, min_visible=0.7))
    shift = [32, 0, 0, 0, 0] if len(box) == 5 else [32, 0] * 4
    np.testing.assert_allclose(right.gt_instances.bboxes[0, :4], np.subtract(box, shift)[:4], atol=1e-4)
    assert len(left.gt_instances) == 0
    assert boxes_of(transform([item], step('Tile', tile_size=32, overlap=0, min_visible=0.8))[1]) == [[], []]


def test_keypoints_and_semantic_maps_follow():
    item = with_everything()
    _, samples = transform([item], step('Tile', tile_size=24, overlap=0.25, min_visible=0))
    whole = item['data_samples']
    for sample, (left, top) in zip_strict(samples, corners(samples)):
        assert torch.equal(sample.gt_sem_seg.sem_seg, whole.gt_sem_seg.sem_seg[:, top : top + 24, left : left + 24])
        truth = sample.gt_instances
        assert torch.equal(truth.keypoints + torch.tensor([left, top]), whole.gt_instances.keypoints[truth.labels])
        assert torch.equal(truth.keypoints_visible > 0, ((truth.keypoints >= 0) & (truth.keypoints <= 24)).all(-1))


def test_thinning_and_the_cap():
    items = [make_item((160, 160), [(2, 2, 9, 9), (150, 20, 155, 30)]), make_item((160, 160), 0, seed=1)]

    def counts(**options):
        _, samples = transform(items, step('Tile', tile_size=16, overlap=0, **options))
        return [[len(s.gt_instances) for s in samples if s.img_id == number] for number in (0, 1)]

    assert counts(keep_empty=0) == [[1, 1], [0]]
    some, background = counts(keep_empty=0.3)
    assert sum(some) == 2 and 15 < len(background) < 45
    assert [len(tiles) for tiles in counts(max_tiles=5)] == [5, 5]
    draws = [corners(transform(items, step('Tile', tile_size=16, max_tiles=3))[1]) for _ in range(2)]
    assert draws[0] != draws[1]


BEFORE = [
    [step('RandomFlip', prob=1.0), step('Resize', scale=(150, 120))],
    [step('PadToBlock', block_size=64)],
    [step('Mosaic', img_scale=(64, 64))],
    [step('RandomAffine', max_rotate_degree=20, scaling_ratio_range=(1, 1.2), border_val=0)],
]
AFTER = [
    [step('Resize', scale=(96, 96)), step('RandomFlip', prob=0.5, direction='vertical')],
    [step('RandomCrop', crop_size=(40, 40)), step('PadToBlock', block_size=32)],
    [step('Tile', tile_size=32, min_visible=0)],
    [step('Mosaic', img_scale=(48, 48))],
]


@pytest.mark.parametrize(('before', 'after'), list(zip_strict(BEFORE, AFTER)))
def test_it_composes(before, after):
    items = [make_item((80, 100), [(10, 12, 44, 40), (56, 30, 90, 70)], 'bitmap', seed) for seed in range(2)]
    for item in items:  # Objects are white on black, so the pixels say where the targets must be.
        item['inputs'] = torch.from_numpy(item['data_samples'].gt_instances.masks.masks.any(0) * np.uint8(255))
        item['inputs'] = item['inputs'].expand(3, -1, -1)
    images, samples = transform(items, *before, step('Tile', tile_size=48, min_visible=0), *after, pad_mask=True)
    assert len(images) > 2 * len(items)
    for image, sample in zip_strict(images, samples):
        masks = sample.gt_instances.masks.to_tensor(torch.bool, 'cpu')
        assert masks.any(0)[image[0] > 250].all() and not masks.any(0)[image[0] < 5].any()
        for mask, box in zip_strict(masks, sample.gt_instances.bboxes):
            if len(points := mask.nonzero().flip(1).float()):
                torch.testing.assert_close(box, torch.cat([points.amin(0), points.amax(0) + 1]), atol=1.5, rtol=0)


def test_flat_output_and_evaluation():
    items, tile = [make_item((32, 64), [(40, 2, 50, 9)])], step('Tile', tile_size=32, overlap=0)
    assert transform(items, tile, output='flat')[1]['bboxes_labels'].tolist() == [[1, 0, 8, 2, 18, 9]]
    assert transform(items, tile, step('SpaceToBatch', block_shape=2), training=False)[0].shape == (1, 3, 32, 64)


@pytest.mark.parametrize(
    ('config', 'message'),
    [
        (step('Tile', tile_size=0), 'tile_size'),
        (step('Tile', tile_size=32, overlap=32), 'overlap'),
        (step('Tile', tile_size=32, overlap=1.0), 'overlap'),
        (step('Tile', tile_size=32, overlap=-1), 'overlap'),
        (step('Tile', tile_size=32, overlap=(1, 2, 3)), 'overlap'),
        (step('Tile', tile_size=32, min_visible=2), 'min_visible'),
        (step('Tile', tile_size=32, max_tiles=0), 'max_tiles'),
        (step('Tile', tile_size=8, overlap=7), r'images/0.jpg.* 1,194,649 tiles, and the limit is 1,000,000'),
        (step('Tile', tile_size=4, overlap=0), '75,625 tiles, and the limit is 65,536. Set max_tiles'),
        (step('SpaceToBatch', block_shape=300), 'limit is 65,536'),
    ],
)
def test_refusals(config, message):
    with pytest.raises(ValueError, match=message):
        transform([make_item((1100, 1100), image=torch.zeros(1, 1100, 1100, dtype=torch.uint8))], config)


def test_typed_batches_refuse_a_new_batch_size():
    tv_tensors = pytest.importorskip('torchvision.tv_tensors')
    images = typed_collate([tv_tensors.Image(torch.zeros(3, 40, 40))])
    with pytest.raises(ValueError, match='BatchPreprocessor'):
        BatchTransforms([step('Tile', tile_size=32)])(images)


@pytest.mark.parametrize('renderer', ['cpu', 'torch'])
@pytest.mark.parametrize('blocks', [[(2, 2)], [(3, 5)], [(2, 1), (2, 2)]])
def test_space_to_batch_is_the_op_on_images_and_maps(blocks, renderer):
    items = [with_everything(seed=seed) for seed in range(2)]
    steps = [step('SpaceToBatch', block_shape=block) for block in blocks]
    images, samples = transform(items, *steps, renderer=renderer, seg_pad_value=0)

    def planes(images, samples):
        maps = [(torch.from_numpy(s.gt_instances.masks.masks), s.gt_sem_seg.sem_seg) for s in samples]
        return torch.stack([torch.cat([image, *own]) for image, own in zip_strict(images, maps)]).float()

    expected = planes([item['inputs'] for item in items], [item['data_samples'] for item in items])
    for block in blocks:
        expected = space_to_batch(expected, block, channels_first=True)
    torch.testing.assert_close(planes(images, samples), expected, rtol=0, atol=0 if renderer == 'cpu' else 0.01)
    for sample in samples:
        truth = sample.gt_instances
        assert (truth.bboxes - truth.masks.get_bboxes('hbox').tensor).abs().max() <= 0.5


def test_the_op_undoes_the_module():
    items = [make_item((8, 12), seed=seed) for seed in range(3)]
    images, _ = transform(items, step('SpaceToBatch', block_shape=2))
    assert torch.equal(batch_to_space(images, (2, 2), channels_first=True), transform(items)[0])


@settings(max_examples=20)
@given(st.tuples(st.integers(1, 5), st.integers(1, 5)), st.sampled_from(['bitmap', 'polygon']))
def test_the_pair_round_trips_images_and_targets(block, kind):
    items = [make_item((21, 30), 3, kind), make_item((32, 17), 0, kind, seed=1)]
    flip, pad = step('RandomFlip', prob=1.0), step('PadToBlock', block_size=8)
    pair = [step(name, block_shape=block) for name in ('SpaceToBatch', 'BatchToSpace')]
    assert_same(transform(items, flip, *pair, pad, **NORMALISE), transform(items, flip, pad, **NORMALISE))


def test_unsound_uses_name_the_right_place():
    there, back = step('SpaceToBatch', block_shape=2), step('BatchToSpace', block_shape=2)
    for steps in (
        [back],
        [there, step('RandomFlip', prob=1.0), back],
        [there, step('FilterAnnotations', min_gt_bbox_wh=(5, 5), keep_empty=False), back],
        [there, step('BatchToSpace', block_shape=(1, 4))],
    ):
        with pytest.raises(ValueError, match='before or after the pair'):
            transform([make_item()], *steps)
    with pytest.raises(ValueError, match='parts of sample'):
        transform([make_item(seed=seed) for seed in range(4)], there, step('RandomChoice', transforms=[[back], []]))
    for module in (there, back, step('Tile', tile_size=8)):
        with pytest.raises(ValueError, match='belongs in the transforms'):
            transform([make_item()], batch_augments=[module])
