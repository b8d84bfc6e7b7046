"""Both ways to change hue, saturation and value give what OpenCV's conversions give around a look-up."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch.plan import ColourTable
from mmbatch.render import _raster_colour

IMAGE = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
IMAGE[:20] = IMAGE[:20, :, :1]  # Greys, which have no hue.


@pytest.mark.parametrize('compiled', [False, True])
@settings(max_examples=20)
@given(st.integers(0, 2**31), st.booleans(), st.booleans())
def test_a_window_of_an_image(compiled, seed, gains, in_place):
    if compiled:
        pytest.importorskip('numba')
    rng = np.random.default_rng(seed)
    table = (
        ColourTable.hsv_line(rng.uniform(0.3, 1.7, 3)) if gains else ColourTable.hsv_shift(rng.integers(-200, 200, 3))
    )
    window, image = np.s_[5:261, 7:263], IMAGE.copy()
    expected, out = image.copy(), image if in_place else image.copy()
    looked_up = cv2.LUT(cv2.cvtColor(image[window], cv2.COLOR_BGR2HSV), table.values.T[None].copy())
    expected[window] = cv2.cvtColor(looked_up, cv2.COLOR_HSV2BGR)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('MMBATCH_JIT', str(int(compiled)))
        assert bool(_raster_colour.hsv_kernel()) == compiled
        _raster_colour.look_up(image[window], table, out[window])
    assert np.abs(out.astype(int) - expected).max() <= compiled
