from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mmbatch.lazy.plan._ops import Area
from tests.helpers import make_item, step, transform
from tests.lazy.chains import FLIP, MOSAIC, PAD_TO_BLOCK, STEPS, smooth_items

SIZES = st.lists(st.tuples(st.integers(20, 70), st.integers(20, 70)), min_size=1, max_size=3)


def ties_reversed(area, region=Area.region):
    return region(Area(*(bound + 2e-3 for bound in area[:4]), *area[4:]))


def drawn(renderer, items, chain, seed):
    torch.manual_seed(seed)
    return transform(items, *chain, renderer=renderer, pad_value=3)[0]


@settings(max_examples=80)
@example([PAD_TO_BLOCK, MOSAIC, FLIP], [(27, 20)], 0, 'B')
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), SIZES, st.integers(0, 99), st.sampled_from('BHf'))
def test_geometry_and_mixing(chain, sizes, seed, dtype):
    """OpenCV rounds to whole values, and a pixel whose centre is on a slanted edge may fall to either side.

    So may a row whose centres lie exactly on an edge, since the CPU flips a mosaic after drawing it.
    """
    case = smooth_items(sizes, dtype), chain, seed
    cpu, one_side = drawn('cpu', *case), drawn('torch', *case)
    with mock.patch.object(Area, 'region', ties_reversed):
        other_side = drawn('torch', *case)
    assert (torch.minimum((cpu - one_side).abs(), (cpu - other_side).abs()) > 2).float().mean() < 1e-3


@settings(max_examples=30)
@given(st.lists(st.sampled_from(STEPS), max_size=2), st.integers(0, 2), SIZES, st.integers(0, 99))
def test_colour(chain, place, sizes, seed):
    """Hue has 180 steps, so a rounding before it can move a saturated channel by 9."""
    chain = [*chain[:place], step('YOLOXHSVRandomAug', hue_delta=60), *chain[place:]]
    case = smooth_items(sizes), chain, seed
    difference = (drawn('cpu', *case) - drawn('torch', *case)).abs()
    assert difference.mean() < 1 and (difference > 10).float().mean() < 5e-3


@pytest.mark.parametrize('renderer', ['cpu', 'torch'])
def test_a_chain_costs_one_resample(renderer):
    items = [make_item((64, 64))]
    chain = [step('Resize', scale=8), step('RandomFlip', prob=1.0), step('Resize', scale=64)]
    torch.testing.assert_close(transform(items, *chain, renderer=renderer)[0][0], items[0]['inputs'].flip(2).float())


@pytest.mark.parametrize('renderer', ['cpu', 'torch'])
@pytest.mark.parametrize('size', [(96, 160), (20, 31)])
def test_resizing_is_bilinear_about_pixel_centres(renderer, size):
    items = smooth_items([(64, 128)], np.float32)
    expected = F.interpolate(items[0]['inputs'][None], size, mode='bilinear')
    ours, _ = transform(items, step('Resize', scale=size[::-1]), renderer=renderer)
    torch.testing.assert_close(ours, expected, atol=0.3, rtol=0)


def test_threads_change_nothing():
    results, threads = [], torch.get_num_threads()
    for count in (1, 3):
        torch.set_num_threads(count)
        torch.manual_seed(0)
        results.append(transform(smooth_items([(50, 60)] * 7), *STEPS)[0])
    torch.set_num_threads(threads)
    assert torch.equal(*results)
