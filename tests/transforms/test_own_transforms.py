"""Grids, displacement fields, and transforms that a user writes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmbatch import GridSample
from tests.helpers import make_item, step, transform
from tests.transforms.samples import Returns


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


def test_polygons_cannot_follow_a_folding_grid():
    grid = -affine_grid([[1, 0, 0], [0, 1, 0]], (32, 48)).abs()
    with pytest.raises(ValueError, match=r'sample 0 .*folds.*poly2mask=True'):
        transform([make_item(masks='polygon')], GridSample(grid))


@pytest.mark.parametrize('warp', [np.zeros((3, 3)), np.full((2, 3), np.nan), np.eye(4), np.zeros((8, 8, 3))])
def test_a_bad_draw_names_the_transform(warp):
    with pytest.raises(ValueError, match='Returns'):
        transform([make_item()], Returns(warp))


def test_evaluation_refuses_a_move_that_predictions_cannot_undo():
    shift = Returns(np.array([[1, 0, 5], [0, 1, 0]]))
    shift.training_only = False
    with pytest.raises(ValueError, match='scale_factor alone'):
        transform([make_item()], shift, training=False)
