import itertools

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from mmbatch._utils import byte_count, zip_strict
from mmbatch.ops import batch_to_space, batch_to_space_shape, block_paddings, space_to_batch, space_to_batch_shape
from tests.ops.exporters import both_exporters, export
from tests.versions import SIXTEEN_BIT

DTYPES = [torch.bool, torch.uint8, SIXTEEN_BIT, torch.int64, torch.bfloat16, torch.float32, torch.complex64]


@st.composite
def cases(draw):
    blocks = draw(st.lists(st.integers(1, 3), max_size=3))
    channels_first = draw(st.booleans())
    sizes = [draw(st.integers(0, 5)) for _ in blocks]
    shape = [draw(st.integers(1, 2)), *[2] * channels_first, *sizes, *draw(st.lists(st.integers(1, 3), max_size=2))]
    paddings = []
    for size, block in zip_strict(sizes, blocks):
        side = draw(st.integers(0, 2))
        paddings.append(draw(st.sampled_from([(side, None), (None, side), (side, -(size + side) % block + block)])))
    return torch.randint(100, shape).to(draw(st.sampled_from(DTYPES))), blocks, paddings, channels_first


@given(cases())
def test_entries_are_strided_slices_and_come_back(case):
    x, blocks, paddings, channels_first = case
    crops = block_paddings(x.shape, blocks, paddings, channels_first)
    for asked, solved, block in zip_strict(paddings, crops, blocks):
        assert all(s < block if a is None else s == a for a, s in zip_strict(asked, solved))
    first = 1 + channels_first
    padded = np.pad(x.to(torch.complex64).numpy(), [(0, 0)] * first + crops + [(0, 0)] * (x.ndim - first - len(crops)))
    phases = itertools.product(*[[slice(start, None, block) for start in range(block)] for block in blocks])
    expected = np.concatenate([padded[(*[slice(None)] * first, *phase)] for phase in phases])

    y = space_to_batch(x, blocks, paddings, channels_first)
    np.testing.assert_array_equal(y.to(torch.complex64).numpy(), expected, strict=True)
    torch.testing.assert_close(batch_to_space(y, blocks, crops, channels_first), x, rtol=0, atol=0)
    assert space_to_batch_shape(x.shape, blocks, paddings, channels_first) == y.shape
    assert batch_to_space_shape(y.shape, blocks, crops, channels_first) == x.shape


def test_tensorflows_order_with_arguments_as_arrays():
    x = torch.arange(1, 17).view(2, 2, 4, 1)
    y = space_to_batch(x, torch.tensor([2, 2]), np.array([[0, 0], [2, 0]]))
    assert y.shape == (8, 1, 3, 1)
    assert y[:, 0, 1:, 0].tolist() == [[1, 3], [9, 11], [2, 4], [10, 12], [5, 7], [13, 15], [6, 8], [14, 16]]


@pytest.mark.parametrize('dilation', [(2, 2), (3, 2)])
def test_a_dilated_convolution_is_a_plain_one_between_the_two(dilation):
    x, weight = torch.randn(2, 3, 11, 14, requires_grad=True), torch.randn(4, 3, 3, 3)
    crops = block_paddings(x.shape, dilation, channels_first=True)
    plain = F.conv2d(space_to_batch(x, dilation, channels_first=True), weight, padding=1)
    ours = batch_to_space(plain, dilation, crops, channels_first=True)
    theirs = F.conv2d(x, weight, padding=dilation, dilation=dilation)
    torch.testing.assert_close(ours, theirs)
    upstream = torch.randn_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (ours, theirs)))


class KeepResults(TorchDispatchMode):
    """Keeps what each of torch's operators returns, so that no two allocations have the same address."""

    def __init__(self):
        super().__init__()
        self.results = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.results.append(operator(*args, **(kwargs or {})))
        return self.results[-1]


def test_one_copy_beyond_the_padding():
    def allocated(function, x, *args):
        with KeepResults() as mode:
            function(x, *args)
        storages = [result.untyped_storage() for result in mode.results]
        sizes = {storage.data_ptr(): storage.nbytes() for storage in storages}
        return sum(size for address, size in sizes.items() if address != x.untyped_storage().data_ptr())

    x = torch.zeros(4, 8, 8, 3)
    assert allocated(space_to_batch, x, (2, 2)) == byte_count(x)
    assert allocated(space_to_batch, x[:, 1:], (2, 2)) == 2 * byte_count(x)
    assert allocated(batch_to_space, x, (2, 2), [(1, 0), (2, 1)]) == byte_count(x)


def test_unknown_sizes():
    assert space_to_batch_shape((None, 5, None, None), (2, 3)) == (None, 3, None, None)
    assert space_to_batch_shape((2, None, 7), (2,), [(1, 1)]) == (4, None, 7)
    assert batch_to_space_shape((None, 3, None, 8), (2, 3), [(0, 1), (5, 5)]) == (None, 5, None, 8)
    assert block_paddings((1, None, 5), (2, 4), [(1, None), (None, 2)]) == [(1, None), (1, 2)]


@pytest.mark.parametrize(
    ('op', 'blocks', 'margins', 'message'),
    [
        (space_to_batch, (2, 2, 2), None, 'no axis 3'),
        (space_to_batch, 2, None, 'for each spatial axis'),
        (space_to_batch, (2, 0), None, 'block of axis 2'),
        (space_to_batch, (2, 2), [(0, 0), (0, 0)], 'Axis 2 has the size 5'),
        (space_to_batch, (2, 2), [(0, 0)], r'spatial axes \[1, 2\]'),
        (space_to_batch, (2, 2), [0, 1], 'paddings of axis 1'),
        (space_to_batch, (2, 2), [(0, 0), (-1, 0)], 'paddings of axis 2'),
        (space_to_batch, (2, 2), [(None, None), (0, 1)], 'axis 1 are open on both sides'),
        (batch_to_space, (3, 1), None, 'Axis 0'),
        (batch_to_space, (2, 2), [(0, 0), (6, 5)], 'crops of axis 2'),
        (batch_to_space, (2, 2), [(0, None), (0, 0)], "axis 1 can't be left open"),
    ],
)
def test_refusals_name_the_axis(op, blocks, margins, message):
    infer = space_to_batch_shape if op is space_to_batch else batch_to_space_shape
    with pytest.raises(ValueError, match=message):
        op(torch.zeros(4, 6, 5), blocks, margins)
    with pytest.raises(ValueError, match=message):
        infer((4, 6, 5), blocks, margins)


class ThereAndBack(torch.nn.Module):
    def forward(self, x):
        paddings = block_paddings(x.shape, (2, 3), [(None, 0), (0, None)], True)
        y = space_to_batch(x, (2, 3), paddings, True)
        return y, batch_to_space(y + 1, (2, 3), paddings, True), space_to_batch(x, (2, 2))


@pytest.mark.filterwarnings('ignore')
@both_exporters
def test_onnx_runtime_equals_eager_at_other_sizes(dynamo, tmp_path):
    module, path, axes = ThereAndBack().eval(), str(tmp_path / 'blocks.onnx'), [0, 2, 3]
    options = dict(dynamic_shapes=[dict.fromkeys(axes, torch.export.Dim.DYNAMIC)]) if dynamo else {}
    options = options or dict(dynamic_axes={'x': axes})
    export(module, (torch.rand(2, 4, 8, 9),), path, input_names=['x'], dynamo=dynamo, **options)
    session = onnxruntime.InferenceSession(path)
    for x in (torch.rand(3, 4, 7, 11), torch.rand(1, 4, 12, 6)):
        torch.testing.assert_close(tuple(map(torch.from_numpy, session.run(None, {'x': x.numpy()}))), module(x))
