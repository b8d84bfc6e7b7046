"""``SampleTransforms`` and ``BatchTransforms`` keep to the range of their images, and read targets alike."""

from pathlib import Path

import numpy as np
import pytest
import torch

from mmbatch import BatchPreprocessor, BatchTransforms, Labels, SampleTransforms, typed_collate
from tests.helpers import step
from tests.manual import ROOT, examples

tv = pytest.importorskip('torchvision.tv_tensors')

FLIP = step('RandomFlip', prob=1.0)
LETTERBOX = step('Letterbox', size=64)
IMAGENET = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
PHOTO = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (3, 32, 64), np.uint8))


def by_sample(transforms, **arguments):
    return SampleTransforms(transforms, **arguments)


def by_batch(transforms, **arguments):
    """``BatchTransforms``, called with one sample."""
    module = BatchTransforms(transforms, **arguments)

    def call(image, target=None):
        images, targets = module(*typed_collate([(tv.Image(image), target or {})]))
        image = images[0].as_subclass(torch.Tensor)
        return image if target is None else (image, {name: values[0] for name, values in targets.items()})

    return call


in_both_loops = pytest.mark.parametrize('make', [by_sample, by_batch])


@in_both_loops
def test_bytes_take_a_mean_and_std_that_are_out_of_one(make):
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in IMAGENET.values())
    torch.testing.assert_close(make([], **IMAGENET)(PHOTO), (PHOTO / 255 - mean) / std)
    torch.testing.assert_close(make([], **IMAGENET)(PHOTO / 255), (PHOTO / 255 - mean) / std)
    assert torch.equal(make([], mean=[0] * 3, std=[1] * 3)(PHOTO), PHOTO.float())


@in_both_loops
@pytest.mark.parametrize(
    ('image', 'arguments'), [(PHOTO.float(), IMAGENET), (PHOTO / 255, dict(mean=[123.7] * 3, std=[58.4] * 3))]
)
def test_floats_refuse_a_mean_and_std_of_another_range(make, image, arguments):
    with pytest.raises(ValueError, match=r'another range.*uint8'):
        make([], **arguments)(image)


@in_both_loops
@pytest.mark.parametrize(
    'transform',
    [
        LETTERBOX,
        step('CachedMosaic', img_scale=(64, 64), center_ratio_range=(1, 1)),
        step('RandomAffine', scaling_ratio_range=(0.3, 0.3)),
    ],
    ids=lambda transform: transform['type'],
)
def test_the_default_grey_is_in_the_range_of_the_image(make, transform):
    for image, grey in [(PHOTO / 255, 114 / 255), (PHOTO / 64 - 2, 114 / 255), (PHOTO.float(), 114), (PHOTO, 114)]:
        assert make([transform])(image)[:, -1, -1].tolist() == pytest.approx([grey] * 3)


@in_both_loops
def test_a_fill_of_your_own_stays_and_a_black_image_does_not_change_the_range(make):
    assert make([dict(LETTERBOX, pad_val=0.25)])(PHOTO / 255)[0, -1, -1] == 0.25
    module = make([LETTERBOX])
    module(PHOTO.float())
    assert module(PHOTO * 0.0)[0, -1, -1] == 114


@in_both_loops
@pytest.mark.parametrize('name', ['PhotoMetricDistortion', 'PPYOLOERandomDistort'])
def test_a_brightness_out_of_255_is_refused_for_floats_out_of_one(make, name):
    with pytest.raises(ValueError, match=r'brightness.*Divide it by 255'):
        make([step(name)])(PHOTO / 255)


@in_both_loops
@pytest.mark.parametrize('channels', [1, 3, 4])
def test_a_float_image_of_one_pixel(make, channels):
    image = torch.linspace(0.1, 0.9, channels).view(channels, 1, 1)
    assert torch.equal(make([FLIP])(image), image)


@pytest.mark.parametrize('channels_last', [False, True])
@pytest.mark.parametrize('sizes', [[(1, 1)], [(1, 1), (4, 1), (1, 4)]])
def test_the_preprocessor_takes_images_of_one_pixel(sizes, channels_last):
    images = [PHOTO[:, :height, :width] for height, width in sizes]
    inputs = BatchPreprocessor(channels_last=channels_last)(dict(inputs=images))['inputs']
    for padded, image in zip(inputs, images):
        assert torch.equal(padded[:, : image.shape[1], : image.shape[2]], image.float())


def boxes(count):
    return tv.BoundingBoxes(torch.tensor([[4.0, 6, 20, 18]]).repeat(count, 1), format='XYXY', canvas_size=(32, 64))


@in_both_loops
def test_both_loops_read_fields_by_the_same_rules(make):
    with pytest.raises(ValueError, match="'boxes': 2, 'labels': 1"):
        make([FLIP])(PHOTO, dict(boxes=boxes(2), labels=torch.tensor([1])))
    with pytest.raises(ValueError, match="'bbox', which looks like coordinates"):
        make([FLIP])(PHOTO, dict(bbox=torch.ones(4)))

    module = make([FLIP])
    module(PHOTO, dict(boxes=boxes(2), tracks=torch.tensor([1, 2])))
    with pytest.raises(ValueError, match="'boxes': 1, 'tracks': 2"):
        module(PHOTO, dict(boxes=boxes(1), tracks=torch.tensor([1, 2])))

    _, target = make([FLIP], fixed_fields=['tags'])(PHOTO, dict(boxes=boxes(1), tags=Labels([5, 6])))
    assert target['tags'].tolist() == [5, 6]


CROP = step('RandomCrop', crop_size=(32, 32), allow_negative_crop=True)


@pytest.mark.parametrize('container', [list, np.array, lambda names: [Path(name) for name in names]])
def test_labels_that_are_no_numbers_follow_their_boxes(container):
    """A box is as high as its name is long. One lies in each corner, so most crops lose one."""
    rows = torch.tensor([[0.0, 0, 4, 3], [60, 0, 64, 5]])
    target = dict(boxes=tv.BoundingBoxes(rows, format='XYXY', canvas_size=(32, 64)), labels=container(['cat', 'horse']))
    background = dict(boxes=boxes(0), labels=container([]))
    torch.manual_seed(0)
    for transform in (CROP, step('CachedMosaic', img_scale=(64, 32), center_ratio_range=(1, 1))):
        module = SampleTransforms([transform])
        for given in [background, target] * 8:
            _, moved = module(PHOTO, given)
            assert type(moved['labels']) is type(given['labels'])
            heights = moved['boxes'][:, 3] - moved['boxes'][:, 1]
            assert [len(str(name)) for name in moved['labels']] == heights.tolist()


@in_both_loops
def test_labels_follow_keypoints_that_have_no_boxes(make):
    if not hasattr(tv, 'KeyPoints'):
        pytest.skip('needs torchvision 0.23')
    target = dict(points=tv.KeyPoints(torch.full((2, 3, 2), 9.0), canvas_size=(32, 64)), labels=torch.tensor([5, 6]))
    _, moved = make([step('CachedMosaic', img_scale=(64, 32), center_ratio_range=(1, 1))])(PHOTO, target)
    assert len(moved['points']) == 8
    assert moved['labels'].tolist() == [5, 6] * 4


def test_the_manuals_mosaic_is_mostly_image():
    dataset, example = examples(ROOT / 'docs/pytorch.md')[:2]
    names = {}
    exec(dataset + example[: example.index('image, target = ')], names)
    torch.manual_seed(0)
    images = [names['augment'](torch.zeros_like(image)) for image, _ in names['ragged'] * 10]
    assert (torch.stack(images) > 57).float().mean() < 0.2


def test_dark_integers_are_not_taken_for_floats_out_of_one():
    padded = by_sample([LETTERBOX])(torch.ones(3, 32, 64, dtype=torch.int16))
    assert padded.max() == 114
