"""PPYOLOE's batch resize against mmyolo's. test_yolo_twins.py has the resizes of single images."""

from collections import Counter

import numpy as np
import pytest
import torch
from mmengine import MessageHub
from mmengine.registry import MODELS, DefaultScope

from mmbatch import BatchPreprocessor, PPYOLOEBatchRandomResize, flat_collate, packed_collate
from mmbatch.models._recipe import SampleOptions, from_data_sample
from mmbatch.transforms import Context
from tests.helpers import NORMALISE, make_item, step
from tests.transforms.originals import assert_renderers_agree
from tests.transforms.samples import loaded

MODES = ['nearest', 'bilinear', 'bicubic', 'area']


@pytest.mark.parametrize('dtype', [torch.uint8, torch.float32])
@pytest.mark.parametrize('mode', MODES)
def test_the_model_gets_what_mmyolos_preprocessor_gives(mode, dtype):
    pytest.importorskip('mmyolo')
    items = [make_item(size, seed=seed) for seed, size in enumerate([(20, 30), (64, 64), (150, 47)])]
    items = [dict(item, inputs=item['inputs'].to(dtype)) for item in items]
    arguments = dict(random_size_range=(60, 70), random_interp=False, interp_mode=mode)
    preprocessor = BatchPreprocessor(
        transforms=[step('PPYOLOEBatchRandomResize', **arguments)], output='flat', **NORMALISE
    )
    mine = preprocessor(packed_collate(items), True)
    with DefaultScope.overwrite_default_scope('mmyolo'), pytest.MonkeyPatch.context() as patch:
        patch.setattr(MessageHub, 'get_info', lambda *_: 0)
        augments = [dict(type='PPYOLOEBatchRandomResize', **arguments)]
        stock = MODELS.build(dict(type='PPYOLOEDetDataPreprocessor', batch_augments=augments, **NORMALISE))
        theirs = stock(flat_collate(items, use_ms_training=True), True)
    torch.testing.assert_close(mine['inputs'], theirs['inputs'], atol=1e-3, rtol=0)
    torch.testing.assert_close(mine['data_samples']['bboxes_labels'], theirs['data_samples']['bboxes_labels'])


def test_sizes_and_modes_are_even_independent_and_alike_on_all_ranks():
    resize, item = PPYOLOEBatchRandomResize((32, 96), interval=2), make_item()
    sample = from_data_sample(item['inputs'], item['data_samples'], 0, SampleOptions(True))

    def drawn(iteration, rank):
        image = resize([sample], Context(True, np.random.default_rng(rank), 7, iteration))[0].image
        return image.size, image.function.args[1]

    draws = [drawn(iteration, 0) for iteration in range(0, 1200, 2)]
    assert draws[:50] == [drawn(iteration, 1) for iteration in range(1, 100, 2)]
    counts = Counter(draws)
    assert set(counts) == {((side, side), mode) for side in (32, 64, 96) for mode in MODES}
    assert 25 < min(counts.values()) <= max(counts.values()) < 75


@pytest.mark.parametrize('mode', MODES)
def test_the_renderers_agree(mode):
    resize = step('PPYOLOEBatchRandomResize', random_size_range=(16, 16), size_divisor=8, interp_mode=[mode])
    assert_renderers_agree(
        [loaded(1, (12, 20)), loaded(2, (30, 9))], [step('Expand', mean=(1, 99, 200), prob=1), resize]
    )
