"""Compare what a twin gives with what its original gives. test_comparisons.py shows what these catch."""

import cv2
import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import PackDetInputs

from tests.helpers import assert_same
from tests.versions import OPENCV_4

SHIFTS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
BLOCK = 32


def shifted(array, down, right):
    """Move the first two axes by up to a pixel, and repeat the edge."""
    height, width = array.shape[:2]
    rows = np.clip(np.arange(height) - down, 0, height - 1)
    columns = np.clip(np.arange(width) - right, 0, width - 1)
    return array[rows][:, columns]


def block_means(errors):
    height, width = errors.shape
    grid = (max(width // BLOCK, 1), max(height // BLOCK, 1))
    return cv2.resize(errors, grid, interpolation=cv2.INTER_AREA)


def assert_same_pixels(ours, theirs, levels=1.5):
    """Two (H, W, C) images differ by less than ``levels`` on average, and lie in the same place.

    A smooth image hardly changes when it is shifted, so no bound on the difference can show the second. Instead, no
    shift may make ours fit better, nor make a part of it, such as one image of a mosaic, fit much better.
    """
    assert ours.shape == theirs.shape
    ours = np.atleast_3d(np.asarray(ours, np.float32))
    theirs = np.atleast_3d(np.asarray(theirs, np.float32))
    errors = np.abs(ours - theirs).mean(axis=2)
    assert errors.mean() < levels
    in_blocks = block_means(errors)
    for shift in SHIFTS:
        after = np.abs(shifted(ours, *shift) - theirs).mean(axis=2)
        assert after.mean() >= errors.mean(), f'the image fits better when it is shifted by {shift}'
        better = (block_means(after) < in_blocks / 4) & (in_blocks > 0.5)
        assert not better.any(), f'a part of the image fits better when it is shifted by {shift}'


def grown(region):
    return cv2.dilate(region.astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool)


def assert_near(ours, theirs, shifts=SHIFTS):
    """In two stacks of masks or maps, each region lies within one pixel of its counterpart.

    That much is needed where the two cut or fill an outline otherwise. As with images, no shift may fit better.
    """
    assert ours.shape == theirs.shape
    for index in np.flatnonzero((ours != theirs).any(axis=(1, 2))):
        for value in np.union1d(ours[index], theirs[index]):
            mine = ours[index] == value
            other = theirs[index] == value
            stray = (mine & ~grown(other)) | (other & ~grown(mine))
            assert not stray.any(), f'mask {index} is more than a pixel off at {np.argwhere(stray)[:5].tolist()}'
    ours = ours.transpose(1, 2, 0)
    theirs = theirs.transpose(1, 2, 0)
    wrong = (ours != theirs).sum()
    for shift in shifts if wrong else ():
        assert (shifted(ours, *shift) != theirs).sum() >= wrong, f'the masks fit better when shifted by {shift}'


def _shifts_of_maps(results):
    """Stock's resize of a map is half a pixel off, so a shift fits about as well, and on OpenCV 4 a little better."""
    return () if OPENCV_4 and 'scale_factor' in results else SHIFTS


def assert_same_results(ours, theirs, pixels=1.5):
    """Every key of ``theirs`` is there and agrees. Only a matrix may be extra: some stock moves don't record theirs."""
    expected = theirs.keys() - {'mix_results', 'dataset'}
    assert ours.keys() | {'homography_matrix'} == expected | {'homography_matrix'}
    assert expected <= ours.keys(), 'the matrix is missing'
    for key in expected:
        mine = ours[key]
        other = theirs[key]
        assert type(mine) is type(other) or key == 'scale_idx', key
        if key == 'img':
            assert mine.dtype == other.dtype
            assert_same_pixels(mine, other, pixels)
        elif key == 'gt_bboxes':
            torch.testing.assert_close(mine.tensor, other.tensor, atol=2e-3, rtol=0)
        elif key == 'gt_masks':
            assert_near(mine.to_ndarray(), other.to_ndarray())
        elif key == 'gt_seg_map':
            assert mine.dtype == other.dtype
            assert_near(mine[None], other[None], _shifts_of_maps(theirs))
        elif key == 'gt_keypoints':
            torch.testing.assert_close(mine.keypoints, other.keypoints, atol=2e-3, rtol=0)
            assert_same([mine.keypoints_visible, mine.flip_indices], [other.keypoints_visible, other.flip_indices])
        elif key in ('homography_matrix', 'scale_factor', 'scale', 'scale_idx'):
            np.testing.assert_allclose(mine, other, atol=1e-4)
        else:
            assert_same(mine, other[:2] if key == 'img_shape' else other, key)


def assert_twins(image, sample, results, meta=()):
    """What a preprocessor gives the model agrees with the ``results`` of stock steps."""
    theirs = PackDetInputs()(results)
    assert_same_pixels(image.permute(1, 2, 0).numpy(), theirs['inputs'].permute(1, 2, 0).numpy())
    for key in ('img_shape', *meta):
        assert sample.get(key) == pytest.approx(theirs['data_samples'].get(key))
    for group in ('gt_instances', 'ignored_instances'):
        mine = sample.get(group)
        other = theirs['data_samples'].get(group)
        assert_same(mine.labels, other.labels)
        torch.testing.assert_close(mine.bboxes, other.bboxes.tensor, atol=1e-3, rtol=0)
        if 'masks' in other:
            assert type(mine.masks) is type(other.masks)
            assert_near(mine.masks.to_ndarray(), other.masks.to_ndarray())
    if 'gt_seg_map' in results:
        assert_near(sample.gt_sem_seg.sem_seg.numpy(), results['gt_seg_map'][None], _shifts_of_maps(results))
