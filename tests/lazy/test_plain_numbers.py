"""What is planned in plain numbers is what numpy and the tables give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmbatch.lazy.plan import ColourTable, Projection, multiply

pytestmark = pytest.mark.portable

SEEDS = st.integers(0, 2**31)


def random_warp(rng, affine):
    matrix = np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3))
    if affine:
        matrix[2] = 0, 0, 1
    return Projection(matrix, (8, 8))


@given(SEEDS, st.booleans(), st.booleans())
def test_products_and_inverses(seed, outer_is_affine, inner_is_affine):
    rng = np.random.default_rng(seed)
    outer = random_warp(rng, outer_is_affine)
    inner = random_warp(rng, inner_is_affine)
    np.testing.assert_allclose(multiply(outer.rows, inner.rows), outer.matrix @ inner.matrix, atol=1e-12)
    np.testing.assert_allclose(multiply(outer.inverse, outer.rows), np.eye(3), atol=1e-12)


@given(SEEDS)
def test_gains_in_fixed_point_give_the_levels_of_the_table(seed):
    table = ColourTable.hsv_gains(np.random.default_rng(seed).uniform(0, 3, 3))
    whole, fraction, _ = table.fixed_point.astype(int).T[..., None]
    levels = np.arange(256)
    changed = levels * whole + (levels * fraction >> 16)
    changed[0] %= 180
    assert np.array_equal(changed.clip(0, 255), table.values)
