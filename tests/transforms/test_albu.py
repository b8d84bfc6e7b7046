"""The twin of mmdet's Albu, against its original."""

import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import Albu
from mmdet.structures.bbox import HorizontalBoxes

from mmbatch import Fused
from tests.config.configs import FLIP, RESIZE, coco, config, fuse, outline
from tests.helpers import make_item, step, transform

BOXES = dict(type='BboxParams', format='pascal_voc', label_fields=['gt_bboxes_labels'])
CERTAIN = [dict(type='Blur', blur_limit=(3, 3), p=1), dict(type='ToGray', p=1), dict(type='InvertImg', p=0)]


def results():
    image = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)
    return dict(img=image, gt_bboxes=HorizontalBoxes([[4.0, 8, 20, 24]]), gt_bboxes_labels=np.array([2]))


def test_it_gives_what_its_original_gives_in_both_places():
    pytest.importorskip('albumentations')
    ours, theirs = Fused([step('Albu', transforms=CERTAIN)])(results()), Albu(CERTAIN, BOXES)(results())
    np.testing.assert_array_equal(ours['img'], theirs['img'])
    torch.testing.assert_close(ours['gt_bboxes'].tensor, theirs['gt_bboxes'].tensor)
    item = make_item((32, 48), image=torch.from_numpy(results()['img']).permute(2, 0, 1))
    images, _ = transform([item], step('Albu', transforms=CERTAIN))
    np.testing.assert_array_equal(images[0].permute(1, 2, 0), theirs['img'])


def test_each_transform_has_its_own_probability():
    pytest.importorskip('albumentations')
    np.random.seed(0)
    fused = Fused([step('Albu', transforms=[dict(type='InvertImg', p=0.25)] * 2)])
    inverted = [not np.array_equal(fused(results())['img'], results()['img']) for _ in range(400)]
    assert np.mean(inverted) == pytest.approx(2 * 0.25 * 0.75, abs=0.07)


@pytest.mark.parametrize(
    ('changes', 'said'),
    [
        ({}, 'fused Albu'),
        (dict(transforms=[dict(type='HorizontalFlip')]), 'HorizontalFlip may change more'),
        (dict(transforms=[dict(type='ToFloat')]), 'ToFloat may change more'),
        (dict(transforms=[dict(type='OneOf', transforms=CERTAIN)]), 'OneOf may change more'),
        (dict(bbox_params=dict(BOXES, min_area=4)), 'it drops boxes'),
    ],
)
def test_only_an_albu_that_changes_nothing_but_pixels_is_fused(changes, said):
    pytest.importorskip('albumentations')
    cfg = config(coco(RESIZE, {'type': 'Albu', 'transforms': CERTAIN, 'bbox_params': BOXES, **changes}, FLIP))
    assert said in fuse(cfg)
    assert len(outline(cfg.train_dataloader.dataset.pipeline)) == (3 if changes else 1)


def test_without_albumentations_it_stays(monkeypatch):
    monkeypatch.setattr('mmbatch.transforms._pixel.find_spec', lambda name: None)
    cfg = config(coco(RESIZE, dict(type='Albu', transforms=CERTAIN), FLIP))
    assert 'albumentations is not installed' in fuse(cfg)
    assert outline(cfg.train_dataloader.dataset.pipeline) == [['Resize'], 'Albu', ['RandomFlip']]
