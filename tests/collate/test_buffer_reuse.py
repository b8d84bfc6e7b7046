"""Buffers are reused, and what someone still refers to is never overwritten."""

import copy
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, flat_collate, packed_collate
from mmbatch._utils import zip_strict
from tests.collate.plain_items import Numbered

pytestmark = pytest.mark.quick

both_collates = pytest.mark.parametrize('collate', [packed_collate, flat_collate])


def loader(collate, length=60, workers=2, **options):
    return DataLoader(Numbered(length), 2, num_workers=workers, collate_fn=collate, **options)


def numbers(images):
    assert all(image.min() == image.max() for image in images), 'an image was partly overwritten'
    return [int(image.max()) for image in images]


@both_collates
@pytest.mark.parametrize(('workers', 'start'), [(0, None), (2, 'fork'), (1, 'spawn')])
def test_a_list_of_batches_kept_views_and_a_loop_left_early(collate, workers, start):
    batches = loader(collate, workers=workers, multiprocessing_context=start, persistent_workers=workers > 0)
    whole = list(batches)
    early = list(itertools.islice(batches, 3))
    views = [batch['inputs'][1][1:, 5].numpy()[::2] for batch in batches]
    addresses = {batch['inputs'][0].data_ptr() for batch in batches}
    del batches
    assert numbers([image for batch in whole for image in batch['inputs']]) == list(range(60))
    assert numbers([image for batch in early for image in batch['inputs']]) == list(range(6))
    assert numbers(views) == list(range(1, 60, 2))
    assert len(addresses) <= 6 * max(workers, 1), 'buffers are not reused'


@both_collates
def test_batches_outlive_restarted_workers(collate):
    batches = loader(collate, 12)
    kept = [batch for _ in range(3) for batch in itertools.islice(batches, 1, 4)]
    assert numbers([batch['inputs'][0] for batch in kept]) == [2, 4, 6] * 3


def test_a_forked_child_does_not_free_its_parents_batch():
    batches = iter(loader(packed_collate, workers=1))
    kept = next(batches)
    if not (child := os.fork()):
        del kept
        os._exit(0)
    os.waitpid(child, 0)
    assert sum(1 for _ in batches) == 29
    assert numbers(kept['inputs']) == [0, 1]


@both_collates
def test_a_forked_child_keeps_its_batch_while_the_parent_trains_on(collate):
    batches = iter(loader(collate, workers=1))
    held = next(batches)
    trained, report = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(report)
            os.read(trained, 1)
            os._exit(int([np.unique(image.numpy()).tolist() for image in held['inputs']] != [[0], [1]]))
        finally:
            os._exit(2)
    del held
    addresses = [batch['inputs'][0].data_ptr() for batch in batches]
    os.write(report, b'!')
    os.close(report)
    os.close(trained)
    assert os.waitpid(child, 0)[1] == 0
    assert len(set(addresses)) <= 6, 'buffers are no longer reused'


def test_an_array_outlives_the_move_of_its_tensors_storage():
    """In a process of its own, since the failure is a read of unmapped memory."""
    command = [sys.executable, '-m', 'tests.collate.moved_storages']
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ['changed: []']), result.stdout + result.stderr


@both_collates
def test_a_wrapper_may_edit_the_batch_in_the_worker(collate):
    def wrapper(items):
        batch = collate(items)
        batch['inputs'][0].add_(100)
        return batch, copy.deepcopy(batch), batch['inputs'][1] + 1

    for index, (batch, twin, plus_one) in enumerate(list(loader(wrapper, 20))):
        assert numbers([*batch['inputs'], *twin['inputs'], plus_one]) == [2 * index + n for n in (100, 1, 100, 1, 2)]


@pytest.mark.parametrize('output', ['samples', 'flat'])
def test_outputs_are_reused_only_once_dropped(output):
    preprocessor = BatchPreprocessor(output=output)
    pixels, masks = [], []
    for batch in DataLoader(Numbered(40), 4, num_workers=1, collate_fn=packed_collate):
        inputs, targets = preprocessor(batch, True).values()
        pixels.append(inputs[0, 1])
        masks.append(targets['masks'][0] if output == 'flat' else targets[0].gt_instances.masks[0])
    assert numbers(pixels) == [int(mask.any(1).nonzero()) for mask in masks] == list(range(0, 40, 4))
    del inputs, pixels
    assert len({preprocessor(batch, True)['inputs'].data_ptr() for _ in range(5)}) == 1


def test_gradient_accumulation_sees_each_batchs_own_pixels():
    """Only the autograd graph refers to the earlier inputs by the time of the backward pass."""
    weight, preprocessor = torch.ones((), requires_grad=True), BatchPreprocessor()
    sum((preprocessor(batch, True)['inputs'] * weight).mean() for batch in loader(packed_collate, 20)).backward()
    assert weight.grad.item() == pytest.approx(sum(range(20)) / 2)


def test_a_cache_of_mixing_partners_keeps_no_slot():
    preprocessor = BatchPreprocessor(transforms=[dict(type='mmbatch.CachedMosaic', img_scale=(32, 32))])
    addresses = set()
    for batch in loader(packed_collate, workers=1):
        addresses.add(batch._pixels.data_ptr())
        result = preprocessor(batch, True)
        for image, sample in zip_strict(result['inputs'], result['data_samples']):
            assert set(image.unique().tolist()) - {114} >= set(sample.gt_instances.labels.tolist())
    assert len(addresses) <= 6
