import contextlib
import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch._utils import TORCH, zip_strict
from mmbatch.ops import grid_sample

OPTIONS = [
    dict(mode=mode, padding_mode=padding, align_corners=align)
    for mode, padding, align in itertools.product(['bilinear', 'nearest'], ['zeros', 'border'], [False, True])
]
BACKENDS = ['torch', 'gather']


def random_case(size, out_size, seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    image = torch.rand(2, 3, *size, generator=generator, dtype=dtype)
    return image, torch.rand(2, *out_size, 2, generator=generator, dtype=dtype) * 5 - 2.5


def value_and_gradients(function, image, grid, **options):
    image, grid = image.clone().requires_grad_(), grid.clone().requires_grad_()
    output = function(image, grid, **options)
    weights = torch.linspace(-1, 2, output.numel()).view_as(output)
    return output, *torch.autograd.grad((output * weights).sum(), [image, grid])


@pytest.mark.parametrize('options', OPTIONS, ids=str)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(sizes=st.tuples(*[st.integers(1, 7)] * 4), seed=st.integers(0, 999), on_pixels=st.booleans())
def test_gather_equals_torchs_kernel(options, sizes, seed, on_pixels):
    image, grid = random_case(sizes[:2], sizes[2:], seed, torch.float64)
    if on_pixels:  # Exactly on centres, edges and ties, where one-sided gradients and rounding could differ.
        grid = (grid * 4).round() / 4
    torch.testing.assert_close(
        value_and_gradients(grid_sample, image, grid, backend='gather', **options),
        value_and_gradients(F.grid_sample, image, grid, **options),
    )


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
@pytest.mark.parametrize('backend', BACKENDS)
@pytest.mark.parametrize('autocast', [False, True])
def test_half_precision_keeps_exact_coordinates(dtype, backend, autocast):
    if autocast and dtype == torch.float16 and TORCH < (2, 2):
        pytest.skip('the CPU has no autocast to float16')
    image, grid = random_case((3, 3000), (4, 50))
    image, grid = image.to(dtype), grid.to(dtype)
    expected = value_and_gradients(F.grid_sample, image.float(), grid.float(), align_corners=False)
    with torch.autocast('cpu', dtype) if autocast else contextlib.nullcontext():
        actual = value_and_gradients(grid_sample, image, grid, backend=backend)
    for got, wanted in zip_strict(actual, expected):
        torch.testing.assert_close(got, wanted.to(dtype), rtol=0, atol=0.01 * wanted.abs().max().item())


@pytest.mark.parametrize('backend', BACKENDS)
def test_autocast_leaves_float32_alone(backend):
    image, grid = random_case((5, 600), (4, 9))
    with torch.autocast('cpu', torch.bfloat16):
        output = grid_sample(image, grid, backend=backend)
    assert torch.equal(output, grid_sample(image, grid, backend=backend))


def test_wild_values_stay_where_they_are():
    image = torch.tensor([[[[torch.inf, 1], [2, 3]]]])
    grid = torch.tensor([[[[1e30, 0], [-torch.inf, 0], [torch.nan, 0], [0.5, 0.5]]]])
    assert grid_sample(image, grid, backend='gather').flatten().tolist() == [0, 0, 0, 3]


@pytest.mark.parametrize('backend', BACKENDS)
def test_empty_batch(backend):
    assert grid_sample(torch.zeros(0, 3, 4, 5), torch.zeros(0, 6, 7, 2), backend=backend).shape == (0, 3, 6, 7)


@pytest.mark.parametrize(
    ('change', 'error', 'message'),
    [
        (dict(mode='bicubic'), ValueError, 'mode must be'),
        (dict(padding_mode='reflection'), ValueError, 'padding_mode must be'),
        (dict(backend='mps'), ValueError, 'backend must be'),
        (dict(grid=torch.zeros(1, 2, 2, 2)), ValueError, r'\(2, 3, 4, 4\) and \(1, 2, 2, 2\)'),
        (dict(input=torch.zeros(2, 3, 4, 4, dtype=torch.uint8)), TypeError, 'uint8'),
    ],
)
def test_bad_arguments(change, error, message):
    image, grid = random_case((4, 4), (2, 2))
    with pytest.raises(error, match=message):
        grid_sample(**{'input': image, 'grid': grid, **change})
