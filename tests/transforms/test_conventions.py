"""What is true of every transform and every renderer."""

import importlib
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch

import mmbatch
from mmbatch import registry, transforms
from mmbatch.lazy.backends import Normalization, render
from mmbatch.lazy.plan import Projection, Region, SourceImage, Warped
from tests.helpers import make_item, step, transform

pytestmark = pytest.mark.portable


@pytest.mark.parametrize('name', transforms.__all__)
def test_it_lists_its_arguments(name):
    assert 'Args:' in getattr(transforms, name).__doc__


def test_its_repr_has_its_arguments():
    flip = "RandomFlip(prob=0.5, direction='horizontal', swap_seg_labels=None)"
    assert repr(mmbatch.RandomFlip(0.5)) == flip
    assert repr(mmbatch.RandomResize((8, 8), (1, 2), keep_ratio=True)).endswith('ratio_range=(1, 2), keep_ratio=True)')
    assert repr(mmbatch.Fused([step('RandomFlip', prob=0.5)])) == f'Fused(transforms=[{flip}])'


def test_what_a_config_spells_can_be_imported():
    importlib.import_module('mmbatch.datasets')
    for each in (registry.MODELS, registry.TRANSFORMS, registry.DATASETS, registry.RUNNERS):
        for name, value in each.module_dict.items():
            assert not value.__module__.startswith('mmbatch.') or getattr(mmbatch, name) is value


class Swirl(NamedTuple):
    layer: int = 0
    region: Region = Region(0, 0, 4, 4)


@pytest.mark.parametrize(('renderer', 'module'), [('cpu', '_cpu'), ('torch', '_torch'), ('triton', '_triton')])
def test_a_renderer_refuses_a_step_that_it_does_not_know(renderer, module):
    image = Warped(SourceImage(torch.zeros(1, 4, 4)), Projection.scaling((4, 4), 2), (0,))
    unknown = mock.patch(f'mmbatch.lazy.backends.{module}.compile_image', return_value=[Swirl()])
    with unknown, pytest.raises(TypeError, match='Swirl'):
        render([image], Normalization((0,), (0,), (1,)), torch.empty(1, 1, 4, 4), renderer)


@pytest.mark.parametrize('channels_last', [False, True])
def test_200_channels_pass_and_the_limit_for_moving_them_is_stated(channels_last):
    image = torch.randint(256, (8, 12, 200), dtype=torch.uint8).permute(2, 0, 1)
    assert torch.equal(transform([make_item((8, 12), image=image)], channels_last=channels_last)[0][0], image.float())
    with pytest.raises(ValueError, match=r'200 channels.*at most 128'):
        transform([make_item((8, 12), image=image)], step('Resize', scale_factor=2))
    moved, _ = transform(
        [make_item((8, 12), image=image[:128])], step('RandomFlip', prob=1.0), step('Resize', scale_factor=2)
    )
    expected = torch.nn.functional.interpolate(image[None, :128].flip(-1).float(), scale_factor=2, mode='bilinear')
    torch.testing.assert_close(moved, expected, atol=1, rtol=0)


@pytest.mark.parametrize(
    'remap', [[], [step('GridSample', displacement=np.zeros((2, 2, 2)))]], ids=['straight', 'remapped']
)
@pytest.mark.parametrize('masks', [None, 'bitmap'])
def test_a_source_40000_wide(masks, remap):
    ramp = torch.from_numpy(np.arange(40_000) // 200).to(torch.uint8).expand(3, 8, -1).contiguous()
    item = make_item((8, 40_000), [[1000, 0, 39_000, 8]], masks, image=ramp)
    images, (sample,) = transform([item], step('Resize', scale=(200, 8)), *remap)
    assert images[0, 0, 0].tolist() == list(range(200)) and sample.gt_instances.bboxes.tolist() == [[5, 0, 195, 8]]
    assert masks is None or sample.gt_instances.masks.areas.tolist() == [190 * 8]
