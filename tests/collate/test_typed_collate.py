import collections
import dataclasses
import sys
import typing

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from mmbatch import Labels, register_collate_rule, typed_collate
from mmbatch._utils import fit_for_torch, zip_strict

pytestmark = pytest.mark.portable

tv = pytest.importorskip('torchvision.tv_tensors')


class Pair(typing.NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True, **({'slots': True} if sys.version_info >= (3, 10) else {}))
class Record:
    name: str
    labels: Labels


class Depth(tv.TVTensor):
    pass


def boxes(format):
    return tv.BoundingBoxes([[0, 0, 1, 1]], format=format, canvas_size=(4, 4))


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        for pair in zip_strict(actual, expected):
            assert_same(*pair)
    else:
        assert actual == expected


def test_ordinary_values_equal_torchs_default():
    samples = [
        collections.OrderedDict(
            tensors=[torch.full((2, 3), i), torch.tensor(i), torch.empty(0, 4), torch.tensor([1, 2.5][i])],
            large=torch.arange(60000.0).view(200, 300).T + i,
            graph=torch.ones(2, requires_grad=True),
            numpy=(np.array(i), np.float32(i), np.bool_(i), np.str_('a')),
            depth=fit_for_torch(np.full((2, 2), 65535 - i, np.uint16), np.int32),
            numbers=Pair(i, Pair(i / 2, i > 0)),
            text=f'image {i}',
            words=['a', b'b'],
            nothing=[],
        )
        for i in range(2)
    ]
    assert_same(typed_collate(samples), default_collate(samples))


def test_arrays_that_torch_cannot_view():
    flipped = np.arange(6).reshape(2, 3)[:, ::-1]
    assert typed_collate([flipped, np.broadcast_to(1, (2, 3))]).tolist() == [flipped.tolist(), [[1] * 3] * 2]


def test_large_channels_last_images_and_masks_of_unequal_size():
    samples = [
        (tv.Image(torch.rand(70, 90, 3).permute(2, 0, 1)), tv.Mask(torch.rand(3, side, 80).mT)) for side in (50, 60)
    ]
    for batch, column in zip_strict(typed_collate(samples), zip_strict(*samples)):
        assert_same(batch.to_samples(), list(column))


def test_dataclasses():
    samples = [Record('a', Labels([1, 2])), Record('b', Labels([]))]
    batch = typed_collate(samples)
    assert (type(batch), batch.name, batch.labels.offsets.tolist()) == (Record, ['a', 'b'], [0, 2, 2])
    assert samples[0].name == 'a'


def test_a_users_rule_serves_subclasses_and_comes_first():
    class Caption(dict):
        pass

    class Title(Caption):
        pass

    register_collate_rule(Caption, lambda captions: ' '.join(caption['text'] for caption in captions))
    assert typed_collate([[Title(text='a')], [Caption(text='b')]]) == ['a b']
    with pytest.raises(TypeError, match='sample 1 has'):
        typed_collate([dict(text='a'), Caption(text='b')])
    with pytest.raises(TypeError, match='a class and a function'):
        register_collate_rule(Caption(), list)


@pytest.mark.parametrize(
    ('first', 'second', 'error', 'message'),
    [
        (boxes('XYXY'), boxes('XYWH'), ValueError, 'XYXY, but sample 1 has .*XYWH'),
        (boxes('XYXY'), torch.zeros(1, 4), TypeError, 'torchvision.BoundingBoxes, but sample 1 has torch.Tensor'),
        (torch.zeros(1, 4), boxes('XYXY'), TypeError, 'torch.Tensor, but sample 1 has torchvision.BoundingBoxes'),
        (typed_collate([boxes('XYXY')]), typed_collate([Labels([1])]), TypeError, 'BoundingBoxes, but .* Labels'),
        (1, '1', TypeError, 'int, but sample 1 has builtins.str'),
        (1, None, TypeError, 'sample 1 has builtins.NoneType'),
        (object(), object(), TypeError, 'no rule for builtins.object.*register_collate_rule'),
        (torch.ones(1).as_subclass(Depth),) * 2 + (TypeError, 'no rule for .*Depth'),
        (np.array(['a']), np.array(['b']), TypeError, 'numpy.str_'),
        (torch.zeros(1), torch.zeros(2), ValueError, r'\(1,\), but sample 1 has \(2,\).*Labels'),
        (Labels([1]), Labels([[1, 2]]), ValueError, 'Only the number of rows'),
        (tv.Image(torch.zeros(32, 48)), tv.Image(torch.zeros(48, 32)), ValueError, 'sample 1 has.*padded_collate'),
        (tv.Image([[1]]), tv.Image([[1.0]]), ValueError, 'dtype torch.int64, but sample 1'),
        ([1], [1, 2], ValueError, '1 items, but sample 1 has 2'),
        ({}, {'masks': 1}, ValueError, r"\['masks'\] is in sample 1, but not in sample 0"),
    ],
)
def test_errors_give_the_path(first, second, error, message):
    samples = [(0, {'target': Pair(0, leaf)}) for leaf in (first, second)]
    with pytest.raises(error, match=r"^sample\[1\]\['target'\]\.second.*" + message):
        typed_collate(samples)


def test_no_samples():
    with pytest.raises(ValueError, match='no samples'):
        typed_collate([])
