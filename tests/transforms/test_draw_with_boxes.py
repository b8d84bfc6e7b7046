"""A user's geometric transform that looks at the objects, and picks its own size."""

import numpy as np
import pytest
import torch

from mmbatch import Fused, GeometricTransform
from tests.helpers import make_item, step, transform
from tests.transforms.originals import fused, preprocessed
from tests.transforms.samples import Returns, loaded


class CropToFirst(GeometricTransform):
    def draw(self, size, rng, boxes, labels):
        self.seen = boxes.tolist(), labels.tolist()
        left, top, right, bottom = boxes[0].astype(int) if len(boxes) else (0, 0, *size[::-1])
        boxes[:] = labels[:] = 0
        return np.array([[1, 0, -left], [0, 1, -top]]), (bottom - top, right - left)


@pytest.mark.parametrize('masks', [None, 'bitmap', 'polygon'])
def test_both_places_show_it_the_moved_objects_without_those_to_ignore(masks):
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
