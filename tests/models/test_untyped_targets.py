"""Targets as torchvision's datasets give them: labels as plain tensors, and no fields where there are no objects."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from mmbatch import BatchTransforms, Labels, typed_collate
from mmbatch._utils import zip_strict

torchvision = pytest.importorskip('torchvision')
tv = pytest.importorskip('torchvision.tv_tensors')
v2 = pytest.importorskip('torchvision.transforms.v2')

MOSAIC = dict(type='Mosaic', img_scale=(32, 32), center_ratio_range=(1, 1), pad_val=0)


def sample(value, count=1, **fields):
    """An image of one brightness."""
    boxes = tv.BoundingBoxes(torch.tensor([[8.0, 8, 24, 24]]).repeat(count, 1), format='XYXY', canvas_size=(32, 32))
    return tv.Image(torch.full((3, 32, 32), value, dtype=torch.uint8)), dict(boxes=boxes, **fields)


def brightness(images, targets):
    """For each image, that at the centre of each of its boxes."""
    centres = [boxes.view(-1, 2, 2).mean(1).long().tolist() for boxes in targets['boxes']]
    return [[int(image[0, y, x]) for x, y in points] for image, points in zip_strict(images, centres)]


@pytest.mark.parametrize('counts', [(1, 1, 1, 1), (2, 0, 1, 3)])
@pytest.mark.parametrize(
    ('name', 'container'), [('labels', torch.tensor), ('labels', list), ('area', np.array), ('tracks', torch.tensor)]
)
def test_plain_values_follow_their_boxes(name, container, counts):
    samples = [sample(10 + i, count, **{name: container([10 + i] * count)}) for i, count in enumerate(counts)]
    images, targets = BatchTransforms([MOSAIC])(*typed_collate(samples))
    assert sum(map(len, targets['boxes'])) > sum(counts)
    assert [rows.tolist() for rows in targets[name]] == brightness(images, targets)


def test_equally_many_plain_labels_are_stacked():
    batch = typed_collate([sample(10, labels=torch.tensor([label])) for label in (3, 4)])
    for _, targets in (batch, BatchTransforms([dict(type='RandomFlip', prob=1.0)])(*batch)):
        assert torch.equal(targets['labels'], torch.tensor([[3], [4]]))


def test_a_list_of_plain_tensors_follows_and_stays_one():
    images, targets = typed_collate([sample(10, 2), sample(11, 1)])
    images, targets = BatchTransforms([MOSAIC])(images, dict(targets, ids=[torch.tensor([10, 10]), torch.tensor([11])]))
    assert [type(rows) for rows in targets['ids']] == [torch.Tensor] * 2
    assert [rows.tolist() for rows in targets['ids']] == brightness(images, targets)


def test_values_of_the_whole_image_stay_when_their_length_matches_by_chance():
    module = BatchTransforms([MOSAIC], fixed_fields=['scale'])
    fields = dict(orig_size=torch.tensor([32, 32]), scale=torch.tensor([1, 2]), input=torch.tensor([3, 4]))
    module(*typed_collate([sample(10, 1, **fields)] * 2))
    _, targets = module(*typed_collate([sample(10, 2, **fields)] * 2))
    assert {name: targets[name].tolist() for name in fields} == {name: [v.tolist()] * 2 for name, v in fields.items()}


def test_only_a_sample_without_instances_may_lack_a_field():
    with pytest.raises(ValueError, match=r"\['labels'\] is in sample 0, but not in sample 1"):
        typed_collate([sample(1, labels=Labels([1])), sample(2)])


@pytest.fixture
def coco(tmp_path):
    """Images 0 and 3 have objects."""
    images = [dict(id=i, file_name=f'{i}.png', height=32, width=32) for i in range(6)]
    for image in images:
        Image.new('RGB', (32, 32), (10 + image['id'],) * 3).save(tmp_path / image['file_name'])
    shape = dict(bbox=[8, 8, 16, 16], segmentation=[[8, 8, 24, 8, 24, 24, 8, 24]], area=256.0, iscrowd=0)
    objects = [dict(id=n, image_id=i, category_id=10 + i, **shape) for n, i in enumerate([0, 0, 3])]
    (tmp_path / 'a.json').write_text(json.dumps(dict(images=images, annotations=objects)))
    dataset = torchvision.datasets.CocoDetection(tmp_path, tmp_path / 'a.json', transforms=v2.ToImage())
    keys = ['image_id', 'boxes', 'labels', 'masks', 'area', 'iscrowd']
    return torchvision.datasets.wrap_dataset_for_transforms_v2(dataset, target_keys=keys)


def test_torchvisions_coco_detection_needs_no_adapter(coco):
    batches = list(DataLoader(coco, 2, num_workers=1, collate_fn=typed_collate))
    assert [rows.tolist() for rows in batches[1][1]['labels']] == [[], [13]]
    assert list(batches[2][1]) == ['image_id']

    module = BatchTransforms([dict(MOSAIC, type='CachedMosaic', max_cached_images=8, random_pop=False)])
    for index, batch in enumerate(batches * 2):
        images, targets = module(*batch)
        assert targets['image_id'].tolist() == [index % 3 * 2, index % 3 * 2 + 1]
        assert [rows.tolist() for rows in targets['labels']] == brightness(images, targets)
        for name in ('masks', 'area', 'iscrowd'):
            assert torch.equal(targets[name].offsets, targets['boxes'].offsets)
        # Also in the batch that came without a single object, each of whose partners brings its boxes.
        corners = images.data[:, 0, 16::32, 16::32].flatten().tolist()
        assert len(targets['boxes'].data) == 2 * corners.count(10) + corners.count(13)
    assert len(targets['boxes'].data)
