"""The comparisons with stock notice what they are meant to."""

import ast
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import step
from tests.transforms.comparisons import SHIFTS, assert_near, assert_same_pixels, assert_same_results, shifted
from tests.transforms.fixed_draws import Fixed
from tests.transforms.originals import fused, original
from tests.transforms.samples import loaded
from tests.transforms.twin_cases import AFFINE, SINGLE


def both_sides(name, arguments, results):
    ours = fused([results], step(name, **arguments), rng=Fixed(0.55))
    with Fixed(0.55).patched():
        return ours, original(name, arguments)(results)


def shifted_masks(masks, shift):
    moved = shifted(masks.to_ndarray().transpose(1, 2, 0), *shift)
    return type(masks)(moved.transpose(2, 0, 1), masks.height, masks.width)


@pytest.mark.parametrize(('name', 'arguments'), [*SINGLE, *(('RandomAffine', each) for each in AFFINE)])
def test_a_twin_that_is_one_pixel_off_is_noticed(name, arguments):
    results = loaded(1, (128, 192)) if name == 'RandomAffine' else loaded(1, (64, 96), 'bitmap')
    ours, theirs = both_sides(name, arguments, results)
    assert_same_results(ours, theirs)
    for shift in SHIFTS:
        boxes = ours['gt_bboxes'].clone()
        boxes.translate_(shift[::-1])
        faults = {'img': shifted(ours['img'], *shift), 'gt_bboxes': boxes}
        if 'gt_masks' in ours:
            faults['gt_masks'] = shifted_masks(ours['gt_masks'], shift)
        for key, fault in faults.items():
            with pytest.raises(AssertionError):
                assert_same_results({**ours, key: fault}, theirs)


@pytest.mark.parametrize('shift', SHIFTS)
def test_one_part_of_a_mosaic_that_is_one_pixel_off_is_noticed(shift):
    parts = [loaded(seed, (96, 96))['img'] for seed in range(4)]
    with pytest.raises(AssertionError, match='a part of the image'):
        assert_same_pixels(np.hstack([shifted(parts[0], *shift), *parts[1:]]), np.hstack(parts))


def test_masks_that_are_two_pixels_off_or_missing_are_noticed():
    masks = np.zeros((1, 32, 32), np.uint8)
    masks[0, 8:24, 8:24] = 1
    for distance in (-2, 2):
        with pytest.raises(AssertionError, match='more than a pixel off'):
            assert_near(np.roll(masks, distance, axis=2), masks)
    masks[0, 9:] = 0
    with pytest.raises(AssertionError, match='more than a pixel off'):
        assert_near(np.zeros_like(masks), masks)


def test_a_missing_matrix_is_noticed():
    ours, theirs = both_sides('RandomFlip', dict(prob=1.0), loaded(1, (16, 24)))
    del ours['homography_matrix']
    with pytest.raises(AssertionError, match='the matrix is missing'):
        assert_same_results(ours, theirs)


def test_no_file_imports_a_test_file():
    """What two test files share belongs in a helper, so that either can be changed or removed."""
    for path in Path(__file__).parents[1].rglob('*.py'):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and (node.module or '').startswith('tests'):
                names = [*node.module.split('.'), *(alias.name for alias in node.names)]
                assert not any(name.startswith('test_') for name in names), path
