import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch._utils._shapes import draw_shapes


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), height=st.integers(40, 150), width=st.integers(40, 150))
def test_boxes_hold_the_drawn_shapes(seed, height, width):
    image, shapes = draw_shapes(np.random.default_rng(seed), (height, width), (1, 4), (16, 40))
    assert image.shape == (height, width, 3)
    assert 1 <= len(shapes) <= 4
    bright = image.min(axis=2) >= 110
    for shape in shapes:
        x1, y1, x2, y2 = shape.box
        assert 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height
        window = bright[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]
        assert window.sum() >= 0.9 * cv2.contourArea(shape.polygon.astype(np.float32))
    for x1, y1, x2, y2 in (shape.box for shape in shapes):
        bright[max(int(y1) - 1, 0) : int(y2) + 2, max(int(x1) - 1, 0) : int(x2) + 2] = False
    assert not bright.any()


def test_shapes_larger_than_the_image_are_refused():
    with pytest.raises(ValueError, match='do not fit'):
        draw_shapes(np.random.default_rng(0), (32, 64))
