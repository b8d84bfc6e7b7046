"""Merging, on detections that are written out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_masks

from mmbatch._utils import zip_strict
from mmbatch.lazy.plan import TileGrid
from mmbatch.models.tiling import _matching as _tile_matching
from mmbatch.models.tiling._masks import run_lengths
from mmbatch.models.tiling._matching import Detections
from mmbatch.models.tiling._merging import merge

A, B, WHOLE = range(3)
WINDOWS = np.array([(0, 0, 100, 100), (70, 0, 170, 100), (0, 0, 170, 100)])


def merged(*rows):
    """Each row is a view, a box, a score, and a label unless that is 0."""
    views, boxes, scores, labels = map(np.array, zip_strict(*[(*row, 0)[:4] for row in rows]))
    return list(map(tuple, merge(Detections(boxes, scores, labels, views, WINDOWS), 0.5).boxes.tolist()))


CASES = {
    'a duplicate gives way to the better one': ([(A, (75, 5, 90, 20), 0.8), (B, (76, 6, 91, 20), 0.9)], [1]),
    'a piece gives way to the whole': ([(A, (92, 5, 100, 30), 0.9), (B, (92, 4, 120, 31), 0.7)], [1]),
    'a sliver of a disc is lower than the disc': ([(A, (97, 22, 100, 34), 0.6), (B, (97, 8, 137, 48), 0.9)], [1]),
    'a misread sliver goes': ([(A, (94, 10, 100, 30), 0.6, 1), (B, (94, 8, 120, 32), 0.9)], [1]),
    'two classes on one spot stay': ([(A, (75, 5, 90, 20), 0.9, 1), (B, (75, 5, 90, 20), 0.8)], [0, 1]),
    'one tile is not second-guessed': ([(A, (75, 5, 90, 20), 0.9), (A, (76, 5, 91, 20), 0.8)], [0, 1]),
    'a small object inside a large one stays': ([(A, (78, 20, 88, 30), 0.9), (B, (74, 5, 130, 60), 0.8)], [0, 1]),
    'neighbours touch at the seam': ([(A, (60, 5, 99, 30), 0.9), (B, (99, 5, 140, 30), 0.8)], [0, 1]),
    'a piece with no sequel stays': ([(A, (80, 5, 100, 30), 0.9)], [0]),
    'faint noise does not stretch a box': ([(A, (30, 0, 100, 40), 0.04), (B, (71, 5, 110, 35), 0.9)], [1]),
    'overlapping neighbours each find their own': (
        [
            (A, (74, 10, 92, 40), 0.9),
            (A, (74, 16, 92, 46), 0.6),
            (B, (74, 10, 92, 40), 0.7),
            (B, (74, 16, 92, 46), 0.8),
        ],
        [0, 3],
    ),
    'a tile is finer than the whole image': ([(WHOLE, (8, 8, 32, 32), 0.9), (A, (10, 10, 30, 30), 0.8)], [1]),
    'the whole image completes a piece': ([(WHOLE, (20, 8, 150, 60), 0.7), (A, (20, 10, 100, 60), 0.8)], [0]),
    'a blur of two objects does not join them': (
        [(A, (10, 10, 30, 30), 0.9), (A, (14, 10, 34, 30), 0.8), (WHOLE, (10, 10, 34, 30), 0.7)],
        [0, 1],
    ),
}


@pytest.mark.parametrize('case', CASES)
def test_what_is_kept(case):
    rows, kept = CASES[case]
    assert merged(*rows) == merged(*rows[::-1]) == [rows[row][1] for row in kept]


def test_pieces_that_make_up_an_object_beat_the_whole_image():
    pieces = (A, (20, 10, 100, 50), 0.8), (B, (70, 12, 150, 52), 0.7)
    assert merged(*pieces) == merged(*pieces, (WHOLE, (17, 8, 154, 55), 0.9)) == [(20, 10, 150, 52)]


def test_fifty_thousand_detections():
    corners = np.stack(np.meshgrid(*[np.arange(3, 5990, 33)] * 2), axis=-1).reshape(-1, 2)
    truth = np.hstack([corners, corners + 28]).astype(np.float32)
    windows = TileGrid('test', 512, 100).windows((6020, 6020), 'the image')
    parts = [truth.clip(np.tile(window[:2], 2), np.tile(window[2:], 2)) for window in windows]
    parts = [part[(part[:, 2:] > part[:, :2]).all(axis=1)] for part in parts]
    boxes, views = np.vstack(parts), np.arange(len(parts)).repeat(list(map(len, parts)))
    scores = np.random.default_rng(0).uniform(0.5, 1, len(boxes))
    assert len(boxes) > 50_000
    result = merge(Detections(boxes, scores, np.zeros(len(boxes), int), views, windows), 0.5).boxes
    np.testing.assert_array_equal(result[np.lexsort(result.T[:2])], truth)


@given(st.integers(1, 40), st.integers(0, 2**31))
def test_the_sweep_finds_each_overlapping_pair_once(count, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-5, 90, (count, 2))
    boxes = np.hstack([corners, corners + rng.exponential(12, (count, 2))])
    overlap = (boxes[:, None, :2] < boxes[:, 2:]).all(axis=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_tile_matching, '_PAIRS_AT_ONCE', 7)
        pairs = np.sort(np.hstack(list(_tile_matching._overlapping(boxes.T))), axis=0)
    assert sorted(pairs.T.tolist()) == np.argwhere(np.triu(overlap & overlap.T, 1)).tolist()


@given(st.tuples(*[st.integers(0, 2)] * 4), st.sampled_from([0, 0.5, 0.9, 1]), st.integers(0, 99))
def test_run_lengths_are_cocos(margins, density, seed):
    part = np.random.default_rng(seed).random((3, 4)) < density
    whole = np.pad(part, [margins[:2], margins[2:]])
    assert run_lengths(part, margins[2], margins[0], whole.shape) == coco_masks.encode(
        np.asfortranarray(whole, np.uint8)
    )
