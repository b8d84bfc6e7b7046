import copy
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData
from PIL import Image
from torch.utils.data import DataLoader

from mmbatch import BatchTransforms, Labels, SampleTransforms, padded_collate, typed_collate
from tests.helpers import assert_same
from tests.manual import ROOT, examples
from tests.transforms.painted import IN_A_PIPELINE, SEEDS, SIZES, SLANTED, check, painted

tv = pytest.importorskip('torchvision.tv_tensors')
v2 = pytest.importorskip('torchvision.transforms.v2')

FLIP = dict(type='RandomFlip', prob=1.0)
RESIZE = dict(type='Resize', scale=(64, 48))
MOSAIC = dict(type='CachedMosaic', img_scale=(32, 24), center_ratio_range=(1, 1), pad_val=0)
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


def boxes(count=1, format='XYXY', size=(24, 32)):
    return tv.BoundingBoxes(torch.tensor([[4.0, 6, 20, 18]]).repeat(count, 1), format=format, canvas_size=size)


def flat(value):
    return torch.full((3, 24, 32), value, dtype=torch.uint8)


class Repeated:
    def __init__(self, transforms):
        self.transforms = transforms

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transforms(flat(1), dict(boxes=boxes()))


@pytest.mark.skipif(not hasattr(tv, 'KeyPoints'), reason='needs torchvision 0.23')
@settings(max_examples=60)
@given(st.lists(st.sampled_from(IN_A_PIPELINE), min_size=1, max_size=4), st.integers(0, 4), SIZES, SEEDS, st.booleans())
def test_any_chain_in_one_step_or_two(chain, cut, sizes, seed, polygons):
    torch.manual_seed(seed)
    turns = [index for index, each in enumerate(chain) if each in SLANTED or 'v5RandomAffine' in each['type']]
    cut = min([cut, *turns])
    steps = v2.Compose([SampleTransforms(part, flip_indices=[1, 0, 3, 2]) for part in (chain[:cut], chain[cut:])])
    for item in painted(sizes, seed, 'polygon' if polygons else 'tensor'):
        truth = item['data_samples'].gt_instances
        size = tuple(item['inputs'].shape[1:])
        target = dict(
            boxes=tv.BoundingBoxes(truth.bboxes.tensor, format='XYXY', canvas_size=size),
            masks=truth.masks if polygons else tv.Mask(truth.masks),
            points=tv.KeyPoints(truth.keypoints, canvas_size=size),
            keypoints_visible=Labels(truth.keypoints_visible),
            labels=truth.labels,
        )
        image, target = steps(item['inputs'], target)
        assert target['boxes'].canvas_size == image.shape[1:]
        truth = InstanceData(
            bboxes=target['boxes'],
            masks=target['masks'] if polygons else BitmapMasks(target['masks'].numpy(), *image.shape[1:]),
            keypoints=target['points'],
            keypoints_visible=target['keypoints_visible'],
            labels=target['labels'],
        )
        check(image[None], [mock.Mock(gt_instances=truth)])


@pytest.mark.parametrize('format', ['XYXY', 'XYWH', 'CXCYWH'])
def test_it_gives_what_batch_transforms_gives_and_edits_nothing(format):
    image = tv.Image(PIXELS.transpose(2, 0, 1).copy())
    target = dict(boxes=boxes(2, format), masks=tv.Mask(image[:2] > 99), stuff=tv.Mask(image[2]), ids=Labels([3, 4]))
    before = copy.deepcopy((image, target))
    images, targets = BatchTransforms([RESIZE, FLIP])(*typed_collate([(image, target)]))
    new_image, new_target = SampleTransforms([RESIZE, FLIP])(image, target)
    assert_same(new_target, {name: batch[0] for name, batch in targets.items()})
    assert vars(new_target['boxes']) == vars(targets['boxes'][0])
    torch.testing.assert_close(new_image, images[0], rtol=0, atol=1)
    assert_same((image, target), before)


@pytest.mark.parametrize(
    'image',
    [
        Image.fromarray(PIXELS),
        Image.fromarray(PIXELS[..., 0]),
        PIXELS,
        PIXELS[..., 0],
        PIXELS[..., :1].astype(np.uint16) * 200,
        PIXELS / 256,
        torch.from_numpy(PIXELS).permute(2, 0, 1),
        tv.Image(PIXELS.transpose(2, 0, 1).astype(np.float32)),
    ],
    ids=lambda image: type(image).__name__,
)
def test_an_image_comes_back_as_it_came(image):
    flipped = SampleTransforms([FLIP])(image)
    assert type(flipped) is type(image)
    expected = np.flip(np.asarray(image), 2 if isinstance(image, torch.Tensor) else 1)
    assert_same(np.asarray(flipped), expected)


def test_mean_and_std_give_a_tensor_and_evaluation_draws_nothing():
    module = pickle.loads(pickle.dumps(SampleTransforms([FLIP], mean=[1, 2, 3], std=[2, 4, 8]))).eval()
    image, target = module((Image.fromarray(PIXELS), None))
    expected = (torch.from_numpy(PIXELS) - torch.tensor([1.0, 2, 3])) / torch.tensor([2, 4, 8])
    torch.testing.assert_close(image, expected.permute(2, 0, 1))
    assert target is None


def test_colours_beyond_the_range_are_clipped():
    brighter = dict(type='PPYOLOERandomDistort', brightness_cfg=dict(min=900, max=900, prob=1))
    assert np.asarray(SampleTransforms([brighter])(Image.new('RGB', (8, 8)))).min() == 255
    assert SampleTransforms([brighter])(flat(0)).min() == 255
    assert BatchTransforms([brighter])(typed_collate([tv.Image(flat(0))])).data.min() == 255


@pytest.mark.parametrize('container', [list, np.array, torch.tensor, Labels])
@pytest.mark.parametrize('background', [{}, dict(boxes=boxes(0), labels=[])])
def test_labels_follow_through_a_mosaic_also_into_an_image_without_objects(container, background):
    module = SampleTransforms([MOSAIC])
    for value in (10, 20, 30):
        own = background if value == 30 else dict(boxes=boxes(), labels=container([value]))
        image, target = module(flat(value), dict(own, image_id=value, orig_size=torch.tensor([24, 32])))
        centres = target['boxes'].view(-1, 2, 2).mean(1).long().tolist()
        assert len(centres) == (3 if value == 30 else 4)
        assert np.asarray(target['labels']).tolist() == [image[0, y, x] for x, y in centres]
        assert (target['image_id'], target['orig_size'].tolist()) == (value, [24, 32])


def test_mixup_brings_the_objects_of_an_earlier_image():
    module = SampleTransforms([dict(type='CachedMixUp', img_scale=(32, 24), ratio_range=(1, 1), flip_ratio=0)])
    module(flat(100), dict(boxes=HorizontalBoxes(boxes().data), labels=[1]))
    image, target = module(flat(200), dict(boxes=HorizontalBoxes(boxes().data), labels=[2]))
    assert (image.unique().tolist(), target['labels']) == ([150], [2, 1])


def test_draws_follow_the_seed_and_differ_between_workers_and_epochs():
    def two_epochs():
        torch.manual_seed(3)
        dataset = Repeated(SampleTransforms([dict(type='RandomAffine')]))
        loader = DataLoader(dataset, 2, num_workers=2, collate_fn=padded_collate)
        return [tuple(each['boxes'][0].tolist()) for _ in range(2) for _, targets in loader for each in targets]

    drawn = two_epochs()
    assert len(set(drawn)) == 8
    assert two_epochs() == drawn


@pytest.mark.parametrize(
    ('target', 'message'),
    [
        (dict(boxes=torch.ones(1, 4), image_id=7), r"\(7\) has the field 'boxes'.*BoundingBoxes\(boxes, format="),
        (dict(bbox=[1, 2, 3, 4]), "'bbox', which looks like coordinates"),
        (dict(bboxes=Labels(torch.ones(1, 4))), "format can't be told"),
        (dict(annotation=dict(object=[dict(bndbox=dict(xmin='1'))])), "'annotation', which looks like"),
        (dict(boxes=boxes(), corners=np.ones((1, 4, 2))), "'corners', which looks like"),
        (dict(depth=Image.new('L', (32, 24))), "'depth', which looks like"),
        (dict(inner=dict(boxes=boxes())), 'typed targets inside'),
        (dict(boxes=boxes(size=(32, 24))), r'canvas_size \(32, 24\)'),
        (dict(boxes=boxes(2), labels=[1]), "'boxes': 2, 'labels': 1"),
        (dict(boxes=tv.BoundingBoxes([[9, 9, 2, 2]], format='XYXY', canvas_size=(24, 32))), 'inverted'),
        ([dict(bbox=[1, 2, 3, 4])], 'wrap_dataset_for_transforms_v2'),
    ],
)
def test_targets_that_would_end_up_wrong_are_refused(target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SampleTransforms([FLIP])(flat(0), target)


def test_a_value_that_had_a_row_for_each_box_by_chance_is_an_error_unless_it_is_fixed():
    module = SampleTransforms([FLIP])
    module(flat(0), dict(boxes=boxes(2), scale=[1, 2]))
    with pytest.raises(ValueError, match=r"'scale': 2.*fixed_fields"):
        module(flat(0), dict(boxes=boxes(1), scale=[1, 2]))
    target = dict(boxes=boxes(2), scale=[1, 2], mask=torch.ones(24, 32))
    assert SampleTransforms([MOSAIC], fixed_fields=['scale', 'mask'])(flat(0), target)[1]['scale'] == [1, 2]


def test_wrong_arguments():
    with pytest.raises(ValueError, match=r'MultiScale needs the whole batch.*BatchTransforms'):
        SampleTransforms([dict(type='MultiScale', sizes=[32])])
    for image, message in [(Image.new('P', (4, 4)), 'mode P'), (torch.ones(1, 3, 4, 4), r'\(1, 3, 4, 4\)')]:
        with pytest.raises((TypeError, ValueError), match=message):
            SampleTransforms([FLIP])(image)


def test_the_manuals_example_needs_neither_mmdet_nor_mmcv():
    dataset, example = examples(ROOT / 'docs/pytorch.md')[:2]
    assert 'SampleTransforms' in example
    blocked = 'import sys; sys.modules.update(mmdet=None, mmcv=None)\n'
    subprocess.run([sys.executable, '-c', blocked + dataset + example], check=True, cwd=ROOT)
