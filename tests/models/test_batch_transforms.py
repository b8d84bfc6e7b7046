import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch import BatchTransforms, Labels, PaddedImages, padded_collate, typed_collate
from mmbatch._utils import zip_strict
from mmbatch.transforms import RandomFlip
from tests.versions import SIXTEEN_BIT

tv = pytest.importorskip('torchvision.tv_tensors')
masks_to_boxes = pytest.importorskip('torchvision.ops').masks_to_boxes
F = pytest.importorskip('torchvision.transforms.v2.functional')

NEW_TYPES = hasattr(tv, 'KeyPoints')  # torchvision 0.23 brought them, and rotated boxes.
FLIP = dict(type='RandomFlip', prob=1.0)
RESIZE = dict(type='Resize', scale=(128, 120), keep_ratio=False)


def sample(count, size=(48, 64), format='XYXY'):
    """Instance ``i`` is a rectangle of brightness ``50 * (i + 1)``, with a keypoint at its centre."""
    corners = torch.tensor([[4.0 + 18 * i, 8 + 4 * i, 18 + 18 * i, 30] for i in range(count)]).view(-1, 4)
    masks = torch.zeros(count, *size, dtype=torch.bool)
    for mask, (left, top, right, bottom) in zip_strict(masks, corners.int()):
        mask[top:bottom, left:right] = True
    classes = (masks * torch.arange(1, count + 1).view(-1, 1, 1)).sum(0)
    boxes = tv.BoundingBoxes(corners, format='XYXY', canvas_size=size)
    return tv.Image((classes * 50).byte().expand(3, -1, -1)), dict(
        boxes=F.convert_bounding_box_format(boxes, new_format=tv.BoundingBoxFormat[format]),
        masks=tv.Mask(masks),
        **dict(centres=tv.KeyPoints(corners.view(-1, 2, 2).mean(1), canvas_size=size)) if NEW_TYPES else {},
        classes=Labels(torch.arange(1, count + 1)),
        stuff=tv.Mask(classes),
        weather=Labels(7),
        name=f'{count}.jpg',
    )


def assert_same(actual, expected):
    assert (type(actual), vars(actual)) == (type(expected), vars(expected))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize('format', ['XYXY', 'XYWH', 'CXCYWH'])
def test_a_flip_equals_torchvisions(format):
    samples = [sample(count, format=format) for count in (2, 0, 3)]
    batch = typed_collate(samples)
    images, targets = BatchTransforms([RandomFlip(prob=1.0)])(*batch)
    for index, (image, target) in enumerate(samples):
        assert_same(images[index], F.horizontal_flip(image))
        assert_same(batch[1]['boxes'][index], target['boxes'])
        for name in ('boxes', 'masks', 'stuff'):
            assert_same(targets[name][index], F.horizontal_flip(target[name]))
        for name in ('classes', 'weather'):
            assert_same(targets[name][index], target[name])
    if NEW_TYPES:
        assert targets['centres'][0].tolist() == [[53, 19], [35, 21]]
    assert targets['name'] == ['2.jpg', '0.jpg', '3.jpg']


@pytest.mark.skipif(not NEW_TYPES, reason='needs torchvision 0.23')
@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 999), renderer=st.sampled_from(['cpu', 'torch']))
def test_everything_follows_through_a_mosaic_and_a_rotation(seed, renderer):
    torch.manual_seed(seed)
    recipe = [
        dict(type='Mosaic', img_scale=(64, 48), pad_val=0),
        dict(type='RandomAffine', max_rotate_degree=20, scaling_ratio_range=(1, 1.5), border_val=(0, 0, 0)),
        FLIP,
    ]
    images, targets = BatchTransforms(recipe, renderer=renderer)(*typed_collate([sample(n) for n in (3, 0, 2, 1)]))
    assert len(targets['boxes'].data)
    for index, image in enumerate(images):
        boxes, masks, centres, classes, stuff = (field[index] for field in list(targets.values())[:5])
        assert boxes.canvas_size == centres.canvas_size == masks.shape[1:] == stuff.shape == image.shape[1:]
        torch.testing.assert_close(boxes.as_subclass(torch.Tensor), masks_to_boxes(masks), rtol=0, atol=1)
        for mask, (x, y), label in zip_strict(masks, centres.tolist(), classes.tolist()):
            if mask.sum() > 300:
                assert (image[0][mask].median(), stuff[mask].median()) == (50 * label, label)
                assert not (0 < x < 128 and 0 < y < 96) or mask[int(y), int(x)]


@pytest.mark.skipif(not NEW_TYPES, reason='needs torchvision 0.23')
@pytest.mark.parametrize('format', ['CXCYWHR', 'XYWHR', 'XYXYXYXY'])
def test_a_rotated_box_stays_on_its_object(format):
    def corners(boxes):
        return F.convert_bounding_box_format(boxes, new_format='XYXYXYXY').view(4, 2)

    image = tv.Image(torch.zeros(1, 96, 96))
    box = tv.BoundingBoxes([[50.0, 48, 20, 8, 30]], format='CXCYWHR', canvas_size=(96, 96))
    target = dict(
        boxes=F.convert_bounding_box_format(box, new_format=format),
        corners=tv.KeyPoints(corners(box)[None], canvas_size=(96, 96)),
    )
    torch.manual_seed(0)
    recipe = [dict(type='RandomAffine', max_rotate_degree=20, scaling_ratio_range=(0.7, 1), max_shear_degree=0), FLIP]
    _, targets = BatchTransforms(recipe, flip_indices=range(4))(*typed_collate([(image, target)] * 3))
    for boxes, points in zip_strict(targets['boxes'], targets['corners']):
        assert boxes.format.name == format
        through_centre_format = F.convert_bounding_box_format(boxes, new_format='CXCYWHR')
        assert (corners(through_centre_format)[:, None] - points[0]).norm(dim=2).amin(0).max() < 1e-2


def test_evaluation_skips_random_transforms_and_still_moves_the_targets():
    module = copy.deepcopy(BatchTransforms([FLIP, RESIZE], mean=[50] * 3, std=[25] * 3)).eval()
    images, targets = module(*typed_collate([sample(1)]))
    assert (targets['boxes'].data.tolist(), targets['boxes'].canvas_size) == ([[8, 20, 36, 75]], (120, 128))
    torch.testing.assert_close(images.data[0, 0, 40, [0, 20]], torch.tensor([-2.0, 0]))
    assert not module.state_dict()


def test_ragged_images_come_from_padded_collate():
    images, targets = padded_collate([sample(1, (40, 50)), sample(2, (50, 40))], block_size=64)
    images, targets = BatchTransforms([FLIP, dict(type='PadToBlock', block_size=8)])(images, typed_collate(targets))
    assert [image.shape for image in images.to_samples()] == [(3, 40, 50), (3, 50, 40)]
    assert (images.tensors.shape, targets['masks'].data.shape) == ((2, 3, 56, 56), (3, 56, 56))
    assert targets['boxes'].data[:, 0].tolist() == [32, 22, 4]
    assert torch.equal(targets['masks'][1].any(0), images.tensors[1, 0] > 0)


def test_mmdets_types():
    from mmdet.structures.bbox import HorizontalBoxes
    from mmdet.structures.mask import BitmapMasks, PolygonMasks

    image, target = sample(1)
    outline = PolygonMasks([[np.array([4.0, 8, 18, 8, 18, 30, 4, 30])]], 48, 64)
    for masks in (outline, BitmapMasks(target['masks'].numpy(), 48, 64)):
        batch = typed_collate([(image, dict(boxes=HorizontalBoxes(torch.tensor([[4.0, 8, 18, 30]])), masks=masks))])
        _, targets = BatchTransforms([FLIP])(*batch)
        assert (targets['boxes'].kind, targets['boxes'].data.tolist()) == (HorizontalBoxes, [[46, 8, 60, 30]])
        assert np.array_equal(targets['masks'][0].to_ndarray(), masks.flip().to_ndarray())


def test_a_stage_follows_the_epoch_and_sixteen_bit_images_keep_their_values():
    images = typed_collate([tv.Image(torch.tensor([[0, 256, 40000, 65535]], dtype=SIXTEEN_BIT))])
    module = BatchTransforms([dict(type='Stage', transforms=[FLIP], begin=1, end=2)])
    for module.epoch, expected in enumerate([[0, 256, 40000, 65535], [65535, 40000, 256, 0], [0, 256, 40000, 65535]]):
        assert module(images).data.flatten().tolist() == expected


@pytest.mark.parametrize(
    ('extra', 'message'),
    [
        (dict(classes=Labels([1, 2])), "sample 0 has .*'boxes': 1.*'classes': 2"),
        (dict(boxes=sample(1, (64, 48))[1]['boxes']), r"targets\['boxes'\] of sample 0 has canvas_size \(64, 48\)"),
        (dict(masks=tv.Mask(torch.ones(1, 64, 48))), 'sample 0 has .*masks of 64x48'),
        (dict(crowd=sample(1)[1]['boxes']), r"\['boxes'\] and targets\['crowd'\]"),
        (dict(depth=sample(1)[0]), r"targets\['depth'\] holds Image"),
        (dict(inner=dict(boxes=sample(1)[1]['boxes'])), r"targets\['inner'\] has typed batches inside"),
        (dict(proposals=torch.ones(9, 4)), "'proposals', which looks like coordinates"),
    ],
)
def test_targets_that_would_end_up_wrong_are_refused(extra, message):
    image, target = sample(1)
    with pytest.raises((TypeError, ValueError), match=message):
        BatchTransforms([FLIP])(*typed_collate([(image, {**target, **extra})]))


def test_wrong_arguments():
    module, (images, targets) = BatchTransforms([FLIP]), typed_collate([sample(1), sample(2)])
    for arguments, message in [
        ((images.data,), 'but got a Tensor'),
        ((images[:0],), 'no images'),
        ((images[:1], targets), '2 samples, but there are 1 images'),
        ((images, [{}, {}]), r'typed_collate\(targets\)'),
        ((PaddedImages(images.data, images.data[:, 0] == 0),), 'only below and to the right'),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            module(*arguments)


def test_a_list_of_plain_boxes_is_refused():
    images, _ = typed_collate([sample(1), sample(2)])
    with pytest.raises(ValueError, match="'boxes', which looks like coordinates"):
        BatchTransforms([FLIP])(images, dict(boxes=[torch.ones(1, 4), torch.ones(2, 4)]))
