"""The twins of both copy-pastes, and the paste that they share."""

import copy

import cv2
import numpy as np
import pytest
import torch
from mmdet.datasets import MultiImageMixDataset
from mmdet.structures.mask import PolygonMasks

from mmbatch import Fused
from mmbatch._utils import zip_strict
from mmbatch.lazy.backends import render_array
from mmbatch.lazy.plan import Paste, Projection, SourceImage, Warped
from mmbatch.structures import MaskCrop
from tests.helpers import step
from tests.transforms.comparisons import assert_same_results, assert_twins
from tests.transforms.fixed_draws import SHARES, Fixed
from tests.transforms.originals import assert_renderers_agree, assert_same_distribution, fused, original, preprocessed
from tests.transforms.samples import loaded
from tests.versions import ks_pvalues

SIZE = 120, 160


def shapes(seed, kind, size=SIZE):
    """Apart from each other, in a colour that is their label: one large, and small ones that may land within it."""
    rng = np.random.default_rng(seed)
    cells = [(0, 0, 3)] + [(x, y, 1) for x in (3, 4, 5) for y in range(4) if rng.random() < 0.6]
    cell, rings = np.array([size[1] / 6, size[0] / 4]), []
    for x, y, cells_wide in cells:
        angles = (np.arange(7) + rng.uniform(0, 0.6, 7)) * 2 * np.pi / 7
        spokes = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.3, 0.47, (7, 1))
        rings.append([(((spokes + 0.5) * cells_wide + (x, y)) * cell).ravel()])
    polygons = PolygonMasks(rings, *size)
    polygons = polygons.flip() if seed % 2 else polygons
    bitmaps, labels = polygons.to_bitmap(), np.arange(len(rings)) + 1 + 20 * (seed % 12)
    masks = polygons if kind == 'polygon' else bitmaps
    image = np.repeat((bitmaps.masks * labels[:, None, None]).max(axis=0)[..., None], 3, axis=2).astype(np.uint8)
    targets = dict(gt_bboxes=masks.get_bboxes('hbox'), gt_bboxes_labels=labels, gt_masks=masks)
    return dict(
        dict(img=image, img_shape=size, ori_shape=size, img_path=f'{seed}.png', **targets),
        gt_ignore_flags=labels % 5 == 0,
    )


def assert_agree_with_what_shows(image, boxes, labels, masks, exact):
    bitmaps, shown = masks.to_ndarray().astype(bool), np.asarray(image)
    assert bitmaps.any(axis=(1, 2)).all() or not exact
    np.testing.assert_allclose(boxes, masks.get_bboxes('hbox').numpy(), atol=1e-3)
    kernel = np.ones((1, 1) if exact else (4, 4), np.uint8)
    assert not cv2.erode((bitmaps.sum(axis=0) > 1).astype(np.uint8), kernel).any()
    for label in np.unique(labels):
        wrong = bitmaps[np.asarray(labels) == label].any(axis=0) != (shown == label)
        assert not cv2.erode(wrong.astype(np.uint8), kernel, borderValue=0).any()


TURN = step('RandomAffine', max_rotate_degree=30, scaling_ratio_range=(1, 1.3), border_val=0)


@pytest.mark.parametrize('kind', ['bitmap', 'polygon'])
@pytest.mark.parametrize('after', [[], [TURN]])
@pytest.mark.parametrize(
    'twin',
    [step('CopyPaste', mask_occluded_thr=0, selected=False), step('YOLOv5CopyPaste', ioa_thresh=1.1, prob=0.6)],
)
def test_every_mask_and_box_agrees_with_what_is_visible(twin, after, kind):
    exact, covered = kind == 'bitmap' and not after, 0
    for seed in range(6):
        first, partner = shapes(seed, kind), shapes(seed + 1, kind)
        mine = fused([partner, first], twin, *after, rng=np.random.default_rng(seed))
        assert len(mine['gt_masks']) > 2
        assert_agree_with_what_shows(
            mine['img'][..., 0], mine['gt_bboxes'].numpy(), mine['gt_bboxes_labels'], mine['gt_masks'], exact
        )
        covered += ((first['img'] > 0) & (mine['img'] != first['img'])).sum()

        images, samples = preprocessed([first, partner], [twin, *after], np.random.default_rng(seed))
        for image, sample in zip_strict(images, samples):
            groups = sample.gt_instances, sample.ignored_instances
            boxes, labels = (torch.cat([group.get(name) for group in groups]) for name in ('bboxes', 'labels'))
            assert_agree_with_what_shows(image[0], boxes, labels, groups[0].masks.cat([g.masks for g in groups]), exact)
    assert covered > 1000


def by_label(results):
    order = np.argsort(results['gt_bboxes_labels'], kind='stable')
    return {**results, **{key: value[order] for key, value in results.items() if key.startswith('gt_')}}


@pytest.mark.parametrize('share', [0.05, *SHARES])
@pytest.mark.parametrize('arguments', [{}, dict(selected=False), dict(bbox_occluded_thr=1, max_num_pasted=4)])
def test_simple_copy_paste_equals_mmdets(arguments, share):
    first, partner = loaded(1, (64, 96), 'bitmap'), loaded(2, (64, 96), 'bitmap')
    partner['gt_ignore_flags'].sort()  # A preprocessor gets the rows to ignore apart, and counts them last.
    stock = original('CopyPaste', arguments)
    with Fixed(share).patched():
        theirs = stock(copy.deepcopy(dict(first, mix_results=[partner])))
    theirs = by_label(dict(theirs, img=theirs['img'].astype(np.uint8)))  # mmdet's leaves int64.
    assert_same_results(fused([partner, first], step('CopyPaste', **arguments), rng=Fixed(share)), theirs, 1e-9)
    images, samples = preprocessed([first, partner], [step('CopyPaste', **arguments)], Fixed(share))
    assert_twins(images[0], samples[0], theirs)


class Pair:
    metainfo = {}  # noqa: RUF012

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return dict(loaded(index, (32, 48), 'bitmap'), img_path=str(index))


def test_simple_copy_paste_has_mmdets_distribution():
    def features(each):
        return [len(each['gt_masks']), each['gt_masks'].areas.sum(), each['gt_bboxes'].areas.sum(), each['img'].mean()]

    np.random.seed(0)
    twin, stock = Fused([step('CopyPaste', mask_occluded_thr=30)]), original('CopyPaste', dict(mask_occluded_thr=30))
    twin.get_indexes([Pair()[1]])
    mine = [features(twin(Pair()[0])) for _ in range(200)]
    theirs = [features(stock(dict(Pair()[0], mix_results=[Pair()[1]]))) for _ in range(200)]
    assert ks_pvalues(mine, theirs).min() > 1e-3


def test_partners_may_come_from_the_dataset():
    dataset = MultiImageMixDataset.__new__(MultiImageMixDataset)
    twin = Fused([step('CopyPaste', selected=False, partners='dataset')])
    vars(dataset).update(dataset=Pair(), pipeline=[twin], pipeline_types=['Fused'], _skip_type_keys=None, max_refetch=1)
    np.random.seed(0)
    assert {dataset[0]['gt_bboxes_labels'].max() for _ in range(12)} == {7, 17}


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize('arguments', [{}, dict(ioa_thresh=0.05, prob=1.0), dict(prob=0.01)])
def test_yolov5s_equals_mmyolos(arguments, share):
    results, stock = shapes(4, 'polygon'), original('YOLOv5CopyPaste', arguments)
    with Fixed(share).patched():
        theirs = by_label(stock(copy.deepcopy(results)))
    twin = step('YOLOv5CopyPaste', cut_covered=False, **arguments)
    assert_same_results(by_label(fused([results], twin, rng=Fixed(share))), theirs, 0.05)
    cut = by_label(fused([results], step('YOLOv5CopyPaste', **arguments), rng=Fixed(share)))
    assert (cut['img'] != theirs['img']).mean() < 1e-3  # OpenCV draws an edge and its mirror image a little unlike.
    assert np.array_equal(cut['gt_bboxes_labels'], theirs['gt_bboxes_labels'])
    # Only the large one is ever covered.
    torch.testing.assert_close(cut['gt_bboxes'].tensor[1:], theirs['gt_bboxes'].tensor[1:])


def test_yolov5s_has_mmyolos_distribution():
    assert_same_distribution('YOLOv5CopyPaste', {}, shapes(4, 'polygon', (48, 60)), 200, cut_covered=False)


def test_mmyolo_can_fill_a_mask_that_is_split_or_has_a_hole():
    boxes = [(4, 20, 60, 40), (110, 8, 120, 52), (144, 26, 150, 32)]
    masks = PolygonMasks([[np.array([a, b, c, b, c, d, a, d], float)] for a, b, c, d in boxes], 60, 160)
    results = dict(loaded(1, (60, 160)), gt_masks=masks, gt_bboxes=masks.get_bboxes('hbox'))
    results.update(gt_bboxes_labels=np.arange(3), gt_ignore_flags=np.zeros(3, bool))
    pasted = Fused([step('YOLOv5CopyPaste', prob=1.0)])(results)
    assert pasted['gt_masks'].areas[0] == pytest.approx(56 * 20 - 10 * 20 - 6 * 6)
    filled = original('Polygon2Mask', dict(downsample_ratio=1, mask_overlap=False))(pasted)['gt_masks'][0]
    assert [int(filled[29, x]) for x in (6, 13, 30, 45, 55)] == [1, 0, 1, 0, 1]


def test_masks_whose_parts_are_joined_by_seams_may_hide_an_object():
    def image(name, *rings):
        masks, count = PolygonMasks([[np.array(ring, float)] for ring in rings], 40, 60), len(rings)
        targets = dict(gt_bboxes_labels=np.arange(count), gt_ignore_flags=np.zeros(count, bool), gt_masks=masks)
        return dict(img=np.zeros((40, 60, 3), np.uint8), img_path=name, gt_bboxes=masks.get_bboxes('hbox'), **targets)

    # mmyolo loads an object of two parts like this.
    joined = [30, 5, 40, 5, 50, 5, 50, 15, 40, 15, 40, 5, 30, 5, 30, 30, 5, 30, 5, 5]
    over, under = image('a', joined, np.add(joined, 1)), image('b', [10, 10, 20, 10, 20, 20, 10, 20])
    pasted = fused([over, under], step('CopyPaste', selected=False), rng=np.random.default_rng(0))
    assert pasted['gt_bboxes'].numpy().tolist() == [[5, 5, 50, 30], [6, 6, 51, 31]]


def test_a_later_resample_shows_no_seam():
    rng = np.random.default_rng(0)
    under, over = rng.integers(0, 256, (2, 30, 40, 3), np.uint8)
    crops = [MaskCrop(rng.integers(0, 2, (8, 9), np.uint8), *at) for at in ((0, 0), (5, 6), (22, 31), (12, 16))]
    whole = under.copy()
    for pixels, top, left in crops:
        place = np.s_[top : top + 8, left : left + 9]
        whole[place] = np.where(pixels[..., None], over[place], whole[place])
    pasted, warp = Paste(SourceImage(under), SourceImage(over), crops), Projection.scaling((70, 90), 2.2, 2.3)
    assert np.array_equal(render_array(pasted), whole)
    np.testing.assert_allclose(
        render_array(Warped(pasted, warp, (0,) * 3)), render_array(Warped(SourceImage(whole), warp, (0,) * 3)), atol=1
    )


@pytest.mark.parametrize(('twin', 'kind'), [('CopyPaste', 'bitmap'), ('YOLOv5CopyPaste', 'polygon')])
def test_the_renderers_agree(twin, kind):
    assert_renderers_agree(
        [shapes(seed, kind, (16, 18)) for seed in (0, 1)], [step(twin), step('RandomFlip', prob=0.5)]
    )


def test_what_cannot_be_pasted_is_refused():
    rng, first = np.random.default_rng(0), shapes(0, 'bitmap')
    with pytest.raises(ValueError, match=r'0\.png.*\(120, 160\).*1\.png.*\(60, 80\)'):
        fused([shapes(1, 'bitmap', (60, 80)), first], step('CopyPaste'), rng=rng)
    with pytest.raises(ValueError, match='with_mask=True'):
        fused([loaded(1, SIZE), first], step('CopyPaste'), rng=rng)
    with pytest.raises(ValueError, match="'masks'"):
        fused([shapes(1, 'polygon'), first], step('CopyPaste', selected=False), rng=rng)
    assert len(fused([loaded(1, SIZE)], step('YOLOv5CopyPaste'), rng=rng)['gt_bboxes']) == 8
