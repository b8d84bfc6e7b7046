"""A ``Fused`` with further targets, a fourth channel, or annotations in a validation pipeline."""

import numpy as np
import pytest
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks

from mmbatch import Fused
from tests.helpers import step
from tests.transforms.fixed_draws import Fixed
from tests.transforms.originals import fused, original

FLIP = step('RandomFlip', prob=1.0)
LETTERBOX = step('Letterbox', size=64)


def annotated(**more):
    labels = np.array([1])
    box = HorizontalBoxes([[2, 2, 10, 10]])
    return dict(img=np.zeros((32, 64, 3), np.uint8), img_path='a.jpg', gt_bboxes=box, gt_bboxes_labels=labels, **more)


@pytest.mark.parametrize('container', [HorizontalBoxes, np.array])
def test_boxes_to_ignore_follow_the_image(container):
    regions = container([[20.0, 4, 30, 8], [60, 4, 64, 8]])
    results = annotated(gt_bboxes_ignore=regions, gt_labels_ignore=np.array([7, 8]))
    results = fused([results], step('RandomCrop', crop_size=(32, 32)), FLIP, rng=Fixed(0.0))
    moved = results['gt_bboxes_ignore']
    assert type(moved) is type(regions)
    assert getattr(moved, 'tensor', moved).tolist() == [[2, 4, 12, 8]]
    assert results['gt_labels_ignore'].tolist() == [7]


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('heads', HorizontalBoxes([[2, 2, 4, 4]])),
        ('shadows', BitmapMasks(np.ones((1, 32, 64), np.uint8), 32, 64)),
        ('gt_visible_bboxes', np.ones((1, 4))),
    ],
)
def test_other_targets_beside_the_boxes_are_refused(key, value):
    with pytest.raises(ValueError, match=rf"a\.jpg.*'{key}'.*leave behind"):
        Fused([FLIP])(annotated(**{key: value}))


@pytest.mark.parametrize('arguments', [{}, dict(border_val=(1, 2, 3)), dict(border_val=(1, 2, 3, 4))])
@pytest.mark.parametrize('name', ['RandomAffine', 'YOLOv5RandomAffine'])
def test_an_affine_on_four_channels_has_stocks_border(name, arguments):
    arguments = dict(arguments, scaling_ratio_range=(0.5, 0.5))
    results = dict(annotated(gt_ignore_flags=np.zeros(1, bool)), img=np.full((32, 64, 4), 200, np.uint8))
    ours = fused([results], step(name, **arguments), rng=Fixed(0.5))
    with Fixed(0.5).patched():
        stock = original('RandomAffine', arguments)(results)
    assert ours['img'][-1, -1].tolist() == stock['img'][-1, -1].tolist()


def test_a_letterbox_in_a_pipeline_is_centred_only_beside_an_augmentation():
    """A validation pipeline may load its annotations first."""
    for transforms, top in [([LETTERBOX], 2), ([LETTERBOX, step('RandomFlip', prob=0.0)], 18)]:
        assert Fused(transforms)(annotated())['gt_bboxes'].tensor.tolist() == [[2, top, 10, top + 8]]
