"""mmbatch's ``Polygon2Mask`` against mmyolo's."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import PolygonMasks

from mmbatch import Polygon2Mask
from tests.helpers import assert_same, box_masks
from tests.transforms.originals import original


def results_with(masks):
    return dict(
        img_path='a.jpg',
        gt_masks=masks,
        gt_bboxes=HorizontalBoxes(np.arange(4.0 * len(masks)).reshape(-1, 4)),
        gt_bboxes_labels=np.arange(len(masks)),
        gt_ignore_flags=np.zeros(len(masks), bool),
    )


@settings(max_examples=150)
@given(
    st.sampled_from([(64, 96), (48, 50), (37, 41)]),
    st.sampled_from([1, 2, 3, 4, 8]),
    st.booleans(),
    st.integers(0, 20),
    st.integers(0, 999),
)
def test_it_gives_what_mmyolos_does(size, ratio, overlap, count, seed):
    rng = np.random.default_rng(seed)
    # From specks to shapes that reach past every edge, or lie outside.
    rings = [
        rng.uniform(-8, 100, 2) + rng.normal(0, rng.choice([1, 8, 40]), (rng.integers(3, 9), 2))
        for _ in range(max(count, not overlap))
    ]
    results = results_with(PolygonMasks([[ring.ravel()] for ring in rings], *size))
    arguments = dict(downsample_ratio=ratio, mask_overlap=overlap)
    assert_same(Polygon2Mask(**arguments)(copy.deepcopy(results)), original('Polygon2Mask', arguments)(results))


@pytest.mark.parametrize('count', [200, 300])
def test_the_smallest_of_many_objects_lies_on_top(count):
    boxes = [[0, 0, count - row, 1] for row in range(count)]
    results = Polygon2Mask(1)(results_with(box_masks(boxes[::-1], (4, 320), 'polygon')))
    assert results['gt_bboxes_labels'].tolist() == list(range(count))[::-1]
    assert results['gt_panoptic_seg'][0, 0, 1 : count + 1].tolist() == list(range(count, 0, -1))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r'a\.jpg has no polygons.*poly2mask=False'):
        Polygon2Mask()(results_with(box_masks([[0, 0, 4, 4]], (8, 8))))
    with pytest.raises(ValueError, match='downsample_ratio'):
        Polygon2Mask(0)
