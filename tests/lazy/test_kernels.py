"""The kernels write raw memory. For each instruction set they give what OpenCV gives, and touch nothing else."""

import ctypes
import functools
import mmap
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch.lazy.backends._compiled import Kernels
from mmbatch.lazy.backends._vectors import INSTRUCTION_SETS, supported_instruction_sets
from mmbatch.lazy.plan import ColourTable

pytestmark = pytest.mark.portable

SEEDS = st.integers(0, 2**31)
SIDES = st.one_of(st.integers(1, 5), st.integers(1, 140))
SIZES = st.tuples(SIDES, SIDES)
UNTOUCHED = 99


def guarded(array, at_end):
    """A copy that lies between two pages which end the process when they are touched, right beside one of them."""
    if sys.platform == 'win32':
        return np.ascontiguousarray(array).copy()
    length = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, mmap.PAGESIZE + length):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (length - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


@functools.lru_cache(maxsize=None)
def guarded_kernels(name):
    kernels = Kernels(name)
    kernels._threads.memory = guarded(np.full(kernels._scratch_bytes, 0xFF, np.uint8), at_end=True)
    kernels._threads.address = kernels._threads.memory.ctypes.data
    return kernels


@pytest.fixture(params=INSTRUCTION_SETS)
def kernels(request):
    if request.param not in supported_instruction_sets():
        pytest.skip(f'this processor lacks {request.param}')
    return guarded_kernels(request.param)


class Case:
    """A random source, and an output with a box in it that is often the whole."""

    def __init__(self, seed, source_size, size, margin=2):
        self.rng = np.random.default_rng(seed)
        self.at_end = seed % 2
        self.source = guarded(self.rng.integers(0, 256, (*source_size, 3), np.uint8), self.at_end)
        self.size = size
        left, top, right, bottom = (self.rng.integers(0, margin + 1, 4) * self.rng.integers(2)).tolist()
        height, width = size
        self.box = left, top, left + width, top + height
        self.out = guarded(np.full((3, top + height + bottom, left + width + right), UNTOUCHED, np.uint8), self.at_end)
        self.window = self.out[:, top : top + height, left : left + width].transpose(1, 2, 0)

    def result(self):
        """The pixels of the box. It checks that no others have changed."""
        pixels = self.window.astype(int)
        self.window[:] = UNTOUCHED
        assert (self.out == UNTOUCHED).all()
        return pixels

    def table(self):
        if self.rng.integers(2):
            return ColourTable.hsv_gains(self.rng.uniform(0, 2.5, 3))
        return ColourTable.hsv_shift(self.rng.integers(-255, 256, 3))


def bilinear(source, rows, size):
    """OpenCV weighs whole pixels exactly, and version 4 rounds a fraction to a 32nd. So only the weights are ours."""
    y, x = np.indices(size)
    across, down = (np.clip(a * x + b * y + c, 0, side - 1) for (a, b, c), side in zip(rows, source.shape[1::-1]))
    total = 0
    for column in (np.floor(across), np.floor(across) + 1):
        for row in (np.floor(down), np.floor(down) + 1):
            places = np.dstack([column, row]).astype(np.float32)
            pixels = cv2.remap(source, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
            total = total + pixels * ((1 - np.abs(across - column)) * (1 - np.abs(down - row)))[..., None]
    return total


def looked_up(image, table):
    """In one row of whole blocks, since OpenCV rounds the last few pixels of a row otherwise."""
    row = np.resize(image.astype(np.uint8), (1, image.size // 3 + -(image.size // 3) % 64, 3))
    hsv = cv2.LUT(cv2.cvtColor(row, cv2.COLOR_BGR2HSV), table.values.T[None].copy())
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR).ravel()[: image.size].reshape(image.shape)


@settings(max_examples=60)
@given(SEEDS, SIZES, SIZES)
def test_a_resize_is_within_a_level_of_opencvs(kernels, seed, source_size, size):
    size = size[0], max(size[1], source_size[1] // 2 + 1 + source_size[1] // 100)
    case = Case(seed, source_size, size)
    down, across = ((before / after, before / after / 2 - 0.5) for before, after in zip(source_size, size))
    kernels.scale(case.source, False, case.out, case.box, across, down)
    assert np.abs(case.result() - cv2.resize(case.source, size[::-1])).max() <= 1


@settings(max_examples=60)
@given(SEEDS, SIZES, SIZES, st.booleans())
def test_scaling_with_any_step_and_offset(kernels, seed, source_size, size, is_planar):
    case = Case(seed, source_size, size)
    x_step, y_step = case.rng.uniform(-1, 1, 2) * (kernels.max_step, 5)
    x, y = case.rng.uniform(-0.2, 1.2, 2) * source_size[::-1]
    source = guarded(case.source.transpose(2, 0, 1), case.at_end) if is_planar else case.source
    kernels.scale(source, is_planar, case.out, case.box, (x_step, x), (y_step, y))
    scaled = case.result()
    assert np.abs(scaled - bilinear(case.source, [(x_step, 0, x), (0, y_step, y)], size)).max() < 1.01

    table = case.table()
    kernels.scale(source, is_planar, case.out, case.box, (x_step, x), (y_step, y), table.fixed_point)
    assert np.abs(case.result() - looked_up(scaled, table)).max() <= 1


@settings(max_examples=60)
@given(SEEDS, SIZES, SIZES, st.integers(0, 3))
def test_a_warp_within_its_edges(kernels, seed, source_size, size, edge_count):
    case = Case(seed, source_size, size)
    rows = np.column_stack([case.rng.uniform(-3, 3, (2, 2)), case.rng.uniform(-0.2, 1.2, 2) * source_size[::-1]])
    edges = case.rng.uniform(-1, 1, (edge_count, 3)) * (1, 1, max(size))
    y, x = np.indices(size)
    is_inside = (np.dstack([x, y, np.ones(size)]) @ edges.T >= 0).all(axis=2, keepdims=True)
    kernels.warp(case.source, case.out, case.box, [*rows, *edges])
    warped = case.result()
    assert np.abs(warped - np.where(is_inside, bilinear(case.source, rows, size), UNTOUCHED)).max() < 1.03

    table = case.table()
    kernels.warp(case.source, case.out, case.box, [*rows, *edges], table.fixed_point)
    assert np.abs(case.result() - np.where(is_inside, looked_up(warped, table), UNTOUCHED)).max() <= 1


@pytest.mark.parametrize('wild', [np.nan, np.inf, -np.inf, 1e30, -1e30])
def test_wild_positions_stay_within_the_source(kernels, wild):
    for seed in (0, 1):
        case = Case(seed, (7, 9), (40, 70))
        case.source[:] = 5
        kernels.scale(case.source, False, case.out, case.box, (1.5, wild), (wild, wild))
        assert (case.result() == 5).all()
        kernels.warp(case.source, case.out, case.box, [(wild, 1, 0), (1, wild, wild), (wild, wild, wild)])
        assert np.isin(case.result(), (5, UNTOUCHED)).all()


@pytest.mark.parametrize('size', [(2, 32_000), (32_000, 2)])
def test_the_longest_sides(kernels, size):
    case = Case(1, size, size, margin=0)
    same = ColourTable.hsv_gains().fixed_point
    kernels.scale(case.source, False, case.out, case.box, (-1, size[1] - 1), (1, 0))
    assert np.array_equal(case.result(), case.source[:, ::-1])
    kernels.warp(case.source, case.out, case.box, [(1, 0, 0), (0, 1, 0)], same)
    assert np.abs(case.result() - looked_up(case.source, ColourTable.hsv_gains())).max() <= 1


@settings(max_examples=40)
@given(SEEDS, SIZES)
def test_recolouring_blending_and_filling(kernels, seed, size):
    case = Case(seed, size, size)
    table = case.table()
    case.window[:] = case.source
    kernels.recolour(case.out, case.box, table.fixed_point)
    assert np.abs(case.result() - looked_up(case.source, table)).max() <= 1

    other = guarded(case.rng.integers(0, 256, case.out.shape, np.uint8), case.at_end)
    left, top, right, bottom = case.box
    share = case.rng.choice([0, 0.5, 1, case.rng.uniform()])
    case.window[:] = case.source
    kernels.blend(case.out, other, case.box, share)
    others = other[:, top:bottom, left:right].transpose(1, 2, 0).copy()
    assert np.abs(case.result() - cv2.addWeighted(case.source, 1 - share, others, share, 0)).max() <= (share % 0.5 > 0)

    kernels.fill(case.out, case.box, (1, 0, 255))
    assert (case.result() == (1, 0, 255)).all()


def test_a_sample_of_all_colours(kernels):
    colours = np.arange(0, 2**24, 61, dtype='<u4').view(np.uint8).reshape(-1, 4)[: 512 * 512, :3].reshape(512, 512, 3)
    table = ColourTable.hsv_gains((1.0123, 1.3791, 0.8317))
    planes = colours.transpose(2, 0, 1).copy()
    kernels.recolour(planes, (0, 0, 512, 512), table.fixed_point)
    assert np.abs(planes.transpose(1, 2, 0).astype(int) - looked_up(colours, table)).max() <= 1


@settings(max_examples=40)
@given(SEEDS, SIZES, st.integers(0, 40), st.integers(0, 2))
def test_conversion_to_float_with_padding(kernels, seed, size, more_columns, more_rows):
    rng = np.random.default_rng(seed)
    height, width = size
    plane = guarded(rng.integers(0, 256, (height, width + 3), np.uint8), seed % 2)
    plane = plane[:, 3:] if seed % 2 else plane[:, :-3]
    out = guarded(np.full((height + more_rows, width + more_columns), np.nan, np.float32), seed % 2)
    kernels.to_float(plane, out, 1 / 58.395, -123.675 / 58.395, -7)
    expected = cv2.copyMakeBorder((plane - 123.675) / 58.395, 0, more_rows, 0, more_columns, 0, value=-7)
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-6)


def test_what_would_reach_past_an_array_is_refused(kernels):
    out = np.zeros((3, 4, 5), np.uint8)
    source = np.zeros((4, 6, 3), np.uint8)
    calls = [
        lambda: kernels.fill(out, (0, 0, 6, 4), (0, 0, 0)),
        lambda: kernels.fill(out, (-1, 0, 5, 4), (0, 0, 0)),
        lambda: kernels.fill(out[:2], (0, 0, 5, 4), (0, 0, 0)),
        lambda: kernels.blend(out, out[:, :2].copy(), (0, 0, 5, 2), 0.5),
        lambda: kernels.scale(source[:, ::2], False, out, (0, 0, 5, 4), (1, 0), (1, 0)),
        lambda: kernels.scale(source, False, out, (0, 0, 5, 4), (2.5, 0), (1, 0)),
        lambda: kernels.warp(source, out, (0, 0, 5, 4), [(1, 0, 0)]),
        lambda: kernels.to_float(out[0], np.zeros((4, 4), np.float32), 1, 0, 0),
    ]
    for call in calls:
        with pytest.raises(ValueError, match='cannot take'):
            call()
