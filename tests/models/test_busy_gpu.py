"""What only a real GPU can show: the host runs ahead of a busy device, and nothing is overwritten meanwhile."""

import functools

import pytest
import torch
from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, flat_collate, packed_collate
from mmbatch.bench._gpu import clean_processes
from tests.helpers import NORMALISE, make_item, step

pytestmark = [pytest.mark.cuda, pytest.mark.parametrize('renderer', ['torch', 'triton'])]

CYCLES = 2**31  # About a second.


@pytest.mark.parametrize('pin_memory', [False, True])
@pytest.mark.parametrize(
    'collate', [packed_collate, flat_collate, functools.partial(flat_collate, use_ms_training=True)]
)
def test_slots_are_not_reused_under_a_copy(renderer, collate, pin_memory):
    items = [make_item((256, 320), 3, 'bitmap', seed) for seed in range(32)]
    options = dict(num_workers=1, pin_memory=pin_memory, multiprocessing_context=clean_processes())
    preprocessor, results = BatchPreprocessor(renderer=renderer, output='flat').cuda(), []
    for batch in DataLoader(items, 2, collate_fn=collate, **options):
        results.append(preprocessor(batch, True))
        if len(results) == 1:  # The worker is up and the kernel compiled. All later copies queue behind this.
            torch.cuda._sleep(CYCLES)
    images = torch.cat([result['inputs'] for result in results]).cpu()
    assert torch.equal(images, torch.stack([item['inputs'] for item in items]).float())
    masks = torch.cat([result['data_samples']['masks'] for result in results]).cpu()
    truth = [item['data_samples'].gt_instances.masks.to_tensor(torch.bool, 'cpu') for item in items]
    assert torch.equal(masks, torch.cat(truth))


@pytest.mark.parametrize('output', ['samples', 'flat'])
def test_the_preprocessor_never_synchronises(renderer, output):
    recipe = [step('CachedMosaic'), step('RandomAffine'), step('YOLOXHSVRandomAug'), step('CachedMixUp')]
    preprocessor = BatchPreprocessor(**NORMALISE, transforms=recipe, renderer=renderer, output=output).cuda()
    batch = packed_collate([make_item((480, 640), 5, 'bitmap', seed) for seed in range(4)]).pin_memory()
    torch.cuda.set_sync_debug_mode('error')
    try:
        with torch.autocast('cuda'):
            results = [preprocessor(batch, True)['inputs'] for _ in range(3)]
    finally:
        torch.cuda.set_sync_debug_mode('default')
    assert all(inputs.dtype == torch.float32 and inputs.isfinite().all() for inputs in results)
