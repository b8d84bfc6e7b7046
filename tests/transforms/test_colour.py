import itertools

import numpy as np
import pytest

from mmbatch import Fused
from tests.helpers import step
from tests.transforms.fixed_draws import SHARES, Fixed
from tests.transforms.originals import (
    assert_equals_original,
    assert_renderers_agree,
    assert_same_distribution,
    fused,
    original,
)
from tests.transforms.samples import loaded

NAMES = ['PhotoMetricDistortion', 'PPYOLOERandomDistort']


def noise(size=(48, 256)):
    """All kinds of colours, with greys and some so dark that a shift makes them negative."""
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    image[:3] //= 12
    image[3] = image[3, :, :1]
    return dict(loaded(1, size), img=image)


class Flagged(Fixed):
    def __init__(self, share, flags):
        self.share, self.flags = share, flags

    def random(self, size=None):
        return np.array(self.flags)


@pytest.mark.parametrize('share', [0.02, 0.4, 0.9])
@pytest.mark.parametrize('dtype', [np.uint8, np.float32])
def test_every_combination_equals_mmdets(share, dtype):
    results, stock = noise(), original('PhotoMetricDistortion', {})
    results['img'] = results['img'].astype(dtype) - (40 if dtype == np.float32 else 0)
    with Fixed(share).patched():
        amounts = stock._random_flags()[6:]
    for mode, *flags in itertools.product((0, 1), repeat=6):
        stock._random_flags = lambda drawn=(mode, *flags, *amounts): drawn
        mine = fused([results], step('PhotoMetricDistortion'), rng=Flagged(share, flags))['img']
        theirs = stock(dict(results))['img']
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(mine, theirs, atol=2e-3, err_msg=str(flags))


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize('count', [1, 2, 4])
def test_ppyoloes_equals_mmyolos(share, count):
    configs = {
        f'{kind}_cfg': dict(min=0.3, max=1.9, prob=0.9) for kind in ('hue', 'saturation', 'brightness', 'contrast')
    }
    assert_equals_original([(NAMES[1], dict(configs, num_distort_func=count))], noise(), Fixed(share))


@pytest.mark.parametrize('name', NAMES)
def test_the_draws_have_the_originals_distribution(name):
    assert_same_distribution(name, {}, loaded(1, (8, 8)))


@pytest.mark.parametrize('name', NAMES)
def test_the_renderers_agree(name):
    assert_renderers_agree([noise((6, 8))] * 8, [step(name), step('RandomFlip', prob=0.5)], atol=0.01)


@pytest.mark.parametrize('name', NAMES)
def test_a_grey_image_is_refused(name):
    with pytest.raises(ValueError, match=r'a\.png.*1 channels'):
        Fused([step(name)])(dict(img=np.zeros((4, 4), np.uint8), img_path='a.png'))
