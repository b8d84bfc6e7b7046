import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch import PaddedImages, make_padded_collate, padded_collate
from mmbatch._utils import zip_strict
from mmbatch.ops import pad_images
from tests.versions import SIXTEEN_BIT

pytestmark = pytest.mark.quick

tv = pytest.importorskip('torchvision.tv_tensors')


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=4),
    block=st.none() | st.integers(1, 7),
    channels=st.sampled_from([1, 3, 4, 5]),
    dtype=st.sampled_from([torch.uint8, SIXTEEN_BIT, torch.bfloat16, torch.float32]),
)
def test_equals_zero_fill_and_copy(sizes, block, channels, dtype):
    generator = torch.Generator().manual_seed(0)
    images = [
        torch.randint(1, 256, (*size, channels), generator=generator).to(dtype).permute(2, 0, 1) for size in sizes
    ]
    height, width = (next(n for n in range(max(side), 99) if n % (block or 1) == 0) for side in zip_strict(*sizes))
    expected = torch.zeros(len(sizes), channels, height, width)
    for out, image in zip_strict(expected, images):
        out[:, : image.shape[1], : image.shape[2]] = image
    targets = [dict(id=index) for index in range(len(images))]

    batch, collated = make_padded_collate(block)(list(zip_strict(map(tv.Image, images), targets)))
    for result in (batch.decompose(), pad_images(images, block)):
        torch.testing.assert_close(result, (expected.to(dtype), expected[:, 0] == 0), rtol=0, atol=0)
    torch.testing.assert_close(batch.to_samples(), images, rtol=0, atol=0)
    assert collated == tuple(targets)


@pytest.mark.parametrize(
    ('sizes', 'block', 'expected'),
    [([(8, 12), (8, 12)], None, True), ([(8, 12)], 4, True), ([(8, 12)], 8, False), ([(8, 12), (8, 11)], 4, False)],
)
def test_no_padding_as_rf_detr_reads_it(sizes, block, expected, monkeypatch):
    monkeypatch.setattr(torch.Tensor, 'pin_memory', lambda tensor: tensor.clone())
    batch, _ = padded_collate([(torch.ones(3, *size), {}) for size in sizes], block)
    assert batch.no_padding is batch.to('meta').no_padding is expected
    assert batch.mask.any() != expected
    assert PaddedImages(batch.tensors).no_padding
    assert batch.pin_memory().no_padding is expected


@pytest.mark.parametrize('length', [1, 2, 3])
def test_samples_of_any_length(length):
    samples = [(torch.ones(3, 4, 4), dict(id=index), f'{index}.jpg')[:length] for index in range(2)]
    ((images, *rest),) = torch.utils.data.DataLoader(samples, 2, num_workers=1, collate_fn=padded_collate)
    assert images.tensors.shape == (2, 3, 4, 4)
    assert rest == [(dict(id=0), dict(id=1)), ('0.jpg', '1.jpg')][: length - 1]


def test_the_rounded_strip_is_padding():
    batch, _ = padded_collate([(torch.zeros(3, 30, 50), None), (torch.zeros(3, 50, 30), None)], block_size=32)
    assert batch.tensors.shape == (2, 3, 64, 64)
    assert (~batch.mask).sum((1, 2)).tolist() == [1500, 1500]


@pytest.mark.parametrize('block', [0, -32, 1.5, True, '32'])
def test_bad_block_sizes(block):
    image = torch.zeros(3, 4, 4)
    for function, *arguments in [(make_padded_collate,), (padded_collate, [(image, 0)]), (pad_images, [image])]:
        with pytest.raises(ValueError, match='block_size must be a positive integer'):
            function(*arguments, block)


def test_sixteen_bit_images_keep_their_values():
    image = torch.tensor([[[0, 256, 40000, 65535]]], dtype=SIXTEEN_BIT)
    assert padded_collate([(image, 0)], 2)[0].tensors.tolist() == [[[[0, 256, 40000, 65535], [0] * 4]]]


def test_a_reused_buffer_shows_no_old_pixels_and_a_kept_one_is_not_reused():
    kept, _ = padded_collate([(torch.ones(3, 128, 128), 0)])
    padded_collate([(torch.full((3, 128, 128), 2.0), 0)])
    assert padded_collate([(torch.zeros(3, 5, 5), 0)], 128)[0].tensors.count_nonzero() == 0
    assert (kept.tensors == 1).all()


def test_gradients_reach_the_images():
    image = torch.ones(1, 2, 3, requires_grad=True)
    padded_collate([(image, 0)], 4)[0].tensors.sum().backward()
    assert torch.equal(image.grad, torch.ones(1, 2, 3))


@pytest.mark.parametrize(
    ('sample', 'error', 'message'),
    [
        (dict(inputs=0, data_samples=0), TypeError, 'sample 1 is a dict.*packed_collate'),
        ((0, 0, 0), TypeError, 'sample 1 is a tuple of 3'),
        ((np.zeros((4, 4, 3)), 0), TypeError, 'sample 1 is a ndarray.*ToImage'),
        ((torch.zeros(4, 4), 0), ValueError, r'sample 1 must be \(C, H, W\)'),
        ((torch.zeros(1, 4, 4), 0), ValueError, r'sample 1 is \(1, 4, 4\)'),
        ((torch.zeros(3, 4, 4, dtype=torch.uint8), 0), ValueError, 'sample 1 .*uint8.*sample 0 .*float32'),
    ],
)
def test_bad_samples(sample, error, message):
    with pytest.raises(error, match=message):
        padded_collate([(torch.zeros(3, 4, 4), 0), sample])


def test_padded_images():
    tensors = torch.zeros(2, 3, 4, 5)
    moved = PaddedImages(tensors, torch.zeros(2, 4, 5, dtype=torch.bool)).to('meta', torch.float16)
    assert (moved.tensors.dtype, moved.mask.dtype, moved.mask.device.type) == (torch.float16, torch.bool, 'meta')
    bare = PaddedImages(tensors).to('cpu')
    assert (len(bare), bare.mask, bare.to_samples()[1].shape) == (2, None, (3, 4, 5))
    with pytest.raises(ValueError, match=r'mask must be bool \(2, 4, 5\)'):
        PaddedImages(tensors, torch.zeros(2, 5, 4, dtype=torch.bool))
