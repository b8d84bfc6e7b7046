"""torch 2.0 and 2.1 never release what is attached to a storage. That would leak every batch, and look normal."""

import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import Pool, as_tensor
from tests.collate.plain_items import Numbered

pytestmark = pytest.mark.portable


def test_an_array_goes_with_its_tensor():
    array = np.zeros(8)
    alive = weakref.ref(array)
    part = as_tensor(array)[2:]
    del array
    assert alive() is not None
    del part
    assert alive() is None


def test_a_block_is_reused_once_its_tensor_is_gone_and_no_sooner():
    pool = Pool()
    held = pool.empty((1 << 16,), torch.uint8)
    addresses = {pool.empty((1 << 16,), torch.uint8).data_ptr() for _ in range(20)}
    assert len(addresses) == 1
    assert held.data_ptr() not in addresses


def test_the_memory_of_moved_storages_is_let_go_too():
    """Without slots, as on Windows, torch moves every batch to shared memory."""
    arrays = []
    for _ in range(20):
        array = np.zeros(8)
        arrays.append(weakref.ref(array))
        as_tensor(array).share_memory_()
    del array
    assert sum(alive() is not None for alive in arrays) <= 1


def resident_megabytes(pid):
    pages = int(Path(f'/proc/{pid}/statm').read_text().split()[1])
    return pages * 4096 / 1e6


@pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
@pytest.mark.parametrize('count', [300, pytest.param(2000, marks=pytest.mark.slow)])
def test_memory_is_level_and_a_held_batch_stays(count):
    """A leak would cost the worker 0.15 MB a batch, and the trainer 0.75 MB."""
    batches = iter(DataLoader(Numbered(2 * count + 20), 2, num_workers=1, collate_fn=packed_collate))
    processes = ['self', batches._workers[0].pid]
    preprocessor = BatchPreprocessor()
    held = next(batches)
    held_output = preprocessor(held, True)['inputs']

    def train(iterations):
        for _ in range(iterations):
            preprocessor(next(batches), True)
        return np.array([resident_megabytes(pid) for pid in processes])

    warm = train(50)
    growth = train(count - 50) - warm
    assert growth.max() < 10, f'the trainer and the worker grew by {growth} MB'
    for images in (held['inputs'], held_output):
        assert [image.unique().tolist() for image in images] == [[0], [1]]
