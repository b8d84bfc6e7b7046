import numpy as np
import pytest

from mmbatch import Expand
from tests.helpers import step
from tests.transforms.fixed_draws import SHARES, Fixed
from tests.transforms.originals import assert_equals_original, assert_renderers_agree, assert_same_distribution
from tests.transforms.samples import loaded

MEAN = [123.675, 116.28, 103.53]


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize(('masks', 'dtype', 'to_rgb'), [('bitmap', np.uint8, True), (None, np.float32, False)])
def test_it_equals_mmdets(share, masks, dtype, to_rgb):
    results = loaded(1, (32, 48), masks, semantic=True)
    results['img'] = results['img'].astype(dtype)
    arguments = dict(mean=MEAN, to_rgb=to_rgb, seg_ignore_label=9, prob=0.7)
    assert_equals_original([('Expand', arguments)], results, Fixed(share))


def test_the_draws_have_mmdets_distribution():
    assert_same_distribution('Expand', dict(mean=MEAN), loaded(1, (16, 24)))


def test_the_renderers_agree():
    assert_renderers_agree([loaded(1, (12, 16))], [step('Expand', mean=MEAN, prob=1)])


def test_a_smaller_canvas_is_refused():
    with pytest.raises(ValueError, match='ratio_range'):
        Expand(ratio_range=(0.5, 2))
