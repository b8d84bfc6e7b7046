"""What the default renderer asks of a device stays within bounds. Release 0.1.0's figures are given for scale."""

import gc

import pytest
import torch

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch.bench._device_work import CASES, Case, Work, count
from tests.helpers import make_item, step


def test_the_counter():
    with Work() as work:
        values = torch.zeros(1000, dtype=torch.uint8).to('meta')[:500].float()
        torch.empty(4, 500, device='meta').copy_(values.expand(4, -1))
        values.add_(1)
    assert (work.uploads, work.launches) == (1, 3)
    assert (work.traffic, work.peak) == (1000 + 2500 + 10_000 + 4000, 10_000)


def test_images_of_one_size_take_one_upload_and_a_few_calls():
    few, many = (count(Case([(60, 70)] * size)) for size in (2, 32))
    assert few['uploads'] == many['uploads'] == 3  # The pixels, the boxes and the labels.
    assert few['launches'] + 3 == many['launches'] + 3 <= 12  # It was 166.


def test_no_output_or_layer_waits_for_the_garbage_collector():
    preprocessor, work = BatchPreprocessor(transforms=[step('RandomAffine')]).to('meta'), Work()
    batch = packed_collate([make_item((256, 256))])
    with work:
        preprocessor(batch, True)  # The first call imports, which leaves frames in cycles.
    gc.collect()
    gc.disable()
    try:
        with work:
            preprocessor(batch, True)
        work.restart()
    finally:
        gc.enable()
    assert work.peak == 0


def test_ragged_images_take_no_call_each():
    few, many = (count(Case([(64 - index, 33 + index) for index in range(size)])) for size in (3, 32))
    assert few['uploads'] == many['uploads'] <= 5
    assert few['launches'] <= 18 and many['launches'] <= few['launches']


def test_rtmdets_recipe():
    work = count(CASES["RTMDet's recipe, 32"])
    assert work['launches'] <= 1508 / 5 and work['uploads'] <= 114 / 5 and work['traffic MB'] <= 51_481 / 5
    assert work['peak MB'] <= 10 * work['output MB']


@pytest.mark.slow
def test_a_huge_image_in_the_recipe_costs_little_more_than_its_upload():
    work = count(CASES['the same, one 8000 x 6000'])
    assert work['traffic MB'] <= 51_481 / 5 and work['peak MB'] <= 1600  # It was 17,320.


@pytest.mark.parametrize('turn', [[], [step('RandomAffine')]], ids=['upright', 'turned'])
def test_memory_follows_the_output(turn):
    case = CASES['letterbox 16, one 4000 x 3000']
    assert count(case._replace(transforms=[*case.transforms, *turn]))['peak MB'] <= 400  # It was 2,883.
