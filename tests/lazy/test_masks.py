"""What holds for masks of every kind, whichever transform moves them."""

import copy
import pickle
import sys

import numpy as np
import pytest
import shapely.geometry
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks, PolygonMasks
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from mmbatch import Fused
from tests.helpers import assert_same, box_masks, make_item, step


def results_with(boxes, size, kind):
    boxes = np.array(boxes, np.float32)
    return dict(
        img=np.zeros((*size, 3), np.uint8),
        img_shape=size,
        gt_bboxes=HorizontalBoxes(boxes),
        gt_bboxes_labels=np.arange(len(boxes)),
        gt_ignore_flags=np.zeros(len(boxes), bool),
        gt_masks=box_masks(boxes, size, kind),
    )


@pytest.mark.parametrize('poly2mask', [False, True])
def test_a_crop_that_refits_boxes_leaves_no_region_that_came_without_a_mask(poly2mask):
    """RTMDet-Ins loads polygons, so a crowd's run-length code becomes an empty mask."""
    crowd = [[1, 1]] if poly2mask else dict(size=[40, 60], counts=[900, 500, 1000])
    instances = [
        dict(bbox=[5, 5, 30, 30], bbox_label=0, ignore_flag=0, mask=[[5, 5, 30, 5, 30, 30, 5, 30]]),
        dict(bbox=[22, 0, 35, 40], bbox_label=1, ignore_flag=1, mask=crowd),
    ]
    sample = dict(img=np.zeros((40, 60, 3), np.uint8), ori_shape=(40, 60), instances=instances)
    load = dict(type='LoadAnnotations', with_mask=True, poly2mask=poly2mask)
    crop = dict(type='RandomCrop', crop_size=(60, 40), recompute_bbox=True, allow_negative_crop=True)
    warps = [crop, dict(type='FilterAnnotations')]
    with DefaultScope.overwrite_default_scope('mmdet'):
        stock = Compose([load, *warps])(copy.deepcopy(sample))
        ours = Compose([load, Fused(warps)])(sample)
    assert ours['gt_ignore_flags'].tolist() == stock['gt_ignore_flags'].tolist() == [False]
    assert_same(ours['gt_bboxes'], stock['gt_bboxes'])


def python_calls(function):
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize('kind', ['polygon', 'bitmap'])
def test_the_work_of_a_paste_grows_with_the_objects_and_not_with_their_pairs(kind):
    def calls(count):
        rows, columns = np.divmod(np.arange(count), 10)
        corners = np.column_stack([columns, rows]) * 6
        results = results_with(np.hstack([corners, corners + 2]), (240, 128), kind)
        paste = Fused([step('YOLOv5CopyPaste', prob=1.0)])
        work = python_calls(lambda: paste(results))
        assert len(results['gt_masks']) == 2 * count
        return work

    calls(1)  # Whatever is imported or compiled at first.
    assert calls(400) < 4 * calls(100)


BOXES = st.lists(st.tuples(*[st.integers(0, 6)] * 2, *[st.integers(1, 4)] * 2), max_size=6)


@settings(max_examples=60)
@given(BOXES, BOXES)
def test_overlapping_pairs_are_those_that_share_an_area(first, second):
    from mmbatch.lazy.targets import overlapping_pairs

    first, second = ([(x, y, x + width, y + height) for x, y, width, height in each] for each in (first, second))
    expected = [
        [row, other_row]
        for row, box in enumerate(first)
        for other_row, other in enumerate(second)
        if shapely.geometry.box(*box).intersection(shapely.geometry.box(*other)).area
    ]
    assert overlapping_pairs(np.reshape(first, (-1, 4)), np.reshape(second, (-1, 4))).tolist() == expected


def test_measuring_bitmaps_leaves_them_as_they_are():
    from mmbatch.lazy.plan import Projection
    from mmbatch.lazy.targets._masks import masks_column

    line = box_masks([[0, 3, 64, 4]], (64, 64))  # Sampling misses it at a quarter of the size.
    masks = masks_column(line, (64, 64)).warped(Projection.resize((64, 64), (16, 16)), cut=True)
    fitted = masks.fitted(np.array([True]))
    assert masks.bounds().tolist() == masks.measure()[0].tolist() == [[0, 0, 16, 1]]
    assert not masks.restore((16, 16)).to_array().any()
    assert fitted.restore((16, 16)).restore().get_bboxes('hbox').tensor.tolist() == [[0, 0, 16, 1]]


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.sampled_from([None, 'horizontal', 'vertical', 'diagonal']),
    st.sampled_from([np.uint8, np.bool_, np.int32]),
)
def test_a_resized_bitmap_shows_the_pixel_at_each_centre(size, new, direction, dtype):
    rng = np.random.default_rng(0)
    results = results_with([[size[1] // 3, size[0] // 4, size[1], size[0]]], size, 'bitmap')
    masks = (results['gt_masks'].masks * rng.integers(0, 4, size)).astype(dtype)
    results['gt_masks'] = BitmapMasks(masks, *size)
    warps = [step('Resize', scale=new[::-1])]
    rows, columns = ((np.arange(after) + 0.5 - 1 / 256) * before / after for before, after in zip(size, new))
    if direction:
        warps.append(step('RandomFlip', prob=1.0, direction=direction))
        rows = rows if direction == 'horizontal' else size[0] - rows
        columns = columns if direction == 'vertical' else size[1] - columns
    assert_same(Fused(warps)(results)['gt_masks'].masks, masks[:, rows.astype(int)][:, :, columns.astype(int)])


def test_flat_masks_cross_to_another_process_as_bits():
    from mmbatch.structures import FlatMasks

    items = [make_item(size, 4, kind) for size, kind in (((200, 300), 'bitmap'), ((160, 320), 'polygon'))]
    samples = [item['data_samples'] for item in items]
    message = pickle.dumps(FlatMasks.of(samples, [(200, 300), (160, 320)], (200, 320)))
    masks = pickle.loads(message)
    padded = [sample.gt_instances.masks.pad((200, 320)).to_tensor(torch.bool, 'cpu') for sample in samples]
    assert isinstance(samples[1].gt_instances.masks, PolygonMasks)
    assert_same(masks.write(torch.ones(masks.shape, dtype=masks.dtype)), torch.cat(padded))
    assert len(message) < torch.cat(padded).numel() / 8
