"""With the same random parameters, each twin gives what mmyolo's transform gives, in both places."""

import copy
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import TRANSFORMS, DefaultScope

from mmbatch import Fused
from mmbatch._utils import zip_strict
from tests.helpers import assert_same, step
from tests.transforms.comparisons import assert_same_results, assert_twins
from tests.transforms.fixed_draws import SHARES, Fixed
from tests.transforms.originals import fused, on_batch
from tests.transforms.samples import Numbered, loaded
from tests.versions import ks_pvalues

pytestmark = pytest.mark.portable

Keypoints = pytest.importorskip('mmyolo.datasets.transforms.keypoint_structure').Keypoints

TWINS = {
    name: f'YOLO{name}' for name in ('Mosaic', 'Mosaic9', 'RandomFlip', 'Resize', 'RandomAffine', 'FilterAnnotations')
}


def build(name, arguments):
    with DefaultScope.overwrite_default_scope('mmyolo'):
        return TRANSFORMS.build(dict(type=name, **arguments))


def stock(name, arguments, results, share, partner=None):
    transform = build(name, arguments)
    if partner is not None:
        transform.results_cache = [copy.deepcopy(partner)] * 19
    with Fixed(share).patched():
        results = transform(copy.deepcopy(results))
    # Ours drop an object that is wholly outside, where some of mmyolo's keep a box without an area.
    kept = (results['gt_bboxes'].areas > 0).numpy() if partner is not None else slice(None)
    keys = ('gt_bboxes', 'gt_bboxes_labels', 'gt_ignore_flags', 'gt_masks', 'gt_keypoints')
    return {**results, **{key: results[key][kept] for key in keys if key in results and partner is not None}}


def with_keypoints(results):
    corners = results['gt_bboxes'].tensor.view(-1, 2, 2) * 0.9 + 1.3
    visible = torch.ones(len(corners), 2)
    visible[0] = 0
    return dict(results, gt_keypoints=Keypoints(corners, visible, flip_indices=[1, 0]))


SINGLE = [
    ('YOLOv5HSVRandomAug', {}, 'polygon'),
    ('YOLOv5HSVRandomAug', dict(hue_delta=0.4, saturation_delta=1.5), None),
    ('YOLOv5KeepRatioResize', dict(scale=(96, 96)), 'polygon'),
    ('YOLOv5KeepRatioResize', dict(scale=(300, 150)), None),
    ('LetterResize', dict(scale=(256, 256), pad_val=dict(img=114)), 'polygon'),
    ('LetterResize', dict(scale=(256, 231), pad_val=dict(img=114.0), allow_scale_up=False), None),
    ('LetterResize', dict(scale=(160, 160), use_mini_pad=True), None),
    ('LetterResize', dict(scale=(150, 70), stretch_only=True), None),
    ('YOLOv5RandomAffine', {}, None),
    ('YOLOv5RandomAffine', dict(border=(-40, -20), max_rotate_degree=0, min_area_ratio=0.5, max_aspect_ratio=3), None),
    ('YOLOv5RandomAffine', dict(bbox_clip_border=False, scaling_ratio_range=(0.1, 0.9), min_bbox_size=6), None),
]


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize(('name', 'arguments', 'masks'), SINGLE)
def test_single_image_twins(name, arguments, masks, share):
    results = loaded(1, (128, 192), masks)
    theirs = stock(name, arguments, results, share)
    if name == 'LetterResize':
        del theirs['homography_matrix']  # mmyolo's leaves out the padding.
    assert_same_results(
        fused([results], step(name, **arguments), rng=Fixed(share)), theirs, 1e-9 if 'HSV' in name else 1.5
    )
    assert_twins(*on_batch(name, arguments, [results], Fixed(share)), dict(theirs, img_shape=theirs['img_shape'][:2]))


@pytest.mark.parametrize('share', SHARES)
def test_the_affine_takes_boxes_from_polygons(share):
    results, arguments = loaded(1, (128, 192), 'polygon'), dict(max_rotate_degree=30, use_mask_refine=True)
    for rings, box in zip_strict(results['gt_masks'].masks, results['gt_bboxes'].numpy()):
        rings[0] = np.array([box[0], box[1], box[2], box[1], box[0], box[3]], float)
    theirs = stock('YOLOv5RandomAffine', arguments, results, share)
    mine = fused([results], step('YOLOv5RandomAffine', **arguments), rng=Fixed(share))
    assert_same(mine['gt_bboxes_labels'], theirs['gt_bboxes_labels'])
    # mmyolo finds the bounds among 1,000 points of the outline.
    torch.testing.assert_close(mine['gt_bboxes'].tensor, theirs['gt_bboxes'].tensor, atol=0.5, rtol=0)
    np.testing.assert_allclose(mine['gt_bboxes'].numpy(), mine['gt_masks'].get_bboxes('hbox').numpy(), atol=1e-3)


@pytest.mark.parametrize('half', [False, True])
def test_an_evaluation_pipeline_leaves_the_way_back(half):
    steps = [
        ('YOLOv5KeepRatioResize', dict(scale=(96, 96))),
        ('LetterResize', dict(scale=(96, 96), allow_scale_up=False, half_pad_param=half)),
    ]
    results = dict(img=loaded(1, (111, 192))['img'], batch_shape=np.array([64, 128]))
    mine = Fused([step(name, **arguments) for name, arguments in steps])(copy.deepcopy(results))
    theirs = build(*steps[1])(build(*steps[0])(results))
    theirs.pop('homography_matrix')  # mmyolo's leaves out the padding.
    assert_same_results(mine, theirs)


MIXING = [
    ('Mosaic', dict(img_scale=(200, 160)), None),
    ('Mosaic', dict(img_scale=(160, 160), bbox_clip_border=False, pad_val=7), None),
    ('Mosaic', dict(img_scale=(200, 200)), 'polygon'),
    ('Mosaic9', dict(img_scale=(200, 160)), None),
    ('Mosaic9', dict(img_scale=(160, 160), bbox_clip_border=False), None),
    ('YOLOv5MixUp', {}, 'polygon'),
    ('YOLOXMixUp', dict(img_scale=(200, 160)), None),
    ('YOLOXMixUp', dict(img_scale=(200, 160), ratio_range=(1.2, 2), bbox_clip_border=False), None),
]


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize(('name', 'arguments', 'masks'), MIXING)
def test_mixing_twins(name, arguments, masks, share):
    first, partner = loaded(1, (160, 200), masks), loaded(2, (160, 200) if 'v5' in name else (100, 80), masks)
    arguments, twin = dict(arguments, use_cached=True), TWINS.get(name, name)
    theirs = stock(name, arguments, first, share, partner)
    assert_same_results(fused([partner, first], step(twin, **arguments), rng=Fixed(share)), theirs)
    assert_twins(
        *on_batch(twin, arguments, [first, partner], Fixed(share)), dict(theirs, img_shape=theirs['img_shape'][:2])
    )


def test_mosaic9_with_nine_shapes():
    parts = [loaded(seed, size) for seed, size in enumerate([(40, 64), (64, 32), (64, 48), (24, 64), (64, 64)] * 2)][:9]
    picks = iter(range(1, 9))
    with Fixed(0.4).patched():
        theirs = build('Mosaic9', dict(img_scale=(64, 64))).mix_img_transform(
            copy.deepcopy(dict(parts[0], mix_results=parts[1:]))
        )
    mixing = Fused([step('YOLOMosaic9', img_scale=(64, 64), pre_transform=[dict], partners='dataset')])
    rng = mock.Mock(wraps=Fixed(0.4), integers=lambda count: next(picks))
    with mock.patch('mmbatch.transforms._fused._generator', return_value=rng):
        mine = mixing(dict(parts[0], dataset=mock.MagicMock(get_data_info=parts.__getitem__)))
    assert_same(mine['img'], theirs['img'])
    assert_same(mine['gt_bboxes'], theirs['gt_bboxes'][theirs['gt_bboxes'].areas > 0])


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize(
    ('name', 'arguments'),
    [
        ('RandomFlip', dict(prob=0.5)),
        ('Resize', dict(scale=(100, 100), keep_ratio=True)),
        ('RandomAffine', dict(border=(-20, -20))),
        ('FilterAnnotations', dict(by_keypoints=True, keep_empty=False)),
        ('Mosaic', dict(img_scale=(200, 160), use_cached=True)),
        ('YOLOXMixUp', dict(img_scale=(200, 160), ratio_range=(1, 1), use_cached=True)),
    ],
)
def test_keypoints(name, arguments, share):
    first, partner = (with_keypoints(loaded(seed, (160, 200))) for seed in (1, 2))
    theirs = stock(name, arguments, first, share, partner if 'use_cached' in arguments else None)
    assert_same_results(fused([partner, first], step(TWINS.get(name, name), **arguments), rng=Fixed(share)), theirs)


@pytest.mark.parametrize('overlap', [True, False])
def test_overlap_and_downsampled_masks(overlap):
    """They may be drawn after the fused steps, as in mmyolo's recipes, or before them."""
    draw, flip = build('Polygon2Mask', dict(mask_overlap=overlap)), Fused([step('RandomFlip', prob=1.0)])
    results = loaded(1, (128, 192), 'polygon')
    key = 'gt_panoptic_seg' if overlap else 'gt_masks'
    plain, before, after = draw(copy.deepcopy(results)), flip(draw(copy.deepcopy(results))), draw(flip(results))
    assert_same(before[key], plain[key].flip(-1))
    assert after[key].shape == before[key].shape and ((after[key] > 0) != (before[key] > 0)).float().mean() < 0.03


def test_a_polygon_that_is_cut_in_two_can_still_be_drawn():
    results = loaded(1, (64, 64), 'polygon')
    results['gt_masks'].masks[0] = [
        np.array([4, 4, 60, 4, 60, 60, 4, 60, 4, 50, 50, 50, 50, 20, 20, 20, 20, 12, 4, 12.0])
    ]
    results['gt_bboxes'].tensor[0] = torch.tensor([4, 4, 60, 60])
    results = fused([results], step('RandomCrop', crop_size=(32, 64)), rng=Fixed(0))
    mask = build('Polygon2Mask', dict(downsample_ratio=1, mask_overlap=False))(results)['gt_masks'][0]
    assert mask[[8, 30, 55], 25].tolist() == [1, 0, 1]


def test_partners_from_the_whole_dataset_go_through_the_pre_transform():
    inner = step('Fused', transforms=[step('Resize', scale=(16, 16))])
    mixup = step('YOLOv5MixUp', pre_transform=[inner], partners='dataset')
    mixing, dataset = Fused([step('Resize', scale=(16, 16)), mixup]), Numbered()
    np.random.seed(0)
    results = [mixing(dict(dataset[0], dataset=dataset)) for _ in range(20)]
    assert len({each['gt_bboxes_labels'][-1] for each in results}) > 6 and results[0]['dataset'] is dataset


@pytest.mark.parametrize('name', ['YOLOMosaic', 'YOLOMosaic9', 'YOLOv5MixUp', 'YOLOXMixUp'])
def test_each_object_keeps_its_synonyms_and_each_class_is_listed_once(name):
    texts = [[['dog', 'puppy'], ['cat'], ['dog', 'puppy']], [['cat'], ['car', 'auto'], ['dog', 'puppy']]]
    mixing = Fused([step(name, **{} if 'v5' in name else dict(img_scale=(32, 24)))])
    np.random.seed(0)
    for index in (0, 1, 0, 1):
        labels = np.arange(8) % 3
        names = np.array([texts[index][label][0] for label in labels])
        results = mixing(
            dict(loaded(index, (24, 32)), texts=texts[index], gt_bboxes_labels=labels, gt_instances_ids=names)
        )
        assert [results['texts'][label][0] for label in results['gt_bboxes_labels']] == list(
            results['gt_instances_ids']
        )
    assert sorted(results['texts']) == [('car', 'auto'), ('cat',), ('dog', 'puppy')]


@pytest.mark.parametrize(
    ('name', 'arguments'),
    [
        ('YOLOv5HSVRandomAug', dict(hue_delta=0.2)),
        ('YOLOv5RandomAffine', dict(max_shear_degree=9)),
        ('Mosaic', dict(img_scale=(64, 64), use_cached=True)),
        ('Mosaic9', dict(img_scale=(64, 64), use_cached=True)),
        ('YOLOv5MixUp', dict(use_cached=True, alpha=2, beta=8, prob=0.7)),
        ('YOLOXMixUp', dict(img_scale=(96, 64), use_cached=True)),
    ],
)
def test_the_draws_have_mmyolos_distribution(name, arguments):
    np.random.seed(0)
    samples = [loaded(seed % 5, (64, 96)) for seed in range(220)]

    def features(transform):
        for results in map(transform, copy.deepcopy(samples)):
            boxes, image = results['gt_bboxes'][results['gt_bboxes'].areas > 0], results['img']
            yield len(boxes), round(float(boxes.areas.sum()) ** 0.5), *np.round(np.ravel(cv2.meanStdDev(image)) / 4)

    sides = build(name, arguments), Fused([step(TWINS.get(name, name), **arguments)])
    assert ks_pvalues(*(list(features(side))[20:] for side in sides)).min() > 1e-3
