"""The kernel against the torch renderer: in Triton's interpreter, and on a GPU where there is one."""

import sys

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import zip_strict
from mmbatch.lazy.backends import Normalization, _triton, render
from mmbatch.lazy.plan import Blend, ColourTable, Computed, Projection, Recolour, SourceImage, Warped
from tests.devices import triton_kernel
from tests.helpers import NORMALISE, make_item, step
from tests.versions import SIXTEEN_BIT

pytestmark = pytest.mark.filterwarnings("error:renderer='triton' leaves")

AFFINE = step('RandomAffine', max_rotate_degree=40, border_val=(200, 100, 0))
ELASTIC = step('ElasticDistortion', magnitude=3, spacing=12)
MOSAIC = step('CachedMosaic', img_scale=(18, 14))
MIXUP = step('CachedMixUp', img_scale=(32, 32))
STEPS = [
    step('RandomResize', scale=(40, 30), ratio_range=(0.4, 1.3)),
    step('RandomFlip', prob=0.9, direction=['horizontal', 'vertical', 'diagonal']),
    step('RandomCrop', crop_size=(21, 17), allow_negative_crop=True),
    step('Pad', size=(41, 31), pad_val=dict(img=(10, 20, 30))),
    step('PadToBlock', block_size=12),
    step('RandomPerspective'),
    AFFINE,
    ELASTIC,
    MOSAIC,
    MIXUP,
]
SIZES = st.lists(st.tuples(st.integers(8, 30), st.integers(8, 40)), min_size=1, max_size=2)


@pytest.fixture(scope='module', params=['cpu', pytest.param('cuda', marks=pytest.mark.cuda)])
def device(request):
    with triton_kernel(interpreted=request.param == 'cpu'):
        yield request.param


def noise(sizes, channels=3, dtype=torch.uint8, top=256):
    """Every other image is interleaved."""
    items = []
    for index, size in enumerate(sizes):
        values = torch.from_numpy(np.random.default_rng(index).integers(0, top, (*size, channels))).to(dtype)
        image = values.permute(2, 0, 1)
        items.append(make_item(size, seed=index, image=image if index % 2 else image.contiguous()))
    return items


def both(device, items, *transforms, seed=0, batches=1, **options):
    """Return the last of some batches from the kernel, and from the reference."""
    results = []
    for renderer in ('triton', 'torch'):
        torch.manual_seed(seed)
        preprocessor = BatchPreprocessor(transforms=transforms, renderer=renderer, **options).to(device)
        results.append([preprocessor(packed_collate(items), True)['inputs'] for _ in range(batches)][-1])
    return results


def assert_agree(ours, reference, tolerance=0.02):
    """A pixel whose centre is on an edge may fall to either side."""
    assert ours.shape == reference.shape
    assert (~((ours - reference).abs() <= tolerance)).any(dim=1).sum() <= 1


@settings(max_examples=16)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3), SIZES, st.integers(0, 99))
@example([ELASTIC, MIXUP, ELASTIC], [(20, 30), (25, 18)], 0)
@example([AFFINE, MOSAIC, AFFINE], [(20, 30), (25, 18)], 0)
def test_random_chains(device, chain, sizes, seed):
    assert_agree(*both(device, noise(sizes), *chain, seed=seed, pad_value=3))


def test_partners_come_from_earlier_batches(device):
    recipe = MOSAIC, step('YOLOXHSVRandomAug', hue_delta=60), MIXUP
    ours, reference = both(device, noise([(20, 30)]), *recipe, batches=3)
    assert ((ours - reference).abs() > 0.02).float().mean() < 0.01  # Colour rounds, and a near tie may go either way.


@pytest.mark.parametrize('shift', [(5, 0, 0), (-70, 30, -30), (179, -200, 200)])
@pytest.mark.parametrize('mixed', [False, True])
def test_colour_rounds_as_the_reference_does(device, shift, mixed):
    first, second = (SourceImage(item['inputs'].to(device)) for item in noise([(32, 32)] * 2))
    first.pixels[:, 0] = torch.arange(0, 256, 8, device=device)  # Greys, which have no hue.
    image = Recolour(Blend((first, second), (32, 32)) if mixed else first, ColourTable.hsv_shift(shift), (32, 32))
    # A mixup of whole pixels has exact halves, which `grid_sample` keeps only at sizes that are powers of two.
    torch.testing.assert_close(*drawn(device, image), atol=2e-3, rtol=0)


@pytest.mark.parametrize('hsv', [False, True])
def test_a_weighted_blend_and_a_table_take_one_launch(device, hsv, monkeypatch):
    launches, launch = [], _triton.launch
    monkeypatch.setattr(_triton, 'launch', lambda *args: launches.append(launch(*args)))
    first, second = (SourceImage(item['inputs'].to(device)) for item in noise([(20, 24)] * 2))
    table = ColourTable(np.random.default_rng(0).integers(0, 256, (3, 256)), hsv)
    ours, reference = drawn(device, Blend((first, Recolour(second, table, (20, 24))), (20, 24), 0.3))
    torch.testing.assert_close(ours, reference, atol=2e-3, rtol=0)
    assert len(launches) == 1
    if not hsv:
        looked_up = torch.from_numpy(table.values).to(device).gather(1, second.pixels.flatten(1).long())
        torch.testing.assert_close(ours[0], 0.7 * first.pixels + 0.3 * looked_up.view(3, 20, 24))


def test_a_function_gets_the_pixels_drawn_so_far(device):
    source = SourceImage(noise([(8, 12)])[0]['inputs'].to(device))
    for renderer in ('triton', 'torch'):
        mirrored = Warped(source, Projection.flip((8, 12), True, False), None)
        lazy_image = Warped(
            Computed((mirrored,), lambda image: 255 - image, (8, 12)), Projection.flip((8, 12), False, True), None
        )
        out = torch.empty(1, 3, 8, 12, device=device)
        render([lazy_image], Normalization((0, 1, 2), (0, 0, 0), (1, 1, 1)), out, renderer)
        assert torch.equal(out[0], 255.0 - source.pixels.flip(1, 2))


def drawn(device, image):
    outs = torch.full((2, 1, 3, *image.size), torch.nan, device=device)
    for out, renderer in zip_strict(outs, ('triton', 'torch')):
        render([image], Normalization((0, 1, 2), (0, 0, 0), (1, 1, 1)), out, renderer)
    return outs


@pytest.mark.parametrize('channels_last', [False, True])
@pytest.mark.parametrize('dtype', ['float32', 'float16', 'bfloat16'])
def test_plain_batches_in_every_output_format(device, dtype, channels_last):
    options = dict(NORMALISE, dtype=dtype, channels_last=channels_last, pad_value=-2, pad_size_divisor=5)
    ours, reference = both(device, noise([(17, 33), (4, 9)]), **options)
    # The interpreter cuts a number off to make it bfloat16, where a GPU rounds it.
    slack = 2**-7 if (device, dtype) == ('cpu', 'bfloat16') else 0
    torch.testing.assert_close(ours, reference, atol=0, rtol=slack, check_stride=True)


@pytest.mark.parametrize('channels', [1, 2, 4, 7])
def test_any_number_of_channels(device, channels):
    options = dict(mean=list(range(channels)), std=list(range(1, channels + 1)), bgr_to_rgb=True)
    affine = step('RandomAffine', border_val=tuple(range(50, 50 + channels)))
    assert_agree(*both(device, noise([(12, 20), (9, 25)], channels), affine, **options))


@pytest.mark.parametrize(
    ('dtype', 'top'),
    [(SIXTEEN_BIT, 65536), (torch.int16, 32768), (torch.float16, 2048), (torch.float32, 10**6), (torch.bool, 2)],
)
def test_source_dtypes(device, dtype, top):
    items = noise([(12, 20), (9, 25)], dtype=dtype, top=top)
    assert torch.equal(*both(device, items))
    assert_agree(*both(device, items, step('RandomAffine', border_val=0)), tolerance=top * 1e-4)


def test_a_copy_keeps_a_nan_to_its_own_pixel(device):
    items = noise([(8, 8)], dtype=torch.float32)
    items[0]['inputs'][0, 3, 4], items[0]['inputs'][1, 5, 5] = torch.nan, torch.inf
    torch.testing.assert_close(*both(device, items), atol=0, rtol=0, equal_nan=True)


def nested(device, depth):
    images = [SourceImage(item['inputs'].to(device)) for item in noise([(8, 8)] * (depth + 1))]
    image = images.pop()
    for other in images:
        image = Blend((other, image), (8, 8))
    return image


def test_mixups_nest_three_deep(device):
    torch.testing.assert_close(*drawn(device, nested(device, 3)))


def test_what_the_kernel_cannot_draw_goes_to_the_torch_renderer(device):
    with pytest.warns(UserWarning, match='more than 3 mixups'):
        assert torch.equal(*drawn(device, nested(device, 4)))
    with pytest.warns(UserWarning, match='several dtypes'):
        assert torch.equal(*both(device, noise([(8, 8)]) + noise([(8, 9)], dtype=torch.float32)))


def test_offsets_beyond_32_bits(device):
    """Memory that is never touched costs nothing on the host."""
    pixels = noise([(4, 8)])[0]['inputs'].to(device)
    source = torch.empty(2**31 + 64, dtype=torch.uint8, device=device).as_strided((3, 4, 8), (2**30, 8, 1))
    source.copy_(pixels)
    out = torch.empty(2**31 + 128, dtype=torch.float16, device=device).as_strided((3, 3, 4, 8), (2**30, 32, 8, 1))
    render([SourceImage(source)] * 3, Normalization((0, 1, 2), (0, 0, 0), (1, 1, 1)), out, 'triton')
    assert torch.equal(out, pixels.half().expand_as(out))


@pytest.mark.cuda
def test_full_size_on_a_stream_of_its_own():
    items = noise([(480, 640), (640, 427), (333, 500), (640, 640)])
    recipe = step('CachedMosaic'), step('RandomAffine', border=(-320, -320)), step('CachedMixUp')
    with triton_kernel(interpreted=False), torch.cuda.stream(torch.cuda.Stream()):
        ours, reference = both('cuda', items, *recipe, batches=3)
        assert ((ours - reference).abs() > 0.5).float().mean() < 1e-4


def test_the_wrong_device_and_a_missing_triton_name_the_fix(monkeypatch):
    preprocessor, batch = BatchPreprocessor(renderer='triton'), packed_collate([make_item()])
    with triton_kernel(interpreted=False), pytest.raises(ValueError, match=r'not on cpu\. Remove it'):
        preprocessor(batch)
    monkeypatch.setitem(sys.modules, 'triton', None)
    with pytest.raises(ImportError, match='needs Triton'):
        preprocessor(batch)
