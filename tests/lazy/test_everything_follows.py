"""After any chain of transforms, a painted shape, its mask, its keypoints and its box agree."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData, PixelData

from mmbatch._utils import zip_strict
from tests.helpers import box_masks, make_item, step, transform
from tests.transforms.painted import (
    CHANNELS,
    MIXUP,
    MOSAIC,
    SEEDS,
    SIZES,
    SLANTED,
    UPRIGHT,
    assert_regions_agree,
    box_region,
    check,
    painted,
)

pytestmark = pytest.mark.portable


@settings(max_examples=120)
@given(
    st.lists(st.sampled_from([*UPRIGHT, *SLANTED, MOSAIC]), min_size=1, max_size=5),
    SIZES,
    SEEDS,
    st.sampled_from(['bitmap', 'polygon']),
    st.sampled_from(['cpu', 'torch']),
    st.booleans(),
)
def test_any_chain(chain, sizes, seed, masks, renderer, autocast):
    torch.manual_seed(seed)
    with torch.autocast('cpu', enabled=autocast):
        check(*transform(painted(sizes, seed, masks), *chain, renderer=renderer, pad_mask=True))


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*UPRIGHT, *SLANTED]), max_size=3), st.integers(0, 3), SIZES, SEEDS)
def test_any_chain_with_mixup(chain, place, sizes, seed):
    torch.manual_seed(seed)
    items = painted([*sizes[:2], (70, 60)], seed, 'bitmap')
    check(*transform(items, *chain[:place], MIXUP, *chain[place:], pad_mask=True), threshold=60)


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*UPRIGHT, *SLANTED]), min_size=1, max_size=4), SIZES, SEEDS)
def test_keypoints_show_the_place_they_started_at(chain, sizes, seed):
    """Each pixel holds its own coordinates, so the pixel under a moved keypoint says where that came from."""
    torch.manual_seed(seed)
    items = []
    for size in sizes:
        y, x = torch.from_numpy(np.indices(size) + 0.5).float()
        points = torch.rand(1, 9, 2) * torch.tensor(size[::-1])
        columns = dict(keypoints=points, keypoints_visible=torch.ones(1, 9))
        image = torch.stack([x, y, torch.ones(size)])
        items.append(make_item(size, [[0, 0, *size[::-1]]], image=image, **columns))
    images, samples = transform(items, *chain, flip_indices=range(9))
    for image, sample, item in zip_strict(images.numpy(), samples, items):
        moved, start = sample.gt_instances, item['data_samples'].gt_instances.keypoints[0].numpy()
        for point, origin, visible in zip_strict(moved.keypoints[0].numpy(), start, moved.keypoints_visible[0]):
            *shown, covered = cv2.getRectSubPix(image.transpose(1, 2, 0).copy(), (1, 1), (point - 0.5).tolist())[0, 0]
            if visible and covered > 0.999:
                np.testing.assert_allclose(shown, origin, atol=1)


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*UPRIGHT, MOSAIC]), min_size=1, max_size=5), SIZES, SEEDS)
def test_boxes_without_masks_stay_tight(chain, sizes, seed):
    torch.manual_seed(seed)
    images, samples = transform(painted(sizes, seed, None), *chain)
    for image, sample in zip_strict(images.numpy(), samples):
        for label in range(CHANNELS - 1):
            boxes = sample.gt_instances.bboxes[sample.gt_instances.labels == label].numpy()
            filled = sum((box_region(box, image.shape[1:], 0) for box in boxes), np.zeros(image.shape[1:])) > 0
            assert_regions_agree(image[label] > 120, filled)


@settings(max_examples=50)
@given(st.lists(st.sampled_from([*UPRIGHT, *SLANTED, MOSAIC]), max_size=4), SIZES, SEEDS, st.integers(0, 4))
def test_semantic_map_and_padding_mask(chain, sizes, seed, place):
    torch.manual_seed(seed)
    items = painted(sizes, seed, None)
    for index, item in enumerate(items):
        item['data_samples'].gt_sem_seg = PixelData(sem_seg=(item['inputs'][index : index + 1] > 0) * (index + 1))
    chain = [*chain[:place], step('PadToBlock', block_size=32, padding_mask=True), *chain[place:]]
    for image, sample in zip_strict(*transform(items, *chain)):
        classes = sample.gt_sem_seg.sem_seg[0]
        assert classes.dtype == torch.int64
        assert_regions_agree(sample.padding_mask.numpy(), (image[-1] < 120).numpy())
        assert_regions_agree(sample.padding_mask.numpy(), (classes == 255).numpy())
        for label in range(CHANNELS - 1):
            assert_regions_agree((image[label] > 120).numpy(), (classes == label + 1).numpy())
        height, width = sample.img_shape
        assert sample.padding_mask[height:].all() and sample.padding_mask[:, width:].all()


@settings(max_examples=30)
@given(st.lists(st.sampled_from([*UPRIGHT, *SLANTED[:2]]), min_size=1, max_size=4), SEEDS)
def test_homography_leads_from_the_original_image(chain, seed):
    torch.manual_seed(seed)
    (item,) = painted([(60, 90)], seed, None)
    item['data_samples'].set_metainfo(dict(scale_factor=(2.0, 3.0), ori_shape=(20, 45), flip_indices=range(4)))
    _, (sample,) = transform([item], *chain)
    original = item['data_samples'].gt_instances.keypoints.numpy() / (2, 3)
    matrix = sample.get('homography_matrix', np.diag([2.0, 3.0, 1.0]))
    for keypoints in sample.gt_instances.keypoints:
        np.testing.assert_allclose(cv2.perspectiveTransform(original, matrix)[0], keypoints, atol=1e-3)


@pytest.mark.parametrize('chain', [[step('RandomFlip', prob=1.0), step('Resize', scale_factor=1.5)], SLANTED[:1]])
def test_rotated_boxes(chain):
    box = (50, 40, 44, 16, 0.5)
    image = np.zeros((80, 100), np.uint8)
    corners = cv2.boxPoints((box[:2], box[2:4], np.degrees(box[4])))
    cv2.fillPoly(image, [((corners - 0.5) * 16).round().astype(np.int32)], 255, shift=4)
    item = make_item((80, 100), 1, image=torch.from_numpy(image)[None], bboxes=torch.tensor([box]))
    chain = [{**each, 'max_shear_degree': 0} if 'max_shear_degree' in each else each for each in chain]
    images, flat = transform([item], *chain, output='flat')
    assert flat['bboxes_labels'].shape == (1, 7)
    *centre, width, height, angle = flat['bboxes_labels'][0, 2:].tolist()
    y, x = np.indices(images.shape[2:]) + 0.5 - np.array(centre[::-1])[:, None, None]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    assert_regions_agree(images[0, 0].numpy() > 127, (abs(along) < width / 2) & (abs(across) < height / 2))


BOXES = [[4, 4, 20, 20], [40, 8, 60, 28], [36, 4, 64, 32]]
RIGHT_HALF = step('RandomAffine', max_rotate_degree=0, max_shear_degree=0, max_translate_ratio=0,
                  scaling_ratio_range=(1, 1), border=(-16, 0))  # fmt: skip
FLIP_AND_CROP = [step('RandomFlip', prob=1.0), RIGHT_HALF]


def test_a_dropped_row_leaves_every_field():
    ignored = InstanceData(bboxes=torch.tensor([[0.0, 0, 8, 8], [48, 0, 56, 8]]), labels=torch.tensor([7, 8]))
    proposals = InstanceData(bboxes=torch.tensor([[50.0, 2, 60, 9], [1, 1, 5, 5]]), scores=torch.tensor([0.5, 0.25]))
    columns = dict(names=['a', 'b', 'c'], weights=np.array([1.0, 2.0, 3.0]), codes=torch.arange(30).view(3, 10))
    data = dict(ignored_instances=ignored, proposals=proposals, weather='rain')
    _, (sample,) = transform([make_item((32, 64), BOXES, 'polygon', data=data, **columns)], *FLIP_AND_CROP)
    truth = sample.gt_instances
    assert truth.bboxes.tolist() == [[4, 8, 24, 28], [0, 4, 28, 32]]
    assert (truth.labels.tolist(), truth.names, truth.weights.tolist()) == ([1, 2], ['b', 'c'], [2, 3])
    assert truth.codes[:, 0].tolist() == [10, 20]
    assert truth.masks.areas.tolist() == [400, 784]
    assert (sample.ignored_instances.bboxes.tolist(), sample.ignored_instances.labels.tolist()) == (
        [[8, 0, 16, 8]],
        [8],
    )
    assert (sample.proposals.bboxes.tolist(), sample.proposals.scores.tolist()) == ([[4, 2, 14, 9]], [0.5])
    assert sample.weather == 'rain'


def test_downsampled_masks_stay_downsampled():
    masks = BitmapMasks(box_masks(BOXES, (32, 64), 'array')[:, ::4, ::4], 8, 16)
    _, flat = transform([make_item((32, 64), BOXES, masks)], *FLIP_AND_CROP, output='flat')
    assert torch.equal(flat['masks'], box_masks([[1, 2, 6, 7], [0, 1, 7, 8]], (8, 8), 'tensor'))


def test_overlap_masks_are_renumbered():
    boxes = [BOXES[0], BOXES[2], BOXES[1]]
    numbers = (box_masks(boxes, (32, 64), 'array') * np.array([1, 2, 3], np.uint8)[:, None, None]).max(0)[
        None, ::4, ::4
    ]
    item = make_item((32, 64), boxes, data=dict(gt_panoptic_seg=PixelData(pan_seg=torch.from_numpy(numbers.copy()))))
    _, flat = transform([item], *FLIP_AND_CROP, output='flat')
    expected = box_masks([[0, 1, 7, 8], [1, 2, 6, 7]], (8, 8), 'array').sum(0, dtype=np.uint8)
    assert flat['bboxes_labels'][:, 1].tolist() == [1, 2]
    np.testing.assert_array_equal(flat['masks'].numpy(), expected[None], strict=True)


STILL = step('GridSample', displacement=np.zeros((2, 2, 2)))  # Like a rotation, it takes boxes from their masks.


@pytest.mark.parametrize('kind', ['bitmap', 'polygon'])
def test_a_box_that_came_without_a_mask_is_kept(kind):
    masks = box_masks([[0, 0, 0, 0], [44, 8, 60, 28]], (32, 64), kind)
    _, (sample,) = transform([make_item((32, 64), BOXES[:2], masks)], STILL)
    np.testing.assert_allclose(sample.gt_instances.bboxes, [BOXES[0], [44, 8, 60, 28]], atol=0.1)


@pytest.mark.parametrize(('overlap', 'stride'), [(True, 1), (True, 4), (False, 4)])
def test_a_box_does_not_shrink_to_a_mask_that_shows_only_part_of_it(overlap, stride):
    boxes = [[8, 8, 56, 28], [4, 4, 60, 16], [29, 20, 31, 24]]  # Half covered, whole, and too thin to be sampled.
    masks = box_masks(boxes, (32, 64), 'array')[:, ::stride, ::stride]
    numbers = (masks * np.array([1, 2, 3], np.uint8)[:, None, None]).max(0, keepdims=True)
    targets = dict(data=dict(gt_panoptic_seg=PixelData(pan_seg=numbers))) if overlap else dict(masks=masks)
    _, flat = transform([make_item((32, 64), boxes, **targets)], STILL, output='flat')
    np.testing.assert_allclose(flat['bboxes_labels'][:, 2:], boxes, atol=0.1)


def test_a_downsampled_mask_still_tightens_its_box():
    y, x = np.indices((16, 16)) - 7.5
    item = make_item((64, 64), [[12, 12, 52, 52]], torch.from_numpy(np.hypot(x, y) < 5)[None])
    grid = torch.nn.functional.affine_grid(torch.tensor([[[0.8, -0.6, 0], [0.6, 0.8, 0]]]), [1, 1, 64, 64], False)
    _, flat = transform([item], step('GridSample', grid=grid[0]), output='flat')
    np.testing.assert_allclose(flat['bboxes_labels'][0, 2:], [12, 12, 52, 52], atol=3)


def test_keypoints_swap_sides_and_hide_when_cut_off():
    keypoints = torch.tensor([[[40.0, 5], [50, 6], [10, 7]]])
    item = make_item((32, 64), [[8, 4, 60, 28]], keypoints=keypoints, keypoints_visible=torch.tensor([[2.0, 1, 2]]))
    _, flat = transform([item], *FLIP_AND_CROP, output='flat', flip_indices=[0, 2, 1])
    assert flat['keypoints'].tolist() == [[[24, 5], [54, 7], [14, 6]]]
    assert flat['keypoints_visible'].tolist() == [[2, 0, 1]]
    with pytest.raises(ValueError, match=r'sample 0 \(images/0.jpg\) has 3 keypoints.*flip_indices'):
        transform([item], *FLIP_AND_CROP)


@pytest.mark.parametrize(
    ('field', 'arguments'),
    [
        ('gt_instances.centres', dict(centres=torch.ones(2, 2))),
        ('depth', dict(data=dict(depth=PixelData(metres=torch.ones(1, 32, 48))))),
        ('weights', dict(data=dict(weights=np.ones((32, 48), int)))),
    ],
)
def test_an_unknown_spatial_field_is_refused_until_declared_fixed(field, arguments):
    item = make_item(**arguments)
    with pytest.raises(ValueError, match=f"sample 0 .* '{field}'.*fixed_fields"):
        transform([item], step('RandomFlip', prob=1.0))
    _, (sample,) = transform([item], step('RandomFlip', prob=1.0), fixed_fields=[field])
    assert field.split('.')[-1] in [*sample.keys(), *sample.gt_instances.keys()]


@pytest.mark.parametrize('masks', ['bitmap', 'polygon'])
def test_a_cut_mask_keeps_its_hollow(masks):
    ring = np.array([4, 4, 60, 4, 60, 28, 4, 28, 4, 20, 50, 20, 50, 12, 4, 12], float)
    shape = type(box_masks([], (32, 64), 'polygon'))([[ring]], 32, 64)
    item = make_item((32, 64), [[4, 4, 60, 28]], shape if masks == 'polygon' else shape.to_bitmap())
    _, (sample,) = transform([item], RIGHT_HALF)
    np.testing.assert_array_equal(sample.gt_instances.masks.to_ndarray(), shape.to_ndarray()[:, :, :32])
