"""Targets move by what they show, and not by how they are written down."""

import tracemalloc

import cv2
import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures.mask import BitmapMasks, PolygonMasks
from mmengine.structures import PixelData

from mmbatch.lazy.targets import _resampling
from tests.helpers import box_masks, make_item, step, transform
from tests.transforms.painted import MOSAIC, SEEDS, SLANTED, UPRIGHT

FLIP = step('RandomFlip', prob=1.0)
REFIT = step('RandomCrop', crop_size=(0.6, 0.6), crop_type='relative', allow_negative_crop=True, recompute_bbox=True)
SHRINK = step('Resize', scale_factor=0.3)


def blank(size):
    return torch.zeros(1, *size, dtype=torch.uint8)


def moved(item, chain, seed=0):
    torch.manual_seed(seed)
    return transform([item], *chain)[1][0].gt_instances


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rotated(boxes, size=(128, 128)):
    return make_item(size, len(boxes), image=blank(size), bboxes=torch.tensor(boxes, dtype=torch.float64))


def test_a_stretched_rotated_box_stays_tight():
    item = rotated([(64, 64, 80, 6, np.pi / 4), (64, 64, 6, 80, -np.pi / 4)])
    boxes = moved(item, [step('Resize', scale=(256, 128))]).bboxes
    np.testing.assert_allclose(boxes[:, 2:4], [[132.2, 7.6], [7.6, 132.2]], atol=0.1)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([*UPRIGHT, *SLANTED]), min_size=1, max_size=3),
    st.tuples(*[st.sampled_from([0, 3, 20, 41.5])] * 2).filter(any),
    st.sampled_from([0, np.pi / 4, -np.pi / 2]) | st.floats(-2, 2),
    SEEDS,
)
def test_a_rotated_box_moves_the_same_however_it_is_written(chain, sides, angle, seed):
    spellings = [(61.3, 66.1, *sides[:: (-1) ** turns], angle + turns * np.pi / 2) for turns in range(4)]
    boxes = moved(rotated(spellings), chain, seed).bboxes.tolist()
    assert len(boxes) in (0, len(spellings))
    corners = [cv2.boxPoints((box[:2], box[2:4], np.degrees(box[4]))) for box in boxes]
    for others in corners[1:]:
        distances = np.linalg.norm(corners[0][:, None] - others, axis=2)
        assert max(distances.min(0).max(), distances.min(1).max()) < 0.05


def both_kinds(rings, size):
    """One item with these shapes as polygons, and one with the same as bitmaps. The corners are whole numbers."""
    polygons = PolygonMasks([[np.array(ring, float).ravel()] for ring in rings], *size)
    boxes, labels = polygons.get_bboxes('hbox').numpy(), torch.arange(len(rings))
    return [make_item(size, boxes, kind, image=blank(size), labels=labels) for kind in (polygons, polygons.to_bitmap())]


def bar(x, y, width, height):
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def horseshoe(x, y, width, height, wall):
    inner = bar(x + wall, y + wall, width + wall, height)
    return [*bar(x, y, width + 2 * wall, height + 2 * wall)[:2], inner[1], inner[0], inner[3], inner[2],
            *bar(x, y, width + 2 * wall, height + 2 * wall)[2:]]  # fmt: skip


def test_thin_bitmaps_keep_their_boxes():
    _, item = both_kinds([bar(800, 300 + 31 * row, 300, 2) for row in range(30)], (1500, 2000))
    turn = torch.tensor([[[1, -0.0131, 0], [0.0233, 1, 0]]])  # 1 degree, at 480 x 640.
    grid = torch.nn.functional.affine_grid(turn, [1, 1, 480, 640], False)[0]
    slant = step('RandomAffine', max_rotate_degree=1, max_shear_degree=0, scaling_ratio_range=(1, 1))
    for warp in (slant, step('GridSample', grid=grid)):
        boxes = moved(item, [step('Resize', scale=(640, 640), keep_ratio=True), warp]).bboxes
        np.testing.assert_allclose(boxes[:, 2] - boxes[:, 0], [96] * 30, atol=1)


PLACES, SIDES = st.integers(0, 60), st.sampled_from([1, 2, 7, 30, 55])
SHAPES = st.builds(bar, PLACES, PLACES, SIDES, SIDES) | st.builds(
    horseshoe, PLACES, PLACES, SIDES, SIDES, st.integers(1, 2)
)


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from([*UPRIGHT, *SLANTED, MOSAIC, SHRINK, REFIT]), max_size=3),
    st.sampled_from([*SLANTED, REFIT]),
    st.lists(SHAPES, min_size=1, max_size=3),
    SEEDS,
)
def test_bitmaps_and_polygons_give_the_same_boxes(chain, last, shapes, seed):
    polygons, bitmaps = (moved(item, [*chain, last], seed) for item in both_kinds(shapes, (120, 128)))
    boxes = polygons.bboxes  # Less than half a pixel at the edge of the image is nothing to a bitmap.
    corner = torch.tensor([polygons.masks.width, polygons.masks.height])
    polygons = polygons[torch.cat([boxes[:, 2:], corner - boxes[:, :2]], 1).amin(1) >= 0.5]
    assert polygons.labels.tolist() == bitmaps.labels.tolist()
    np.testing.assert_allclose(bitmaps.bboxes, polygons.bboxes, atol=1)
    np.testing.assert_array_equal(bitmaps.bboxes, bitmaps.masks.get_bboxes('hbox').tensor)


def test_a_crop_inside_a_hole_shows_no_instance():
    masks = np.ones((2, 40, 40), np.uint8)
    masks[0, 2:38, 2:38] = masks[1, 2:38, 2:20] = 0
    item = make_item((40, 40), [[0, 0, 40, 40]] * 2, BitmapMasks(masks, 40, 40))
    middle = step('RandomAffine', max_rotate_degree=0, max_shear_degree=0, max_translate_ratio=0,
                  scaling_ratio_range=(1, 1), border=(-10, -10))  # fmt: skip
    truth = moved(item, [step('Pad', size=(40, 40)), middle, {**REFIT, 'crop_size': (1, 1)}])
    assert 0 < len(truth) == truth.masks.masks.any(axis=(1, 2)).sum()
    np.testing.assert_array_equal(truth.bboxes, truth.masks.get_bboxes('hbox').tensor)


@settings(max_examples=80)
@given(st.integers(3, 40), SEEDS, st.booleans())
def test_polygons_are_cut_as_shapely_cuts_them(corners, seed, whole_numbers):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    ring = 50 + rng.uniform(15, 50, (corners, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    ring = ring.round() if whole_numbers else ring
    item = make_item((100, 100), [[0, 0, 100, 100]], PolygonMasks([[ring.ravel()]], 100, 100))
    torch.manual_seed(seed)
    (sample,) = transform([item], {**REFIT, 'crop_size': (0.4, 0.5)})[1]
    inside = shapely.intersection(shapely.Polygon(ring + sample.homography_matrix[:2, 2]), shapely.box(0, 0, 40, 50))
    pieces = shapely.MultiPolygon([part for part in shapely.get_parts(inside) if part.area])
    assert sample.gt_instances.masks.areas.sum() == pytest.approx(pieces.area)
    np.testing.assert_allclose(sample.gt_instances.bboxes, [pieces.bounds] if pieces else np.empty((0, 4)), atol=1e-4)


@pytest.mark.parametrize(
    'field',
    [
        torch.ones(2, 4, dtype=torch.int64),
        np.ones((2, 17, 2), np.uint16),
        [[1, 2, 3, 4], [5, 6, 7, 8]],
        [np.ones((3, 2)), np.ones((5, 2))],
        [dict(centre=(1.0, 2.0))] * 2,
    ],
)
def test_coordinates_are_noticed_whatever_their_type(field):
    with pytest.raises(ValueError, match=r"sample 0 .* 'gt_instances.heads'.*fixed_fields"):
        transform([make_item(heads=field)], FLIP)
    assert len(transform([make_item(heads=field)], FLIP, fixed_fields=['heads'])[1][0].gt_instances.heads) == 2


def test_flags_and_names_are_no_coordinates():
    item = make_item(flags=torch.ones(2, 4, dtype=torch.bool), names=[['a', 'b']] * 2, ids=[3, 4])
    assert moved(item, [FLIP]).ids == [3, 4]


@pytest.mark.parametrize('masks', [None, 'polygon'])
def test_memory_does_not_grow_with_the_largest_box(masks):
    corners = np.random.default_rng(0).integers(20, 600, (1000, 2))
    item = make_item((640, 640), [[5, 5, 630, 630], *np.hstack([corners, corners + 8])], masks, image=blank((640, 640)))
    assert peak_bytes(lambda: moved(item, [step('ElasticDistortion')])) < 60e6


@pytest.mark.parametrize('measuring', [step('FilterAnnotations', by_mask=True), {**REFIT, 'crop_size': (1, 1)}])
def test_a_batch_past_the_limit_is_refused_before_masks_are_drawn(measuring):
    items = [make_item((32, 32), [[2, 2, 4, 4]], 'bitmap')] * 2

    def refused():
        with pytest.raises(ValueError, match='past the limits'):
            transform(items, step('Resize', scale=(31000, 31000)), measuring)

    assert peak_bytes(refused) < 5e6


def test_masks_are_drawn_once(monkeypatch):
    sampled = []
    warp = cv2.warpAffine
    sample = _resampling._sample
    monkeypatch.setattr(cv2, 'warpAffine', lambda *args, **kw: sampled.append(args[0].ndim) or warp(*args, **kw))
    monkeypatch.setattr(_resampling, '_sample', lambda *args: sampled.append(args[0].pixels.ndim) or sample(*args))
    item = make_item((64, 64), [[4, 4, 60, 60], [10, 8, 56, 50]], 'bitmap')
    chain = [FLIP, step('Resize', scale_factor=1.3), REFIT, step('FilterAnnotations', by_mask=True), FLIP]
    assert len(moved(item, chain)) == 2
    assert sampled == [3, 2, 2]  # The image, and each mask.


def test_a_mask_that_sampling_misses_is_filtered_as_empty():
    item = make_item((64, 64), [[0, 3, 64, 4], [0, 1, 64, 2]], 'bitmap')
    truth = moved(item, [step('Resize', scale_factor=0.25), step('FilterAnnotations', by_box=False, by_mask=True)])
    assert truth.masks.areas.tolist() == [16]


def test_detached_targets_hold_only_what_they_show():
    from mmbatch.lazy.plan import Projection
    from mmbatch.lazy.targets import Border
    from mmbatch.models._recipe import SampleOptions, from_data_sample

    size, boxes = (600, 800), [[100, 100, 700, 500], [200, 50, 500, 51]]
    classes = PixelData(sem_seg=torch.from_numpy(box_masks(boxes[:1], size, 'array')).long())
    item = make_item(size, boxes, 'bitmap', data=dict(gt_sem_seg=classes))
    targets = from_data_sample(item['inputs'], item['data_samples'], 0, SampleOptions(True)).targets
    small = targets.warped(Projection.resize(size, (60, 80)), Border(), 255, None)
    assert small.detached().nbytes < 8 * 60 * 80 < 600 * 800 < small.nbytes
    crop = Projection.scaling((40, 40), left=-5), Border(refit=True), 255, None
    kept, lazy = (each.warped(*crop).restore((40, 40)) for each in (small.detached(), small))
    assert torch.equal(kept.semantic, lazy.semantic)
    np.testing.assert_array_equal(*(each.groups['gt_instances']['masks'].restore().masks for each in (kept, lazy)))
    np.testing.assert_allclose(kept.groups['gt_instances']['bboxes'].tensor, [[5, 10, 40, 40], [15, 5, 40, 6]])
