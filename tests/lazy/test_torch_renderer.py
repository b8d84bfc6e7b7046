"""The torch renderer's ways of saving work change no pixel."""

import gc
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import fit_for_torch, zip_strict
from mmbatch.lazy.backends import Normalization, _torch, _torch_ops, _triton, render
from mmbatch.lazy.plan import ColourTable, Projection, Recolour, Region, SourceImage, Warped
from tests.devices import DEVICES, watched
from tests.helpers import NORMALISE, make_item, step
from tests.lazy.chains import AFFINE, CACHED_MIXUP, ELASTIC, MOSAIC, PERSPECTIVE, smooth_items
from tests.versions import SIXTEEN_BIT

PLAIN = Normalization((0, 1, 2), (0, 0, 0), (1, 1, 1))


def drawn(images, renderer='torch'):
    out = torch.empty(len(images), 3, *images[0].size)
    render(images, PLAIN, out, renderer)
    return out


@pytest.mark.parametrize('device', DEVICES)
@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 9]), st.sampled_from([1, 3, 16]), st.booleans()), min_size=1, max_size=4),
    st.sampled_from([np.uint8, np.uint16, np.float32]),
    st.sampled_from([None, False, True]),
)
def test_finished_images_are_exactly_as_in_mmdet(device, layouts, dtype, interleaved):
    rng, images = np.random.default_rng(0), []
    for height, width, own in layouts:
        array = fit_for_torch(rng.integers(0, 2**16, (height, width, 3)).astype(dtype))
        image = torch.from_numpy(array).permute(2, 0, 1)
        images.append(image if (own if interleaved is None else interleaved) else image.contiguous())
    preprocessor = BatchPreprocessor(**NORMALISE, pad_value=7, pad_size_divisor=2)
    mean, std = preprocessor.mean, preprocessor.std
    preprocessor.to(device)
    with watched(device):
        ours = preprocessor(packed_collate([dict(inputs=image) for image in images]))['inputs']
    expected = torch.full(ours.shape, 7.0)
    for out, image in zip_strict(expected, images):
        out[:, : image.shape[1], : image.shape[2]] = (image.float().flip(0) - mean) / std
    assert torch.equal(ours.cpu(), expected)


@pytest.mark.parametrize('hsv', [False, True])
def test_look_ups_agree_with_opencv(hsv):
    image = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
    image[0] = image[0, :, :1]  # Greys, which have no hue.
    levels = np.arange(256)
    tables = [ColourTable([levels * gain + 9, levels * 0.8, levels * gain], hsv) for gain in (1.0, 1.3)]
    ours = drawn([Recolour(SourceImage(image), table, (70, 90)) for table in tables]).permute(0, 2, 3, 1).numpy()
    for result, table in zip_strict(ours, tables):
        expected = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV) if hsv else image, table.values.T[None].copy())
        expected = cv2.cvtColor(expected, cv2.COLOR_HSV2BGR) if hsv else expected
        assert (np.abs(result - expected) > 1.5 * hsv).mean() <= 0.02 * hsv  # OpenCV divides in fixed point.


def test_sources_of_any_dtype_and_layout_are_sampled_together():
    image = torch.randint(0, 200, (3, 40, 50), dtype=torch.uint8)
    interleaved = image.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    inside = torch.nn.functional.pad(image, (3, 900, 200, 2))[:, 200:-2, 3:-900]
    kinds = [image, interleaved, inside, *map(image.to, (SIXTEEN_BIT, torch.int64, torch.float16, torch.float64))]
    results = drawn([Warped(SourceImage(each), Projection.resize((40, 50), (33, 71)), None) for each in kinds])
    expected = torch.nn.functional.interpolate(image[None].float(), (33, 71), mode='bilinear')
    torch.testing.assert_close(results, expected.expand_as(results), atol=0.01, rtol=0)


def batches(transforms, count):
    torch.manual_seed(0)
    preprocessor, items = BatchPreprocessor(transforms=transforms, renderer='torch'), smooth_items([(50, 70)] * 3)
    return preprocessor, torch.cat([preprocessor(packed_collate(items), True)['inputs'] for _ in range(count)])


def test_working_in_parts_changes_nothing(monkeypatch):
    chain = [AFFINE, PERSPECTIVE, ELASTIC, MOSAIC, CACHED_MIXUP, step('YOLOXHSVRandomAug')]
    whole = batches(chain, 1)[1]
    monkeypatch.setattr(_torch_ops, '_FEWEST_TILES', 1)
    torch.testing.assert_close(batches(chain, 1)[1], whole)


def test_partners_are_drawn_once_and_kept_no_longer_than_the_cache(monkeypatch):
    gc.collect()
    before = len(_torch._kept)
    chain = [
        step('Resize', scale=(48, 40)),
        step('CachedMixUp', img_scale=(48, 40), ratio_range=(1, 1), max_cached_images=2),
    ]
    preprocessor, reused = batches(chain, 3)
    gc.collect()
    assert len(_torch._kept) - before == 2
    del preprocessor
    compile_image = _torch.compile_image
    monkeypatch.setattr(_torch, 'compile_image', lambda image, reuse: compile_image(image))
    torch.testing.assert_close(reused, batches(chain, 3)[1], atol=0.01, rtol=0)


def test_a_device_without_autocast():
    """torch 2.3 has none for 'mps', as no torch has for 'meta'."""
    preprocessor = BatchPreprocessor(transforms=[step('RandomAffine')]).to('meta')
    assert preprocessor(packed_collate([make_item()]), True)['inputs'].shape == (1, 3, 32, 48)


class Blur(NamedTuple):
    layer: int
    region: Region


@pytest.mark.parametrize(('renderer', 'module'), [('torch', _torch), ('triton', _triton)])
def test_an_unknown_op_is_an_error(renderer, module, monkeypatch):
    monkeypatch.setattr(module, 'compile_image', lambda *_: [Blur(0, Region(0, 0, 4, 4))])
    with pytest.raises(TypeError, match='no code for the op Blur'):
        drawn([SourceImage(torch.zeros(3, 4, 4))], renderer)
