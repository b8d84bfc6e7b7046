"""Input past a stated limit is refused before memory is allocated for it."""

import re

import numpy as np
import pytest
import torch

import mmbatch
from mmbatch import BatchPreprocessor, BatchTransforms, Fused, PaddedImages, SampleTransforms
from tests.helpers import make_item, step
from tests.stand_in import run_capped

tv = pytest.importorskip('torchvision.tv_tensors')

HUGE = torch.zeros(1, dtype=torch.uint8).expand(3, 8000, 8000)  # It takes one byte.
ITEM = dict(make_item(), inputs=HUGE)
ARRAY = np.broadcast_to(np.uint8(0), HUGE.shape)
BATCHES = {
    'packed': (mmbatch.packed_collate, ITEM),
    'packed arrays': (mmbatch.packed_collate, dict(ITEM, inputs=ARRAY)),
    'flat': (mmbatch.flat_collate, ITEM),
    'flat list': (lambda items: mmbatch.flat_collate(items, use_ms_training=True), ITEM),
    'padded': (mmbatch.padded_collate, (HUGE, {})),
    'padded to a block': (mmbatch.make_padded_collate(8000), (HUGE[:, :1, :1], {})),
    'typed': (mmbatch.typed_collate, (tv.Image(HUGE), {})),
    'typed tensors': (mmbatch.typed_collate, dict(image=HUGE)),
    'typed arrays': (mmbatch.typed_collate, ARRAY),
    'preprocessor': (lambda images: BatchPreprocessor()(dict(inputs=images)), HUGE),
    'batch transforms': (lambda images: BatchTransforms([])(PaddedImages(HUGE.expand(len(images), -1, -1, -1))), HUGE),
}


@pytest.mark.parametrize('name', BATCHES)
def test_too_many_values_in_a_batch(name):
    collate, sample = BATCHES[name]
    error = run_capped(lambda: collate([sample] * 24), seconds=20)
    assert re.search(r'^ValueError: .*A batch of 24 images.*past the limits.*4294967296.*sample 0', error), error


PLACES = {
    'Fused': lambda transform, image: Fused([transform])(dict(img=image.permute(1, 2, 0).numpy())),
    'preprocessor': lambda transform, image: BatchPreprocessor(transforms=[transform])(dict(inputs=[image]), True),
    'SampleTransforms': lambda transform, image: SampleTransforms([transform])(image),
    'BatchTransforms': lambda transform, image: BatchTransforms([transform])(PaddedImages(image[None])),
}


@pytest.mark.parametrize('place', PLACES)
@pytest.mark.parametrize(
    ('transform', 'channels', 'limit'),
    [
        (step('Letterbox', size=32_001), 3, '32000 pixels'),
        (step('CachedMosaic', img_scale=(16_001, 16_001)), 3, '32000 pixels'),
        (step('Resize', scale=(4000, 4000)), 129, 'at most 128'),
        (step('Resize', scale=(30_000, 30_000)), 5, '4294967296 values'),
    ],
    ids=['side', 'side of a mosaic', 'channels', 'values'],
)
def test_too_large_a_canvas(place, transform, channels, limit):
    image = torch.ones(channels, 8, 8, dtype=torch.uint8)
    error = run_capped(lambda: PLACES[place](transform, image), seconds=20)
    assert error.startswith('ValueError') and limit in error, error


def test_too_wide_a_range_of_sizes():
    error = run_capped(lambda: mmbatch.MultiScale(size_range=(32, 10**12)), megabytes=50, seconds=10)
    assert '32000 pixels' in error, error
