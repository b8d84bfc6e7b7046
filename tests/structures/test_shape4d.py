import dataclasses
import operator
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmbatch._utils import zip_strict
from mmbatch.structures import Shape4D

pytestmark = pytest.mark.portable


def shapes(low, high):
    return st.builds(Shape4D, *[st.integers(low, high)] * 4)


def test_one_image_and_an_axis_by_its_index():
    shape = Shape4D.from_hwc(4, 5, 3)
    assert shape == Shape4D(1, 4, 5, 3)
    for axis in range(-4, 4):
        sizes = list(shape)
        sizes[axis] = 9
        assert list(shape.with_axis(axis, 9)) == sizes
    with pytest.raises(IndexError, match='axes 0 to 3'):
        shape.with_axis(4, 9)


def test_building_and_converting():
    assert Shape4D.from_list([5, 6]) == Shape4D(1, 1, 5, 6)
    assert Shape4D.from_list([5, 6], fill=0) == Shape4D(0, 0, 5, 6)
    assert Shape4D.from_nchw(torch.empty(3, 4, 5).shape) == Shape4D(1, 4, 5, 3)
    shape = Shape4D(2, 4, 5, 3)
    assert (shape.to_nchw(), list(shape), shape[1:3], len(shape)) == ((2, 3, 4, 5), [2, 4, 5, 3], (4, 5), 4)
    assert shape.replace(width=9) == Shape4D(2, 4, 9, 3)
    assert {shape: 1}[pickle.loads(pickle.dumps(shape))] == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        shape.depth = 1
    with pytest.raises(ValueError, match='four axes'):
        Shape4D.from_list([1] * 5)
    with pytest.raises(TypeError, match='from_list'):
        Shape4D([1, 2])


@given(shapes(-9, 40), shapes(1, 9))
def test_arithmetic_is_numpys(a, b):
    x, y = np.array(list(a)), np.array(list(b))
    for function in (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod):
        assert list(function(a, b)) == function(x, y).tolist()
        assert list(function(a, 3)) == function(x, 3).tolist()
    assert (list(a.min(b)), list(a.max(b))) == (np.minimum(x, y).tolist(), np.maximum(x, y).tolist())
    assert list(a.div_round_up(b)) == np.ceil(x / y).tolist()
    assert list(a.round_up(b)) == (np.ceil(x / y) * y).tolist()
    assert (a.elements(), a.elements_hw(), a.dot(b), a.is_empty()) == (x.prod(), x[1] * x[2], x @ y, (x < 1).any())


@given(shapes(0, 5), shapes(-7, 7), shapes(0, 9))
def test_clip_counts_what_is_inside(shape, offset, sub_shape):
    inside = [len(set(range(n)) & set(range(o, o + s))) for n, o, s in zip_strict(shape, offset, sub_shape)]
    assert list(shape.clip(offset, sub_shape)) == inside


@given(shapes(0, 4), shapes(1, 5))
def test_tiles_cover_the_volume_once_with_depth_fastest(shape, sub_shape):
    visits, tiles = np.zeros(tuple(shape), int), list(shape.tiles(sub_shape))
    for offset, part in tiles:
        visits[tuple(map(slice, offset, offset + part))] += 1
    assert (visits == 1).all()
    assert sum(part.elements() for _, part in tiles) == shape.elements()
    offsets = [tuple(offset) for offset, _ in tiles]
    assert offsets == sorted(offsets)


def test_tiles_with_a_step_and_a_start():
    tiles = Shape4D(1, 3, 7, 1).tiles(Shape4D(1, 1, 4, 1), Shape4D(1, 1, 3, 1), start=Shape4D(0, 1, -1, 0))
    assert [(o.height, o.width, part.width) for o, part in tiles] == [
        (row, *column) for row in (1, 2) for column in [(-1, 3), (2, 4), (5, 2)]
    ]


@pytest.mark.parametrize('width', [0, -1, 1.5])
def test_a_step_that_cannot_move_is_refused_at_once(width):
    with pytest.raises(ValueError, match='width of step'):
        Shape4D(1, 4, 4, 1).tiles(Shape4D(), Shape4D(1, 1, width, 1))
