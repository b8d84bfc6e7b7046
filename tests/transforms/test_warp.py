"""Grids, displacement fields, and the geometric transforms that a user writes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mmbatch import Fused, GeometricTransform, GridSample
from tests.helpers import make_item, step, transform
from tests.transforms.originals import fused, preprocessed
from tests.transforms.samples import Returns, loaded


def affine_grid(rows, size):
    return F.affine_grid(torch.tensor([rows], dtype=torch.float32), (1, 1, *size), align_corners=False)[0]


@pytest.mark.parametrize('renderer', ['cpu', 'torch'])
def test_a_grid_gives_what_grid_sample_gives(renderer):
    item = make_item(image=F.interpolate(torch.rand(1, 3, 4, 4), (32, 48), mode='bilinear')[0])
    grid = affine_grid([[0.6, 0.2, 0], [-0.1, 0.7, 0.1]], (40, 30)) + 0.05 * torch.rand(40, 30, 2)
    images, _ = transform([item], GridSample(grid), renderer=renderer)
    torch.testing.assert_close(
        images, F.grid_sample(item['inputs'][None], grid[None], align_corners=False), atol=5e-3, rtol=0
    )


@pytest.mark.parametrize('masks', [None, 'bitmap', 'polygon'])
def test_a_grid_and_its_matrix_move_the_targets_alike(masks):
    keypoints = dict(keypoints=torch.tensor([[[5.0, 6], [30, 9]]] * 2), keypoints_visible=torch.ones(2, 2))
    item = make_item(boxes=[[4, 2, 20, 12], [10, 8, 40, 30]], masks=masks, **keypoints)
    warps = np.array([[-2.0, 0, 72], [0, 1, 0]]), affine_grid([[-0.5, 0, 0], [0, 1, 0]], (32, 48))
    one, other = (transform([item], Returns(warp), flip_indices=[1, 0])[1][0].gt_instances for warp in warps)
    assert one.bboxes.tolist() == [[32, 2, 48, 12], [0, 8, 48, 30]]
    for field in ('bboxes', 'keypoints', 'keypoints_visible'):
        torch.testing.assert_close(one[field], other[field], atol=0.02, rtol=0)
    if masks:
        np.testing.assert_array_equal(one.masks.to_ndarray(), other.masks.to_ndarray())


def test_a_displacement_from_a_file(tmp_path):
    np.save(tmp_path / 'lens.npy', np.full((2, 2, 2), (3, -2)))
    item = make_item(boxes=[[10, 10, 20, 20]])
    images, (sample,) = transform([item], step('GridSample', displacement=str(tmp_path / 'lens.npy')))
    assert torch.equal(images[0, :, 2:, :-3], item['inputs'][:, :-2, 3:].float())
    assert sample.gt_instances.bboxes.tolist() == [pytest.approx([7, 12, 17, 22], abs=0.02)]


@pytest.mark.parametrize('masks', [None, 'bitmap'])
def test_a_box_covers_all_that_a_folding_grid_shows(masks):
    grid = affine_grid([[1, 0, 0], [0, 1, 0]], (32, 48))
    grid[..., 0] = -grid[..., 0].abs()  # The left half, and its mirror image.
    _, (sample,) = transform([make_item(boxes=[[10, 4, 16, 9], [30, 4, 40, 9]], masks=masks)], GridSample(grid))
    assert sample.gt_instances.bboxes.tolist() == [[10, 4, 38, 9]]


@settings(max_examples=60)
@given(
    cells=st.tuples(st.integers(2, 7), st.integers(2, 7)),
    corner=st.tuples(st.integers(0, 150), st.integers(0, 110)),
    reach=st.sampled_from([3, 10, 40]),  # The last folds the image.
    masks=st.sampled_from([None, 'bitmap']),
    renderer=st.sampled_from(['cpu', 'torch']),
    seed=st.integers(0, 2**16),
)
def test_targets_stay_on_their_pixels_under_a_coarse_displacement(cells, corner, reach, masks, renderer, seed):
    left, top = corner
    image = torch.zeros(3, 160, 200, dtype=torch.uint8)
    image[:, top : top + 50, left : left + 50] = 255
    item = make_item((160, 200), [[left, top, left + 50, top + 50]], masks, image=image)
    field = np.random.default_rng(seed).uniform(-reach, reach, (*cells, 2))
    images, (sample,) = transform([item], GridSample(displacement=field, border_val=0), renderer=renderer)
    shown = images[0, 0].numpy()
    assume((shown > 250).sum() > 100)
    (box,) = sample.gt_instances.bboxes.tolist()
    # Where the field stretches the square, its edge is blurred over several pixels.
    bright, faint = (bounds_of(shown > level) for level in (250, 5))
    assert (np.subtract(bright, box) * (1, 1, -1, -1) > -1).all()
    assert (np.subtract(box, faint) * (1, 1, -1, -1) > -2).all()
    if masks:
        (mask,) = sample.gt_instances.masks.to_ndarray()
        assert mask[shown > 250].mean() > 0.99 and mask[shown < 5].mean() < 0.01


def bounds_of(pixels):
    rows, columns = pixels.nonzero()
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def test_a_keypoint_beyond_the_outermost_cells_gets_their_displacement():
    keypoints = dict(keypoints=torch.tensor([[[10.0, 6], [44, 28]]]), keypoints_visible=torch.ones(1, 2))
    field = [[(4, 0), (0, 4)], [(0, -4), (2, 1)]]
    _, (sample,) = transform([make_item(boxes=[[4, 2, 46, 30]], **keypoints)], GridSample(displacement=field))
    np.testing.assert_allclose(sample.gt_instances.keypoints[0], [[6, 6], [42, 27]], atol=0.03)


def test_polygons_cannot_follow_a_folding_grid():
    grid = -affine_grid([[1, 0, 0], [0, 1, 0]], (32, 48)).abs()
    with pytest.raises(ValueError, match=r'sample 0 .*folds.*poly2mask=True'):
        transform([make_item(masks='polygon')], GridSample(grid))


@pytest.mark.parametrize('warp', [np.zeros((3, 3)), np.full((2, 3), np.nan), np.eye(4), np.zeros((8, 8, 3))])
def test_a_bad_draw_names_the_transform(warp):
    with pytest.raises(ValueError, match='Returns'):
        transform([make_item()], Returns(warp))


def test_evaluation_refuses_a_warp_that_predictions_cannot_undo():
    shift = Returns(np.array([[1, 0, 5], [0, 1, 0]]))
    shift.training_only = False
    with pytest.raises(ValueError, match='scale_factor alone'):
        transform([make_item()], shift, training=False)


class CropToFirst(GeometricTransform):
    """Looks at the objects, and picks its own size."""

    def draw(self, size, rng, boxes, labels):
        self.seen = boxes.tolist(), labels.tolist()
        left, top, right, bottom = boxes[0].astype(int) if len(boxes) else (0, 0, *size[::-1])
        boxes[:] = labels[:] = 0
        return np.array([[1, 0, -left], [0, 1, -top]]), (bottom - top, right - left)


@pytest.mark.parametrize('masks', [None, 'bitmap', 'polygon'])
def test_draw_sees_in_both_places_the_moved_objects_without_those_to_ignore(masks):
    results, crop, rng = loaded(1, (32, 48), masks), CropToFirst(), np.random.default_rng(0)
    steps, counted = [step('Resize', scale_factor=2), crop], ~results['gt_ignore_flags']
    boxes, labels = results['gt_bboxes'].numpy()[counted] * 2, results['gt_bboxes_labels'][counted]
    width, height = (boxes[0, 2:] - boxes[0, :2]).tolist()

    cropped = fused([results], *steps, rng=rng)
    assert crop.__dict__.pop('seen') == (boxes.tolist(), labels.tolist())
    assert cropped['img'].shape[:2] == cropped['img_shape'] == (height, width)
    assert cropped['gt_bboxes'].tensor[0].tolist() == [0, 0, width, height] and cropped['gt_bboxes_labels'][0] == 10

    images, (sample,) = preprocessed([results], steps, rng)
    assert crop.seen == (boxes.tolist(), labels.tolist())
    assert images.shape[2:] == (height, width) and sample.gt_instances.bboxes[0].tolist() == [0, 0, width, height]
    assert masks is None or sample.gt_instances.masks.areas[0] == width * height


def test_an_image_without_annotations_has_no_boxes():
    crop = CropToFirst()
    assert Fused([crop])(dict(img=np.zeros((4, 6, 3), np.uint8)))['img_shape'] == (4, 6)
    assert crop.seen == ([], [])


def test_a_rotated_box_shows_as_the_upright_one_around_it():
    item, crop = make_item(boxes=1), CropToFirst()
    item['data_samples'].gt_instances.bboxes = torch.tensor([[20, 16, 12, 4, np.pi / 2]])
    transform([item], crop)
    assert crop.seen[0] == [pytest.approx([18, 10, 22, 22])]


def test_a_matrix_may_still_be_a_pair_of_rows():
    _, (sample,) = transform([make_item(boxes=[[1, 2, 3, 4]])], Returns(((1, 0, 5), (0, 1, 0))))
    assert sample.gt_instances.bboxes.tolist() == [[6, 2, 8, 4]]


@pytest.mark.parametrize('drawn', [(np.eye(3), (0, 4)), (np.eye(3), (4.5, 4)), (np.zeros((4, 4, 2)), (4, 4))])
def test_a_bad_size_names_the_transform(drawn):
    with pytest.raises(ValueError, match=r'Returns.*size'):
        transform([make_item()], Returns(drawn))
